import pytest
from structlog.testing import capture_logs

from dispatcher.wasm import WasmFactory
from tests.support.placing import NAME


@pytest.fixture(autouse=True)
def _no_logs():
    """Unconfigured, structlog takes a quarter of a second to draw each failure's traceback."""
    with capture_logs():
        yield


@pytest.fixture(scope="session")
def load():
    factory = WasmFactory()  # shared, because compiling a Go guest takes seconds
    return lambda module, **args: factory(NAME, {"guestPath": str(module), **args})
