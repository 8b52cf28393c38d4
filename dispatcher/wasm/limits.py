"""What a guest may use. docs/wasm-abi.md states each of these."""

from dataclasses import dataclass

from dispatcher.telemetry.text import printable
from dispatcher.wasm.errors import BadPlugin

MIB = 1 << 20

MODULE_BYTES = 32 * MIB
MEMORY_BYTES = 128 * MIB
TABLES = 4
TABLE_ELEMENTS = 100_000
ANSWER_BYTES = 1 * MIB  # anything that a guest asks the host to read
TEXT_CHARACTERS = 512  # a reason or a log line; the rest is cut
LOG_LINES = 100  # for each budget; the rest are dropped


@dataclass(frozen=True, slots=True)
class Budget:
    """Shared by a series of calls. A unit of fuel buys an instruction, or a byte copied."""

    fuel: int
    seconds: float


START = Budget(fuel=5_000_000_000, seconds=1.0)


def decision_budget(clusters: int) -> Budget:
    """For all the calls of one decision together, since they block the event loop."""
    shares = min(max(clusters, 100), 1000)
    return Budget(fuel=shares * 5_000_000, seconds=shares / 1000)


def check_module_size(size: int) -> None:
    if size > MODULE_BYTES:
        raise BadPlugin(f"it is larger than {MODULE_BYTES // MIB} MiB, the limit for a module")


def shortened(text: str) -> str:
    """A guest's text as one printable line of bounded length."""
    return printable(text.strip(), TEXT_CHARACTERS)
