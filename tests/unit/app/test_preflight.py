"""The manager's version, which no sandbox can vary."""

from types import SimpleNamespace

import pytest

from dispatcher.app.preflight import check_manager
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError


def manager_at(git_version):
    async def version():
        return {"gitVersion": git_version}

    return SimpleNamespace(server="https://manager.example", version=version, serves=None)


async def test_a_start_needs_a_manager_that_honours_managed_by():
    for version in "v1.32.0", "v1.100.2+k3s1", "v2.0.0":
        await check_manager(manager_at(version), Configuration(), [])

    with pytest.raises(ConfigurationError, match=r"v1\.31\.9-eks-1\. The manager needs 1\.32"):
        await check_manager(manager_at("v1.31.9-eks-1"), Configuration(), [])
