"""What the client makes of answers that only a real server gives."""

from dispatcher.kube.client import Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import LAST_APPLIED, is_terminating
from dispatcher.kube.resources import CONFIG_MAPS, PODS
from dispatcher.sandbox.resources import new
from tests.support.fleet import Worker
from tests.support.waiting import eventually
from tests.unit.kube.objects import running


async def test_a_deletion_returns_the_object_only_if_it_lingers(make_fleet):
    site = (await make_fleet(Worker("worker1"))).workers["worker1"]
    spec = site.job()["spec"]["template"]["spec"]

    async def deleting(resource, name, **fields):
        created = await site.client.create(resource, new(resource, name, site.namespace, **fields))
        return await site.client.delete(resource, created)

    assert is_terminating(await deleting(PODS, "placed", spec=spec | {"nodeName": "node"}))
    gated = spec | {"schedulingGates": [{"name": "tests.example/gate"}]}
    assert await deleting(PODS, "gated", spec=gated) is None
    assert await deleting(CONFIG_MAPS, "plain") is None


async def test_an_informer_of_metadata_holds_no_content(make_fleet):
    site = (await make_fleet(Worker("worker1"))).workers["worker1"]
    informer = Informer(CONFIG_MAPS, Scope(site.namespace, labels="mine", metadata_only=True))

    async def create(name):
        obj = new(CONFIG_MAPS, name, site.namespace, data={"key": "content"})
        obj["metadata"] |= {"labels": {"mine": ""}, "annotations": {LAST_APPLIED: "content"}}
        await site.apply(obj)

    await create("listed")
    async with running(informer.run(site.client)):
        await informer.wait_until_healthy()
        await create("watched")
        await eventually(lambda: len(informer.cache) == 2)

    assert "content" not in repr(list(informer.cache.values()))
    [listed, _] = (await site.client.list(CONFIG_MAPS, informer.scope)).items
    assert "data" not in listed
