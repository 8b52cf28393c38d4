"""The page in Chromium, on a live fleet: what a job's owner is told in each kind of trouble.

A dispatcher, a fleet and a page take seconds to start, so each test follows many jobs at once.
"""

import re

import anyio
import orjson
import pytest
import pytest_asyncio
from playwright.async_api import expect

from dispatcher import with_placement
from dispatcher.controllers import heartbeat
from dispatcher.controllers.pods import record, summary
from dispatcher.controllers.workload import retries
from dispatcher.kube.client import Client
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.kubeconfig import Kubeconfig
from dispatcher.kube.resources import EVENTS, JOBS, NAMESPACES, ObjectKey
from dispatcher.kueue import api, names, records
from dispatcher.sandbox import manifests
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.status import model as models
from dispatcher.tools.status.dashboard import serve_dashboard
from dispatcher.tools.status.model import watch_fleet
from tests.support.browser import CHROMIUM, chromium, strict_page
from tests.support.dispatchers import COMMAND, Command, dispatching, kubeconfig_file
from tests.support.fleet import Worker
from tests.support.manifests import workload_for
from tests.support.outcomes import change_cluster, running_on, start_running
from tests.support.waiting import held

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def browser():
    async with held(chromium()) as started:
        yield started


@pytest.fixture
def open_page(browser, hold, monkeypatch):
    """`await open_page(fleet)` is its namespace's dashboard, by default the administrator's."""
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)
    for module in record, records, summary:
        monkeypatch.setattr(module, "SLOW_START_SECONDS", 2)
    monkeypatch.setattr(heartbeat, "RENEW_SECONDS", 1)
    monkeypatch.setattr(models, "POLL_SECONDS", 0.3)

    async def open_page(fleet, kubeconfig=None):
        client, settings = fleet.manager.client, Configuration(namespace=fleet.secrets_namespace)
        if kubeconfig:
            rest_config = Kubeconfig.parse(kubeconfig.encode()).rest_config()
            client, settings = await hold(Client(rest_config)), Configuration()
        model = await hold(watch_fleet(client, settings, fleet.namespace, with_events=True))
        url = await hold(serve_dashboard(model, client.server, 0))
        page = await hold(strict_page(browser))
        await page.goto(url)
        return page

    return open_page


def link_to(page, job):
    return page.get_by_role("link", name=job, exact=True)


def row_of(page, job):
    return page.get_by_role("row").filter(has=link_to(page, job))


def card_of(page, site):
    return page.get_by_role("article", name=site.name)


async def details_of(page, job):
    await link_to(page, job).click()
    details = page.get_by_role("complementary")
    await expect(details.get_by_role("heading", level=3)).to_have_text(job)
    return details


def section_of(details, heading):
    return details.locator("section").filter(has=details.page.get_by_role("heading", name=heading))


async def shows(locator, *texts):
    __tracebackhide__ = True
    for text in texts:
        await expect(locator).to_contain_text(text)


async def submit_with_pods(fleet, name, script, **options):
    job = fleet.manager.job(name, seconds=FOREVER, **options)
    job["spec"]["template"]["metadata"]["annotations"] |= script
    return await fleet.manager.client.create(JOBS, job)


