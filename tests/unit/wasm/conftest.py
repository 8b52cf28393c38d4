import pytest
from structlog.testing import capture_logs

from dispatcher.wasm import WasmFactory
from tests.support.placing import NAME
from tests.support.registry import local_registry


@pytest.fixture(autouse=True)
def _no_logs():
    """Unconfigured, structlog takes a quarter of a second to draw each failure's traceback."""
    with capture_logs():
        yield


@pytest.fixture
def factory():
    return WasmFactory()


@pytest.fixture
def load(factory):
    return lambda module, **args: factory(NAME, {"guestPath": str(module), **args})


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    """In place of the credentials of whoever runs the tests."""
    (folder := tmp_path / "docker").mkdir()
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    return folder


@pytest.fixture
def registry(tmp_path):
    with local_registry(tmp_path / "registry") as started:
        yield started
