"""What asking an estimator raises."""


class NoEstimate(Exception):
    """`cause` is short, and the same for as long as the fault lasts: Workloads show it."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause
