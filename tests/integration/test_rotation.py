"""`join --rotate` and `join --all`.

A server goes on accepting a revoked token for 10 s, so these look at which token is sent.
"""

from contextlib import suppress
from dataclasses import replace

import anyio
import pytest
from structlog.testing import capture_logs

from dispatcher import ConfigurationError, with_leader_election
from dispatcher.app.installation import ToolSettings
from dispatcher.kube.client import Client
from dispatcher.kube.errors import ApiError
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.kube.meta import annotations_of, version_of
from dispatcher.kube.resources import CLUSTER_ROLES, JOBS, SECRETS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.credentials import kubeconfig_for
from dispatcher.tools.membership import rotation
from dispatcher.tools.membership.account import Token
from dispatcher.tools.membership.changes import Side, is_ours
from dispatcher.tools.membership.leave import Leave
from dispatcher.tools.membership.update import Update
from tests.integration.test_membership import operator  # noqa: F401
from tests.support.dispatchers import Command, config_file, dispatching, write_file
from tests.support.installation import install_settings
from tests.support.outcomes import cluster_becomes
from tests.support.roles import allowed
from tests.support.waiting import eventually


@pytest.fixture
async def joined(operator, monkeypatch):  # noqa: F811
    monkeypatch.setattr(rotation, "UNUSED_SECONDS", 0)
    monkeypatch.setattr(rotation, "POLL_SECONDS", 0.05)
    await operator.join(server=operator.site.link.access.server, context="north")
    return operator


async def rotate(joined, *, manager=None, worker=None, dry_run=False):
    contexts = {"north": worker or joined.site.cluster.rest_config}
    settings = ToolSettings(joined.options.configuration, "a test")
    side, progress = manager or joined.manager, joined.progress(dry_run)
    await Update(side, settings, contexts.__getitem__, progress, rotate=True).one(joined.name)


async def valid_tokens(joined):
    """By the names of their Secrets."""
    secrets = filter(is_ours, await joined.site.list(SECRETS))
    return {ObjectKey.of(s).name: (Token.in_secret(s) or Token("", b"")).value for s in secrets}


async def stored_token(joined):
    return (await joined.way()).credentials.token


def is_for_mirrors(request):
    return request.path == api.WORKLOADS.path()


async def test_jobs_flow_through_a_rotation_under_two_replicas(joined, hold, monkeypatch):
    fleet, link = joined.fleet, joined.site.link
    old, wait_until_unused = await stored_token(joined), rotation.wait_until_unused

    async def run_job(name=None):
        job = await fleet.submit(name, cpu="10m", annotations={names.CLUSTERS: joined.name})
        assert await fleet.worker_of(job) is joined.site

    async def keep_submitting():
        while not revoked.is_set():
            await run_job()

    async def wait_for_both(*arguments):
        """The real wait would take 45 s to show this."""
        await eventually(lambda: sum("new credentials" in each["event"] for each in logs) == 2)
        await wait_until_unused(*arguments)

    monkeypatch.setattr(rotation, "wait_until_unused", wait_for_both)
    election = with_leader_election(lease_duration="2m", renew_deadline="1m")
    with capture_logs() as logs:
        for _ in range(2):
            await hold(dispatching(fleet, election))
        await eventually(lambda: sum(r.is_watch for r in link.requests if is_for_mirrors(r)) >= 2)
        await run_job()
        active, revoked = await cluster_becomes(fleet, joined.site, "Active"), anyio.Event()
        link.requests.clear()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(keep_submitting)
            await rotate(joined)
            revoked.set()
        await run_job("after-revocation")

    new = await stored_token(joined)
    assert [*(await valid_tokens(joined)).values()] == [new] != [old]
    assert {r.token for r in link.requests if b"after-revocation" in r.body} == {new}
    assert not [r for r in link.requests if r.status == 401]
    assert not [r for r in link.requests if "limit" in r.query and is_for_mirrors(r)]
    assert await cluster_becomes(fleet, joined.site, "Active") == active
    assert {Workload(each).attempt for each in await fleet.manager.list(api.WORKLOADS)} == {0}
    assert not [token for token in (old, new) if token in repr((logs, joined.lines))]


