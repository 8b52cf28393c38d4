"""The page in Chromium, fed by a model that the test fills."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from dispatcher.kube.errors import Unreachable
from dispatcher.tools.status.dashboard import serve_dashboard
from tests.support.browser import CHROMIUM, chromium
from tests.support.fleet_model import (
    checked,
    cluster,
    event,
    large_fleet,
    put,
    queued,
    running,
    small_fleet,
    watch_worker,
)
from tests.support.waiting import held

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH"),
    pytest.mark.asyncio(loop_scope="module"),
]
expect.set_options(timeout=30_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with held(chromium()) as started:
        yield started


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """No script may fail, break the security policy, or ask another host for anything."""
    faults = []
    async with await browser.new_page() as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
        yield page
    assert faults == []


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
    put(model.clusters, cluster("east", False, markup, labels={markup: markup}))
    async with serve_dashboard(model, markup, 0) as url:
        await page.goto(f"{url}#team/odd")

        for place in "#scope", ".problem", ".tags >> nth=0", "tbody", "h3 >> nth=-1", "ol":
            await expect(page.locator(place)).to_contain_text(markup)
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

        await page.get_by_role("searchbox").fill("job-4999")
        await expect(names(page)).to_have_text(["job-4999"])