async def test_it_shows_what_holds_a_job_up(make_fleet, hold, open_page):
    fleet = await make_fleet(Worker("worker1", cpu="16"), Worker("worker2", cpu="4"))
    large, strict = fleet.workers.values()
    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    await strict.client.patch(NAMESPACES, ObjectKey("", fleet.namespace), restricted)
    await hold(dispatching(fleet))
    on_large = {names.CLUSTERS: large.name}
    scripts = {
        "typo": {manifests.WAITING_REASON: "ImagePullBackOff"},
        "crashing": {manifests.WAITING_REASON: "CrashLoopBackOff", manifests.EXIT_CODE: "3"},
        "nodeless": {manifests.UNSCHEDULABLE_ON: "worker1"},
        "greedy": {manifests.EXIT_REASON: "OOMKilled", manifests.RUN_SECONDS: "0"},
        "healthy": {},
    }
    for name, script in scripts.items():
        await submit_with_pods(fleet, name, script, annotations=on_large)
    await fleet.submit("forbidden", annotations={names.CLUSTERS: strict.name})
    await fleet.submit("picky", annotations={names.CLUSTER_SELECTOR: "gpu=h100"})
    await fleet.submit("huge", cpu="20")
    page = await open_page(fleet)

    in_the_list = {
        "typo": ["Starting", "ImagePullBackOff"],
        "crashing": ["Starting", "is crashing", "exit code 3"],
        "nodeless": ["Starting", "is unschedulable"],
        "forbidden": ["violates PodSecurity"],
        "greedy": ["Failed", "exit code 137 (OOMKilled)"],
        "picky": ["Waiting", "gpu=h100"],
        "huge": ["Waiting", "the job needs 20, and the most is 16"],
    }
    for name, texts in in_the_list.items():
        await shows(row_of(page, name), *texts)
        await expect(row_of(page, name)).to_have_class("trouble")
    await shows(row_of(page, "healthy"), "Running")
    await expect(row_of(page, "healthy")).not_to_have_class("trouble")

    in_the_details = {
        "typo": ["ImagePullBackOff", "container main"],
        "crashing": ["container main", "exit code 3"],
        "nodeless": ["Unschedulable"],
        "forbidden": ["FailedCreate"],
        "greedy": ["OOMKilled", "container main", "exit code 137"],
    }
    for name, texts in in_the_details.items():
        details = await details_of(page, name)
        await shows(details.locator(".message"), in_the_list[name][-1])
        await shows(section_of(details, "Pods"), *texts)
        await expect(details.locator(".advice")).to_be_visible()
        await expect(details.get_by_role("heading", level=4).first).to_have_text("Pods")
    await shows(await details_of(page, "greedy"), "memory", "dispatcher logs job/greedy")
    await shows(await details_of(page, "huge"), large.name, strict.name, "Ask for less cpu")

    cordon = {names.TAINTS: f"{names.CORDONED}:NoSchedule"}
    await change_cluster(fleet, large, metadata={"annotations": cordon})
    await shows(card_of(page, large), "Cordoned")
    await fleet.submit("late", annotations=on_large)
    await shows(await details_of(page, "late"), large.name, "maintenance")

    await page.get_by_role("button", name="In trouble").click()
    await expect(link_to(page, "healthy")).to_be_hidden()
    await expect(link_to(page, "typo")).to_be_visible()


async def test_it_follows_a_job_that_waits_preempts_and_is_evicted(make_fleet, hold, open_page):
    fleet = await make_fleet(Worker("worker1", cpu="4"), Worker("worker2", cpu="4"))
    first, second = fleet.workers.values()
    # With no job to stop, nobody releases this Workload's quota when it is preempted.
    [victim] = await first.create(workload_for(first.job("victim", cpu="4"), "victim"))
    resident = await second.submit(cpu="4", seconds=FOREVER)
    page = await open_page(fleet)
    for site in first, second:
        await shows(card_of(page, site), "Full")
    await hold(dispatching(fleet, with_placement(spill_after="5m")))

    preferring = {names.PREFERRED_CLUSTERS: first.name}
    late = await fleet.submit("late", seconds=FOREVER, annotations=preferring)
    await shows(row_of(page, "late"), "It waits for free cpu")
    await second.finish_pods(resident)
    details = await details_of(page, "late")
    placed, passed_over = details.locator(".score").first, details.locator(".score").last
    await shows(placed, second.name)
    await expect(placed).not_to_contain_text("no room")
    await shows(passed_over, first.name, "no room for cpu")

    high = await fleet.priority(100)
    urgent = {"labels": high, "annotations": {names.CLUSTERS: first.name}}
    await fleet.submit("urgent", cpu="4", seconds=FOREVER, **urgent)
    await first.wait_for(api.WORKLOADS, victim, "Evicted")
    await shows(row_of(page, "urgent"), f"It is preempting other jobs on {first.name}")
    await expect(row_of(page, "urgent")).not_to_have_class("trouble")

    await running_on(fleet, late)
    intruder = await second.submit(cpu="4", seconds=FOREVER, labels=high)
    await shows(details.locator(".advice"), "starts from the beginning")
    await second.finish_pods(intruder)
    history = section_of(details, "History")
    await shows(history, "starts from the beginning")
    await expect(history.locator("strong").filter(has_text="Admitted")).to_have_count(2)
    steps = await history.locator("strong").all_text_contents()
    assert steps.count("Evicted") == 1
    assert steps.index("Admitted") < steps.index("Evicted")
    assert "Requeued" not in steps[: steps.index("Evicted")]
    await expect(history).not_to_contain_text("Previously")


