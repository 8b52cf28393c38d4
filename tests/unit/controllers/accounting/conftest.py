import pytest
from structlog.testing import capture_logs

from tests.unit.controllers.accounting.replica import Servers


@pytest.fixture
async def servers():
    yield (made := Servers())
    for replica in list(made.replicas):
        await replica.exit()


@pytest.fixture
def ended():
    """`ended()` gives the log lines of attempts so far. Nothing may have logged an error."""
    with capture_logs() as logs:
        yield lambda: [each for each in logs if each["event"] == "An attempt ended"]
    assert [each for each in logs if each["log_level"] == "error"] == []
