from collections.abc import Sequence

from dispatcher.kube.signal import Signal
from dispatcher.placement import Handle


class Profiles:
    """The placement profiles in force, which a reload replaces as a whole."""

    def __init__(self, handles: Sequence[Handle]) -> None:
        self.handles = handles
        self.changed: Signal[[Sequence[Handle]]] = Signal()

    def replace(self, handles: Sequence[Handle]) -> None:
        self.handles = handles
        self.changed.emit(handles)
