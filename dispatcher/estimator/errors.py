"""What asking an estimator raises."""


class NoEstimate(Exception):
    """`cause` is short, and the same for as long as the fault lasts: Workloads show it.

    `detail` is what gRPC or the server said, for logs.
    """

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.detail = detail


class NotReached(NoEstimate):
    """No answer came, not even a refusal."""


class Unimplemented(NoEstimate):
    """The server is older than the method."""
