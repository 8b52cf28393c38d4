"""What one tenant stores, or one server answers, affects no other job and floods nothing."""

from contextlib import suppress

import aiohttp
import orjson
from structlog.testing import capture_logs

from dispatcher import with_health_probe_address
from dispatcher.kube.errors import ApiError, Conflict
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.telemetry.text import MAX_LENGTH
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.kinds import KINDS
from tests.support.manifests import denying_job_updates
from tests.support.metrics import MetricsEndpoint
from tests.support.outcomes import (
    cluster_becomes,
    completes,
    event_on,
    pod_uids,
    rejection_of,
    start_running,
)
from tests.support.waiting import eventually

DEEP = orjson.Fragment(b'{"f:a":' * 1100 + b"{}" + b"}" * 1100)


async def add_deep_managed_fields(site, resource, obj):
    entry = {"manager": "odd", "operation": "Apply", "apiVersion": resource.api_version}
    entry |= {"fieldsType": "FieldsV1", "fieldsV1": {"f:odd": DEEP}}
    while True:
        metadata = (await site.find(resource, obj))["metadata"]
        patch = {
            "resourceVersion": metadata["resourceVersion"],
            "managedFields": [*metadata["managedFields"], entry],
        }
        with suppress(Conflict):
            written = await site.client.patch(resource, ObjectKey.of(obj), {"metadata": patch})
            assert "odd" in {each["manager"] for each in written["metadata"]["managedFields"]}
            return


async def test_deep_managed_fields_disturb_no_job_in_a_list_a_watch_or_a_read(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    in_no_queue = fleet.manager.job(managed_by=None)
    del in_no_queue["metadata"]["labels"][api.QUEUE_NAME]
    await fleet.manager.create(in_no_queue)
    await add_deep_managed_fields(fleet.manager, JOBS, in_no_queue)

    async with dispatching(fleet):
        job, site = await start_running(fleet)
        pods, workload = await pod_uids(site, job), await fleet.manager.workload_of(job)
        for each in fleet.sites:
            await add_deep_managed_fields(each, JOBS, job)
            await add_deep_managed_fields(each, api.WORKLOADS, workload)
        await start_running(fleet)

    async with dispatching(fleet):
        await start_running(fleet)
        assert await pod_uids(site, job) == pods
        await completes(fleet, site, job)


async def test_a_job_too_deep_to_copy_is_named_and_rejected_alone(make_fleet, job_kinds, sandbox):
    fleet, metrics = await make_fleet(Worker("worker1")), MetricsEndpoint(sandbox)
    kind = KINDS["appwrapper"]
    [odd] = kind.sample(fleet.manager)
    odd["spec"]["managedBy"] = api.MULTIKUEUE
    odd["spec"]["components"][0]["template"]["odd"] = DEEP

    with capture_logs() as logs:
        async with dispatching(fleet, metrics.option):
            await fleet.manager.create(odd)

            assert "spec.components[0].template.odd" in await rejection_of(fleet)
            await start_running(fleet)
            await metrics.shows(1, "dispatcher_unreadable_objects", resource=str(kind.resource))

    assert [each["object"] for each in logs if "Cannot read" in each["event"]] == [
        str(ObjectKey.of(odd))
    ]


async def test_what_cannot_be_watched_shows_with_its_cause_and_fails_no_probe(make_fleet, sandbox):
    fleet, metrics = await make_fleet(Worker("worker1")), MetricsEndpoint(sandbox)
    address, link = f"127.0.0.1:{sandbox.reserve_port()}", fleet.manager.link

    async def probe(path):
        async with aiohttp.request("GET", f"http://{address}{path}") as response:
            return response.status, await response.text()

    async with dispatching(fleet, metrics.option, with_health_probe_address(address)):
        _, site = await start_running(fleet)
        assert await probe("/healthz/watches") == (200, "ok\n")

        link.fail(500, matching=lambda request: request.path == JOBS.path())
        link.drop_watches()

        await metrics.shows(0, "dispatcher_watch_up", server="manager", resource="jobs.batch")
        cause = "cannot watch jobs.batch: the link made this up\n"
        assert await probe("/healthz/watches") == (503, cause)
        assert await probe("/readyz") == (200, f"ok\n{cause}")
        assert (await metrics.scrape()).sum("dispatcher_manager_up") == 0
        await link.heal()
        await metrics.shows(1, "dispatcher_manager_up")

        site.link.fail(401)
        site.link.drop_watches()

        why = {"cluster": site.name, "reason": "Unauthorized"}
        await metrics.shows(1, "dispatcher_worker_outage", **why)
        await metrics.shows(1, "dispatcher_stale_workloads", **why)


async def test_a_refusal_with_escape_codes_and_50_kb_of_text_is_escaped_and_clipped(fleet):
    refusing, _ = fleet.workers.values()
    policy, binding = denying_job_updates(fleet.namespace, unless="false")
    policy["spec"]["matchConstraints"]["resourceRules"][0]["operations"] = ["CREATE"]
    policy["spec"]["validations"][0]["message"] = "\x1b[2Jgone" + "x" * 50_000
    await refusing.apply(policy, binding)

    async def is_denied():
        try:
            await refusing.client.create(JOBS, refusing.job(), dry_run=True)
        except ApiError as error:
            return "gone" in str(error)
        return False

    await eventually(is_denied)
    with capture_logs() as logs:
        async with dispatching(fleet):
            await cluster_becomes(fleet, refusing, "Active")
            job = await fleet.submit(annotations={names.PREFERRED_CLUSTERS: refusing.name})
            note = await event_on(fleet, job, "Refused")

    logged = [text for each in logs for text in map(str, each.values()) if "gone" in text]
    assert logged
    for text in (note, *logged):
        assert r"\x1b[2Jgone" in text
        assert text.isprintable()
        assert len(text) < 2 * MAX_LENGTH
