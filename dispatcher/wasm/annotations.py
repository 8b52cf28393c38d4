"""The annotations that guests of either ABI are shown."""

from collections.abc import Mapping

from dispatcher.kube.meta import LAST_APPLIED


def visible(annotations: Mapping[str, str]) -> dict[str, str]:
    """kubectl's copy of the whole manifest is large, and holds the containers' environment."""
    return {key: value for key, value in annotations.items() if key != LAST_APPLIED}
