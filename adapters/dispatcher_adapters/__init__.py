"""The built-in job adapters. They use the public API alone, as anyone's would."""

from dispatcher_adapters.batch import BatchJob

__all__ = ["BatchJob"]
