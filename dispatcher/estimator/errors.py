"""Why a worker has no estimate."""


class NoEstimate(Exception):
    """`cause` is short, and the same for as long as the failure lasts: Workloads show it.

    `detail` is what gRPC or the server said, for logs.
    """

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.detail = detail


class NotReached(NoEstimate):
    """The estimator did not respond at all."""
