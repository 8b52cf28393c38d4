from types import SimpleNamespace

import pytest

from dispatcher.app.installation import ToolSettings
from dispatcher.kube.resources import ObjectKey
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.membership.role import WorkerRole

RENDERS = {"apiGroups": ["acme.example"], "resources": ["renders"], "verbs": ["get"]}


async def updated(rules, *, rotate=False, **known):
    """The role's new rules, and the notes."""

    async def existing():
        return rules

    async def role_update(new):
        return new

    account = SimpleNamespace(key=ObjectKey("", "a"), rules=existing, role_update=role_update)
    settings, notes = ToolSettings(Configuration(), "", **known), []
    role = await (WorkerRole.for_rotation if rotate else WorkerRole.of)(None, settings)
    return await role.update(account, notes.append), notes


async def test_known_settings_narrow_a_role_and_say_so():
    usual, notes = await updated([])

    assert not notes
    assert await updated([*usual, RENDERS]) == (usual, ["ClusterRole a loses rights on renders"])


@pytest.mark.parametrize("known", [{"is_assumed": True}, {"absent_adapters": ["acme/render"]}])
async def test_settings_that_may_be_incomplete_only_add(known):
    usual, _ = await updated([])

    rules, [gained, kept] = await updated([usual[0], RENDERS], **known)

    assert rules == [*usual, RENDERS]
    assert "gains rights on" in gained
    assert "keeps its rights on renders" in kept
    assert (await updated(rules, **known))[0] == rules


async def test_a_rotation_widens_no_role_to_settings_that_were_only_assumed():
    usual, _ = await updated([])
    assert (await updated([RENDERS], rotate=True))[0] == usual

    [added, kept], notes = await updated([RENDERS], rotate=True, is_assumed=True)

    assert kept == RENDERS
    assert (added["verbs"], added["resourceNames"]) == (["get"], ["kube-system"])
    assert notes[0] == "ClusterRole a gains rights on namespaces"
    assert (await updated(usual, rotate=True, is_assumed=True))[0] == usual
