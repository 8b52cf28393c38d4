import anyio
import pytest
from structlog.testing import capture_logs

from dispatcher import with_remote_pods
from dispatcher.app.kubelet import KubeletServer
from dispatcher.app.options import Options
from dispatcher.kube.errors import Forbidden
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.metrics import Metrics


class ForbiddingClient:
    async def list_pages(self, *_, **__):
        raise Forbidden(403, "no")


def server(**settings):
    configuration = Options.of([with_remote_pods(**settings)]).configuration
    client, metrics = ForbiddingClient(), Metrics(elects_leader=False)
    return KubeletServer(configuration, client, None, None, metrics)


def test_it_needs_an_address_for_the_virtual_nodes():
    with pytest.raises(ConfigurationError, match="Give it with --advertise-address"):
        server()


async def test_without_a_client_authority_it_starts_and_says_what_to_set():
    with capture_logs() as entries:
        async with anyio.create_task_group() as tasks:
            await tasks.start(server(advertise_address="127.0.0.1").run)
            tasks.cancel_scope.cancel()

    assert any("set remotePods.clientCaFile" in each["event"] for each in entries)
