"""How quick the dashboard is with many jobs. Run it with `python -m benchmarks.dashboard`.

Each figure is a median. Times are by the page's own clock, up to the frame after the table changed.
"""

import statistics
import time
from collections import defaultdict

import anyio

from dispatcher.tools.status.dashboard import serve_dashboard
from tests.support.browser import chromium
from tests.support.fleet_model import large_fleet, put, queued, running

JOBS, ROUNDS = 12_500, 7  # of which 10,000 wait

PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));"
NOTE_FIRST_PAINT = f"""
    window.firstPaint = new Promise((resolve) => new MutationObserver(async (_, observer) => {{
        if (!document.querySelector("tbody tr")) return;
        observer.disconnect();
        {PAINTED}
        resolve(performance.now());
    }}).observe(document, {{ childList: true, subtree: true }}));
"""
SEARCH = f"""async () => {{
    const search = document.getElementById("search");
    const began = performance.now();
    search.value = "job-4";
    search.dispatchEvent(new Event("input"));
    {PAINTED}
    return performance.now() - began;
}}"""


async def measure(browser, url, model, round_number):
    async with await browser.new_page() as page:
        sizes = []
        page.on("response", lambda response: sizes.append(int(response.headers["content-length"])))
        await page.add_init_script(NOTE_FIRST_PAINT)
        await page.goto(url)
        figures = {"from opening the page to its table, ms": await page.evaluate("firstPaint")}
        figures["the first answer, bytes"] = max(sizes)
        sizes.clear()
        began = time.process_time()
        put(model.workloads, running(queued(f"job-{JOBS - 1 - 5 * round_number:04}")))
        model.workers()
        figures["the server's CPU for one job's start, ms"] = 1e3 * (time.process_time() - began)
        now_running = f"Running {JOBS // 5 + round_number + 1:,}"
        await page.get_by_role("button", name=now_running).wait_for()
        figures["the answer after one job has changed, bytes"] = sizes[-1]
        figures["from a key in the search box to its table, ms"] = await page.evaluate(SEARCH)
        figures["elements in the document"] = await page.locator("*").count()
    return figures


async def main():
    model, samples = large_fleet(JOBS), defaultdict(list)
    async with serve_dashboard(model, "benchmark", 0) as url, chromium() as browser:
        for round_number in range(ROUNDS):
            for name, value in (await measure(browser, url, model, round_number)).items():
                samples[name].append(value)
    for name, values in samples.items():
        print(f"{statistics.median(values):>12,.0f}  {name}")


if __name__ == "__main__":
    anyio.run(main)
