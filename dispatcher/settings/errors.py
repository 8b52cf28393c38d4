"""The errors that bad input raises."""


class ConfigurationError(Exception):
    """Its message is complete: where, what is wrong and, if that is not plain, what to do."""


class BadYaml(ConfigurationError):
    """A text is not YAML that can be used. The cause may quote a key, but never a value."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line = line
        self.cause = cause
