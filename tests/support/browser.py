"""The Chromium on PATH, driven by Playwright."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

expect.set_options(timeout=30_000)

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

# Or it would call home.
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@asynccontextmanager
async def chromium():
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS) as browser,
    ):
        yield browser


@asynccontextmanager
async def strict_page(browser):
    """No script may fail, break the security policy, or ask another host for anything."""
    faults = []
    async with await browser.new_page() as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
        yield page
    assert faults == []
