"""Keys under our prefix that are unknown, misplaced or too long."""

from dispatcher import with_placement
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.sandbox.manifests import FOREVER
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import (
    check_becomes,
    check_saying,
    pod_uids,
    running_on,
    start_running,
)

TYPO = f"{names.PREFIX}/cluster-selecter"
WITHOUT_PLUGINS = with_placement(
    profiles=[{"plugins": {"multiPoint": {"disabled": [{"name": "*"}]}}}]
)


async def annotate(fleet, kind, key, annotations):
    await fleet.manager.client.patch(kind, key, {"metadata": {"annotations": annotations}})


async def test_a_wrong_key_or_a_cordon_stops_new_jobs_under_any_profile_and_evicts_none(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    [site] = fleet.workers.values()
    cluster = api.MULTIKUEUE_CLUSTERS, ObjectKey("", site.name)
    async with dispatching(fleet, WITHOUT_PLUGINS):
        running, _ = await start_running(fleet)
        pods = await pod_uids(site, running)
        await annotate(fleet, JOBS, ObjectKey.of(running), {TYPO: "region=eu"})

        in_template = fleet.manager.job()
        template = in_template["spec"]["template"].setdefault("metadata", {})
        template.setdefault("annotations", {})[names.CLUSTERS] = "oslo"
        [in_template] = await fleet.manager.create(in_template)
        tolerant = {TYPO: "region=eu", names.TOLERATIONS: names.CORDONED}
        misspelt = await fleet.submit(seconds=FOREVER, annotations=tolerant)
        labelled = await fleet.submit(labels={names.CLUSTERS: "oslo"})
        huge = await fleet.submit(annotations={names.PREFERRED_CLUSTERS: "ab," * 80_000})
        await check_saying(fleet, misspelt, TYPO, f"did you mean {names.CLUSTER_SELECTOR}?")
        await check_saying(fleet, labelled, "make it an annotation")
        await check_saying(fleet, in_template, "no effect on a template")
        await check_saying(fleet, huge, "may have at most 4096")

        wrong = f"{names.PREFIX}/namespaceSelector"
        await annotate(fleet, *cluster, {wrong: "team=a"})
        await annotate(fleet, api.MULTIKUEUE_CONFIGS, ObjectKey("", fleet.name), {TYPO: "a"})
        bad = await check_becomes(fleet, "BadConfig")  # so the cluster's edit is old news
        assert f"did you mean {names.CLUSTER_SELECTOR}?" in bad["message"]
        await annotate(fleet, api.MULTIKUEUE_CONFIGS, ObjectKey("", fleet.name), {TYPO: None})
        await annotate(fleet, JOBS, ObjectKey.of(misspelt), {TYPO: None})
        await check_saying(fleet, misspelt, wrong, f"did you mean {names.NAMESPACE_SELECTOR}?")

        await annotate(fleet, *cluster, {wrong: None, names.TAINTS: f"{names.CORDONED}:NoSchedule"})
        await check_saying(fleet, misspelt, "cordoned")
        assert [ObjectKey.of(each) for each in await site.list(JOBS)] == [ObjectKey.of(running)]

        await annotate(fleet, *cluster, {names.TAINTS: None})
        assert await running_on(fleet, misspelt) is site
        assert await pod_uids(site, running) == pods
