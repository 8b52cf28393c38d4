import pytest

from dispatcher import ConfigurationError
from dispatcher.app.adapters import build_registry
from dispatcher.app.installation import require_defaults_in_force
from dispatcher.app.options import Options
from tests.unit.tools.doctor.test_settings import installed, manager_with


@pytest.mark.parametrize(
    "settings",
    [
        {"controllerName": "acme.example/dispatcher"},
        {"dependencies": {"secrets": "OptIn"}},
        {"adapters": {"enabled": ["batch/job"]}},
        {"estimator": {"enabled": True}},
        {"descheduler": {"enabled": True}},
        {"remotePods": {"enabled": True}},
        {"orchestratedPreemption": False},
    ],
)
async def test_other_settings_must_be_given_unless_some_release_has_the_defaults(settings):
    everything = [each.name for each in build_registry(Options())]
    usual = installed("usual", adapters={"enabled": everything}, gcInterval="5m")
    other = installed("ours", **settings)

    await require_defaults_in_force(manager_with())
    await require_defaults_in_force(manager_with(other, usual))
    with pytest.raises(ConfigurationError, match=r"--config.*-n ours get configmap dispatcher"):
        await require_defaults_in_force(manager_with(other))
