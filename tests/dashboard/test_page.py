"""The page in Chromium, fed by a model that the test fills."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from dispatcher.kube.errors import Unreachable
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.names import CORDONED, TAINTS
from dispatcher.kueue.pods_record import PodTrouble, TroubleCode
from dispatcher.tools.status.dashboard import serve_dashboard
from dispatcher.tools.status.heartbeats import Heartbeats
from tests.support.browser import CHROMIUM, chromium, strict_page
from tests.support.fleet_model import (
    FORBIDDEN,
    checked,
    cluster,
    event,
    fleet_with_a_queue,
    heartbeats,
    in_queue,
    large_fleet,
    put,
    queued,
    reservation,
    running,
    small_fleet,
    watch_worker,
    with_pods,
)
from tests.support.waiting import held
from tests.unit.placement.objects import cluster_queue, local_queue

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH"),
    pytest.mark.asyncio(loop_scope="module"),
]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with held(chromium()) as started:
        yield started


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    async with held(strict_page(browser)) as opened:
        yield opened


def names(page):
    return page.locator("#jobs tbody a")


async def test_it_shows_workers_and_jobs_and_follows_them(page):
    model = small_fleet()
    async with serve_dashboard(model, "https://manager", 0) as url:
        await page.goto(url)
        east, west = page.get_by_role("article").first, page.get_by_role("article").last
        await expect(east).to_contain_text("2 of 8")
        await expect(east.get_by_role("meter")).to_have_attribute("aria-valuenow", "25")
        await expect(west).to_contain_text("Cordoned")
        await expect(names(page)).to_have_text(["tune", "train", "done"])

        put(model.workloads, running(queued("tune"), "west"))
        put(model.workloads, queued("done"), deleted=True)
        watch_worker(model, "east", "you may not list secrets")

        await expect(names(page)).to_have_text(["train", "tune"])
        await expect(east).to_contain_text("2 of unknown")
        await expect(east.get_by_role("meter")).to_have_count(0)
        await expect(page.locator("#hidden")).to_contain_text("you may not list secrets")


async def test_waiting_jobs_are_in_the_queues_order_and_move_with_it(page):
    model, places = fleet_with_a_queue(), page.locator(".place")
    async with serve_dashboard(model, "", 0) as url:
        await page.goto(f"{url}?state=Waiting")
        await expect(names(page)).to_have_text(["second", "third", "tune"])
        await expect(places).to_have_text(["place 2", "place 3"])

        put(model.workloads, in_queue(queued("urgent"), 0), in_queue(queued("second"), 9))
        put(model.other_workloads, *(in_queue(queued(n, namespace="other"), 5) for n in "ab"))
        await expect(places).to_have_text(["place 1", "place 3", "place 6"])
        await expect(names(page)).to_have_text(["urgent", "third", "second", "tune"])

        put(model.other_workloads, running(queued("big", namespace="other")))
        await expect(places).to_have_text(["place 1", "place 2", "place 5"])

        model.other_workloads.healthy, model.other_workloads.error = False, FORBIDDEN
        await expect(places).to_have_text([f"place {number} or later" for number in (1, 2, 3)])
        await expect(page.locator("#hidden")).to_contain_text("jobs of other namespaces")


async def test_it_shows_reserved_room_and_a_time_only_while_it_gets_answers(page):
    details, east = page.get_by_role("complementary"), page.get_by_role("article", name="east")
    async with serve_dashboard(fleet_with_a_queue(), "", 0) as url:
        await page.goto(f"{url}#team/job/second")
        await expect(east).to_contain_text("Reserves cpu 8 in queue main for Job other/big")
        await expect(east.locator(".quota")).to_contain_text("6 reserved")
        await expect(details).to_contain_text("2 of 3")
        await expect(details).to_contain_text("east reserves cpu 8 in queue main for Job other/big")
        await expect(details).to_contain_text("That follows from the time limits")

    await expect(details).not_to_contain_text("time limits")
    await expect(details).to_contain_text("History")


async def test_filters_combine(page):
    async with serve_dashboard(small_fleet(), "", 0) as url:
        await page.goto(url)
        await page.get_by_role("combobox", name="Worker").select_option("east")
        await expect(names(page)).to_have_text(["train", "done"])
        await page.get_by_role("button", name="Running 1").click()
        await expect(names(page)).to_have_text(["train"])
        await page.get_by_role("searchbox").fill("done")
        await expect(page.locator("#range")).to_have_text("No job matches.")


async def test_the_keyboard_reaches_a_jobs_scores_and_history(page):
    model = small_fleet()
    put(model.events, event(queued("train"), "Refused", "By west"))
    async with serve_dashboard(model, "", 0) as url:
        await page.goto(url)
        await expect(names(page)).to_have_count(3)
        await page.keyboard.press("/")
        await page.keyboard.type("team/t")
        for key in "Tab", "Tab", "ArrowDown":
            await page.keyboard.press(key)
        put(model.workloads, queued("third"))
        await expect(names(page)).to_have_text(["third", "tune", "train"])
        await page.keyboard.press("Enter")

        details = page.get_by_role("complementary")
        await expect(details).to_be_focused()
        await expect(details.locator(".score .figures")).to_have_text(["950", "300"])
        await expect(details.get_by_role("listitem")).to_contain_text(["Created", "By west"])
        link = page.url

        await page.keyboard.press("Escape")
        await expect(details).to_be_hidden()
        await expect(names(page).last).to_be_focused()

        await page.goto("about:blank")
        await page.goto(link)
        await expect(details).to_contain_text("It runs on east.")


async def test_names_and_messages_stay_text(page):
    markup = "<b>bold</b><img src=x>"
    model = small_fleet()
    job = checked(queued("odd", owner=markup, kind=markup), f"Waiting: {markup}.")
    put(model.workloads, job)
    put(model.events, event(job, markup, markup))
    drain = {TAINTS: f"{CORDONED}:NoSchedule", **Cordon(markup, 3600).as_annotations()}
    put(model.clusters, cluster("east", False, markup, labels={markup: markup}, annotations=drain))
    put(model.workloads, in_queue(queued("held", owner=markup), 0, reservation=reservation()))
    async with serve_dashboard(model, markup, 0) as url:
        await page.goto(f"{url}#team/odd")

        for place in (
            "#scope",
            ".reservation",
            ".problem",
            ".cordon",
            ".tags >> nth=0",
            "tbody",
            "h3 >> nth=-1",
            "ol",
        ):
            await expect(page.locator(place)).to_contain_text(markup)
        await expect(page.locator("b, img[src=x]")).to_have_count(0)


async def test_a_workers_words_about_pods_and_queues_stay_text(page):
    markup = "<b>bold</b><img src=x>"
    model = small_fleet()
    troubles = (
        PodTrouble(TroubleCode.IMAGE, 2, markup, markup, markup, "first"),
        PodTrouble(TroubleCode.CONFIG, message=f"second {markup}"),
    )
    put(model.workloads, with_pods(running(queued("odd")), *troubles, pending=3))
    local_queues, cluster_queues = model.worker_queues["east"].informers.values()
    put(local_queues, local_queue(cluster_queue=markup))
    put(cluster_queues, cluster_queue(name=markup, stopPolicy=markup))
    async with serve_dashboard(model, "", 0) as url:
        await page.goto(f"{url}?worker={markup}#team/job/odd")
        await expect(page.locator(".pod-problem")).to_contain_text([markup, markup])
        await expect(page.locator(".queue .problem")).to_contain_text(markup)
        await expect(page.get_by_role("combobox")).to_have_value(markup)
        await expect(page.locator("b, img[src=x]")).to_have_count(0)


async def test_it_says_when_its_data_are_stale(page):
    model = small_fleet()
    model.workloads.error = Unreachable("no route to the manager")
    alert = page.get_by_role("alert")
    async with serve_dashboard(model, "", 0) as url:
        await page.goto(url)
        await expect(alert).to_contain_text("no route to the manager")
        model.workloads.error = None
        await expect(page.get_by_role("status")).to_have_text("Live")
        await expect(alert).to_be_hidden()

    await expect(alert).to_contain_text("does not answer")
    await expect(page.get_by_role("status")).to_have_text("Stale")
    await expect(names(page)).to_have_count(3)


async def test_it_is_live_only_while_the_dispatcher_is_known_to_run(page):
    model = small_fleet()
    status, alert = page.get_by_role("status"), page.get_by_role("alert")
    async with serve_dashboard(model, "", 0) as url:
        await page.goto(url)
        await expect(status).to_have_text("Live")

        model.heartbeats = heartbeats(after=46)
        await expect(alert).to_contain_text("The dispatcher has been down since 2020-01-01")
        await expect(status).to_have_text("Stale")

        model.heartbeats = Heartbeats(error=FORBIDDEN)
        await expect(status).to_have_text("Unconfirmed")
        await expect(page.locator("#hidden")).to_contain_text("Cannot tell whether the dispatcher")
        await expect(alert).to_be_hidden()


async def test_a_search_takes_the_names_that_kubectl_prints_and_states(page):
    model = small_fleet()
    put(model.workloads, queued("rayjob-serve-1a2b3", kind="RayJob", owner="serve"))
    put(model.workloads, checked(queued("stuck"), "Nothing is running: no nvidia.com/gpu"))
    searches = {
        "rayjob-serve-1a2b3": ["serve"],
        "workload.kueue.x-k8s.io/rayjob-serve-1a2b3": ["serve"],
        "job/train": ["train"],
        "job.batch/tune": ["tune"],
        "RayJobs/serve": ["serve"],
        "job/serve": [],
        "running": ["train"],
        "Succeeded east": ["done"],
        "nvidia.com/gpu": ["stuck"],
    }
    async with serve_dashboard(model, "", 0) as url:
        await page.goto(url)
        await expect(names(page)).to_have_count(5)
        found = {}
        for search in searches:
            await page.get_by_role("searchbox").fill(search)
            found[search] = await names(page).all_text_contents()

    assert found == searches


async def test_a_reload_keeps_the_filters_and_the_chosen_job(page):
    async with serve_dashboard(small_fleet(), "", 0) as url:
        await page.goto(url)
        await page.get_by_role("combobox", name="Worker").select_option("east")
        await page.get_by_role("button", name="Running 1").click()
        await page.get_by_role("searchbox").fill("team/t &")
        await page.reload()
        await expect(page.get_by_role("searchbox")).to_have_value("team/t &")
        await page.get_by_role("searchbox").fill("team/t")
        await names(page).click()

        await page.reload()
        await expect(page.get_by_role("complementary")).to_contain_text("It runs on east.")
        await page.get_by_role("button", name="Close").click()
        await page.reload()

        await expect(names(page)).to_have_text(["train"])
        await expect(page.get_by_role("combobox", name="Worker")).to_have_value("east")
        await expect(page.get_by_role("button", pressed=True)).to_have_text("Running 1")
        await expect(page.get_by_role("complementary")).to_be_hidden()


async def test_a_link_leads_to_its_own_workload_or_else_to_the_jobs_newest(page):
    model, details = small_fleet(), page.get_by_role("complementary")
    first, second = (queued(f"job-twin-{digit * 5}", owner="twin") for digit in "12")
    second["metadata"]["creationTimestamp"] = "2020-01-02T00:00:00Z"
    put(model.workloads, first, second)
    async with serve_dashboard(model, "", 0) as url:
        await page.goto(url)
        await names(page).filter(has_text="twin").first.click()
        await expect(details).to_contain_text("job-twin-11111")
        assert page.url == f"{url}#team/job/twin/job-twin-11111"

        put(model.workloads, first, deleted=True)
        for link in page.url, f"{url}#team/job-twin-11111", f"{url}#team/job/twin":
            await page.goto(f"{url}#team/job/../nonsense%")
            await expect(details).to_contain_text("no such job")
            await page.goto(link)
            await expect(details).to_contain_text("job-twin-22222")


async def test_on_a_phone_a_job_opens_on_screen_and_closes_to_its_row(page):
    await page.set_viewport_size({"width": 380, "height": 700})
    async with serve_dashboard(large_fleet(50), "", 0) as url:
        await page.goto(url)
        row = names(page).nth(30)
        name = await row.text_content()
        await row.click()

        await expect(page.get_by_role("heading", name=name)).to_be_in_viewport(ratio=1)
        await page.get_by_role("button", name="Close").click()
        await expect(row).to_be_in_viewport()
        await expect(row).to_be_focused()


@pytest.mark.parametrize("width", [380, 1280])
async def test_a_link_opens_its_job_on_screen_below_many_workers(page, width):
    await page.set_viewport_size({"width": width, "height": 700})
    model = small_fleet()
    put(model.clusters, *(cluster(f"more{number}") for number in range(40)))
    async with serve_dashboard(model, "", 0) as url:
        await page.goto(f"{url}#team/job/train")

        await expect(page.get_by_role("heading", name="train")).to_be_in_viewport(ratio=1)


async def test_it_follows_the_colour_scheme_and_fits_a_phone(page):
    async with serve_dashboard(small_fleet(), "", 0) as url:
        await page.set_viewport_size({"width": 380, "height": 700})
        await page.goto(f"{url}#team/train")
        await expect(page.locator("ol")).to_be_visible()
        backgrounds = set()
        for scheme in "light", "dark":
            await page.emulate_media(color_scheme=scheme)
            backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))

        assert len(backgrounds) == 2
        assert await page.evaluate("document.documentElement.scrollWidth") <= 380


async def test_five_thousand_jobs_make_one_page_and_a_change_sends_one_job(page):
    model = large_fleet(5000)
    async with serve_dashboard(model, "", 0) as url:
        await page.goto(url)
        await expect(page.locator("#range")).to_contain_text("50 of 5,000")
        await page.get_by_role("button", name="Next").click()
        await expect(page.locator("#range")).to_contain_text("100 of 5,000")
        await expect(names(page)).to_have_count(50)
        assert await page.locator("*").count() < 1000

        answers = []
        page.on("response", lambda response: answers.append(response))
        put(model.workloads, running(queued("job-4999")))
        await expect(page.get_by_role("button", name="Running 1,001")).to_be_visible()
        sent = [key for answer in answers[:] for key in (await answer.json())["jobs"]]
        assert sent == ["team/job-4999"]
        await expect(names(page).first).to_have_text("job-4936")
        await expect(page.locator(".place").first).to_have_text("place 51")

        await page.get_by_role("searchbox").fill("job-4999")
        await expect(names(page)).to_have_text(["job-4999"])
