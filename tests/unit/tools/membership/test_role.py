from types import SimpleNamespace

import pytest

from dispatcher.app.installation import ToolSettings
from dispatcher.kube.resources import ObjectKey
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.membership.role import WorkerRole

RENDERS = {"apiGroups": ["acme.example"], "resources": ["renders"], "verbs": ["get"]}


async def updated(rules, **known):
    """The role's new rules, and the notes."""

    async def existing():
        return rules

    async def role_update(new):
        return new

    account = SimpleNamespace(key=ObjectKey("", "a"), rules=existing, role_update=role_update)
    role, notes = await WorkerRole.of(None, ToolSettings(Configuration(), "", **known)), []
    return await role.update(account, notes.append), notes


async def test_known_settings_narrow_a_role_and_say_so():
    usual, notes = await updated([])

    assert not notes
    assert await updated([*usual, RENDERS]) == (usual, ["ClusterRole a loses rights on renders"])


@pytest.mark.parametrize("known", [{"is_assumed": True}, {"absent_adapters": ["acme/render"]}])
async def test_settings_that_may_be_incomplete_only_add(known):
    usual, _ = await updated([])

    rules, [note] = await updated([usual[0], RENDERS], **known)

    assert rules == [*usual, RENDERS]
    assert "keeps its rights on renders" in note
    assert (await updated(rules, **known))[0] == rules
