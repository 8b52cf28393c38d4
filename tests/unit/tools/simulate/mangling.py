WRONG = (None, "text", -1, ["text"], {"key": []})


def manglings(value):
    """Copies of a JSON value, each with one part of it replaced."""
    yield from WRONG
    if isinstance(value, dict):
        for key, part in value.items():
            yield from ({**value, key: each} for each in manglings(part))
    elif isinstance(value, list):
        for n, part in enumerate(value):
            yield from ([*value[:n], each, *value[n + 1 :]] for each in manglings(part))
