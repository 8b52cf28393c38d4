import pytest

from dispatcher import with_config, with_plugins
from dispatcher.app.options import Options
from dispatcher.app.plugins import handles_for
from dispatcher.tools.simulate.fleet_file import DescribedFleet
from dispatcher.tools.simulate.replay import replay
from dispatcher.wasm import WasmFactory
from tests.unit.tools.simulate.files import configuration, fleet


@pytest.fixture
def run(write):
    def run(jobs, *clusters, plugin=None, placement=None, **keywords):
        options = [with_config(write(configuration(**placement or {})))]
        options += [with_plugins(plugin)] if plugin else []
        handles = handles_for(Options.of(options), WasmFactory())
        return replay(jobs, DescribedFleet(write(fleet(*clusters)), "default"), handles, **keywords)

    return run


@pytest.fixture(params=["BestFit", "AllAtOnce", "Incremental"])
def any_strategy(request):
    return {"strategy": request.param}