async def test_an_interrupted_rotation_leaves_a_valid_token_and_the_next_one_finishes(
    joined, monkeypatch
):
    manager, worker = joined.fleet.manager.link, joined.site.link
    first, before = await valid_tokens(joined), await joined.versions()
    await rotate(joined, dry_run=True)
    assert (await valid_tokens(joined), await joined.versions()) == (first, before)

    for link, method, lands in [
        (worker, "POST", True),
        (manager, "PATCH", False),
        (manager, "PATCH", True),
        (worker, "DELETE", True),
    ]:
        link.fail(500, matching=lambda r, method=method: r.method == method, lands=lands)
        async with Client(manager.rest_config) as client:
            with pytest.raises(ApiError):
                await rotate(joined, manager=Side("manager", client), worker=worker.rest_config)
        await link.heal()
        assert await stored_token(joined) in (await valid_tokens(joined)).values()

    stored = await stored_token(joined)
    with monkeypatch.context() as patched:
        patched.setattr(rotation, "PROOF_SECONDS", 0)
        worker.fail(401, matching=lambda r: r.token != worker.access.token)
        with pytest.raises(ConfigurationError, match="new token does not work"):
            await rotate(joined, worker=worker.rest_config)
        await worker.heal()
    await joined.join()
    assert "has other valid tokens" in joined.lines[0]
    assert await stored_token(joined) == stored

    # The server saw that token when it was proved.
    with monkeypatch.context() as patched:
        patched.setattr(rotation, "LONGEST_WAIT_SECONDS", -1)
        with pytest.raises(ConfigurationError, match="still uses an old one"):
            await rotate(joined)
    assert stored in (await valid_tokens(joined)).values()

    await rotate(joined)
    [(name, token)] = (await valid_tokens(joined)).items()
    assert token == await stored_token(joined)

    # A name that came back would bring its token back.
    await joined.site.client.delete(SECRETS, (await joined.made())["worker", "Secret"])
    await joined.join()
    [(successor, token)] = (await valid_tokens(joined)).items()
    assert successor not in {name, *first}
    assert token == await stored_token(joined)


async def test_all_roles_follow_the_installed_settings_past_a_worker_that_fails(
    joined, hold, monkeypatch
):
    monkeypatch.setattr("dispatcher.kube.informer._RETRY_FORBIDDEN", Backoff(0.1, 0.5))
    fleet, other = joined.fleet, joined.fleet.workers["worker1"]
    misled = f"{fleet.name}-misled"  # it sorts first, and its context leads to another cluster
    role = (await joined.made())["worker", "ClusterRole"]
    narrow = [
        {**rule, "resources": kept}
        for rule in role["rules"]
        if (kept := [each for each in rule["resources"] if each != JOBS.plural])
    ]
    await joined.site.client.patch(CLUSTER_ROLES, ObjectKey.of(role), {"rules": narrow})
    await install_settings(fleet, config_file(fleet, remotePods={"enabled": True}).read_text())
    contexts = (replace(joined.site.cluster.access, name=each) for each in ("north", misled))
    kubeconfig = write_file(fleet, kubeconfig_for(fleet.manager.cluster.access, *contexts))
    await hold(dispatching(fleet))
    await eventually(lambda: [r for r in joined.site.link.requests if r.status == 403])
    before = await joined.made()

    await joined.join(name=misled, site=other)
    try:
        async with Command.start("join", "--all", "--kubeconfig", kubeconfig) as run:
            assert await run.exit_status() == 1, run.output
    finally:
        with suppress(ConfigurationError):
            leaving = Leave(misled, joined.options.configuration, force=True)
            await leaving.run(joined.manager, other.cluster.rest_config, joined.progress())

    assert f"settings: ConfigMap {fleet.secrets_namespace}/dispatcher" in run.output
    assert f"{other.name} is skipped" in run.output
    assert "1 of 2 workers are up to date" in run.output
    assert f"is not the cluster that joined as {misled}" in run.output
    after = await joined.made()
    assert {"list jobs.batch", "create pods/exec"} <= allowed(
        after["worker", "ClusterRole"]["rules"]
    )
    secret = "manager", "Secret"
    assert version_of(after[secret]) == version_of(before[secret])
    assert annotations_of(after[secret]) == {names.WORKER_CONTEXT: "north"}
    job = await fleet.submit(annotations={names.CLUSTERS: joined.name})
    assert await fleet.worker_of(job) is joined.site