async def test_it_shows_each_queue_and_finds_a_job_that_was_submitted_again(fleet, hold, open_page):
    site, other = fleet.workers["worker1"], f"{fleet.name}-other"
    quota = manifests.cluster_queue(fleet.name, {"cpu": "2", "memory": "1Gi"}, ())
    quota["metadata"]["name"] = other
    for each in fleet.manager, site:
        await each.apply(manifests.local_queue("other", fleet.namespace, other))
    await site.apply(quota)
    filler = site.job(cpu="2", seconds=FOREVER, managed_by=None)
    filler["metadata"]["labels"][api.QUEUE_NAME] = "other"
    await site.create(filler)
    async with dispatching(fleet):
        job, _ = await start_running(fleet, "train", annotations={names.CLUSTERS: site.name})
        page = await open_page(fleet)
        await expect(page.get_by_role("status")).to_have_text("Live")

    main, small = (
        card_of(page, site).locator(".queue").filter(has=page.get_by_text(name, exact=True))
        for name in (f"Queue {fleet.name}", f"Queue {other}")
    )
    await shows(small, "Full", "2 of 2")
    await shows(main, "1 of 8")
    await expect(main).not_to_contain_text("Full")
    await site.set_queue(stopPolicy="Hold")
    await shows(main, "Stopped", "stopPolicy Hold")

    former = ObjectKey.of(await fleet.manager.workload_of(job)).name
    await fleet.submit("unrelated", cpu="2000")
    for search in former, "job/train", "waiting":
        await page.get_by_role("searchbox").fill(search)
        found = "unrelated" if search == "waiting" else "train"
        await expect(page.locator("#jobs tbody a")).to_have_text([found])
    await expect(page.get_by_role("status")).to_have_text("Stale")
    await expect(card_of(page, site).locator(".badge").first).to_have_text("Unknown")

    await page.get_by_role("searchbox").fill("job/train")
    await page.set_viewport_size({"width": 380, "height": 700})
    details = await details_of(page, "train")
    await expect(details.get_by_role("heading", level=3)).to_be_in_viewport()

    await fleet.manager.client.delete(JOBS, job)
    await shows(details, "no such job")
    again = await fleet.submit("train", seconds=FOREVER)
    await page.reload()
    await shows(details, ObjectKey.of(await fleet.manager.workload_of(again)).name)
    await page.get_by_role("button", name="Close").click()
    await expect(page.get_by_role("searchbox")).to_have_value("job/train")


def rule(kind, *verbs):
    return {"apiGroups": [kind.group], "resources": [kind.plural], "verbs": list(verbs)}


async def test_every_view_tells_a_dead_worker_and_a_dead_dispatcher(make_fleet, hold, open_page):
    """As an owner, who has neither the dispatcher's settings nor any right in its namespace.

    With a name of its own and MultiKueue off, nothing writes the workers' condition Active.
    """
    fleet = await make_fleet(Worker("worker1"), Worker("worker2"), controller_name="acme.example/d")
    readable = JOBS, api.WORKLOADS, EVENTS, api.MULTIKUEUE_CLUSTERS, api.ADMISSION_CHECKS
    rules = [rule(kind, "get", "list", "watch") for kind in readable]
    owner = await fleet.manager.cluster.service_account(ObjectKey(fleet.namespace, "owner"), rules)
    flags = "--kubeconfig", kubeconfig_file(fleet, owner.kubeconfig), "-n", fleet.namespace
    watching = await hold(Command.start("status", "--watch", *flags))
    page = await open_page(fleet, owner.kubeconfig)
    status = page.get_by_role("status")

    async with dispatching(fleet):
        _, home = await start_running(fleet, "train")
        [lost] = (site for site in fleet.workers.values() if site is not home)
        await expect(status).to_have_text("Live")
        await expect(card_of(page, lost).locator(".badge")).to_have_text("Active")
        lost.link.cut()
        await expect(card_of(page, lost).locator(".badge")).to_have_text("Inactive")
        await expect(card_of(page, home).locator(".badge")).to_have_text("Active")
    home.link.cut()

    words = "so this is not being updated"
    await shows(page.get_by_role("alert"), words)
    await expect(status).to_have_text("Stale")
    await expect(card_of(page, home).locator(".badge")).to_have_text("Unknown")
    table, document, explanation = await all_of(
        anyio.run_process([COMMAND, *arguments, *flags])
        for arguments in (["status"], ["status", "-o", "json"], ["explain", "train"])
    )
    assert words in table.stdout.decode().splitlines()[0]
    assert re.search(f"{home.name} +Unknown", table.stdout.decode())
    assert words in explanation.stdout.decode().splitlines()[0]
    document = orjson.loads(document.stdout)
    assert (document["stale"], document["dispatcher"]["state"]) == (
        "the dispatcher is down",
        "Down",
    )
    await watching.says(words)

    await home.link.heal()
    await hold(dispatching(fleet))
    await expect(status).to_have_text("Live")
    await expect(card_of(page, home).locator(".badge")).to_have_text("Active")
