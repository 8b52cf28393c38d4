"""The one error that bad input raises."""


class ConfigurationError(Exception):
    """Its message is complete: where, what is wrong and, if that is not plain, what to do."""
