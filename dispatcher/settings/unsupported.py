"""Settings whose feature this version lacks. Accepting them would promise what is not done."""

from dispatcher.settings.configuration import Configuration
from dispatcher.settings.problems import Problem

CAUSE = "not supported by this version; remove it"


def find_unsupported(settings: Configuration) -> Problem | None:
    asked_for = {
        "descheduler.enabled": settings.descheduler.enabled,
        "estimator.enabled": settings.estimator.enabled,
    }
    keys = (key for key, asked in asked_for.items() if asked)
    return next((Problem(tuple(key.split(".")), CAUSE) for key in keys), None)
