import shutil

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from reflexq.dashboard.server import Dashboard

PATIENCE_MILLISECONDS = 60_000


@pytest.fixture(scope="package")
def served(stack):
    with Dashboard(stack) as served:
        yield served


@pytest.fixture
def stranger(served):
    with httpx2.Client(base_url=served.url, trust_env=False, timeout=90) as http:
        yield http


@pytest.fixture
def http(stranger, served):
    stranger.headers["Authorization"] = f"Bearer {served.token}"
    return stranger


# Not for the session: playwright keeps an event loop running in this thread.
@pytest.fixture(scope="module")
def browser():
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (program := next(filter(None, found), None)):
        pytest.fail("These tests need `chromium` on PATH. On Debian: apt-get install chromium")
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def tab(browser):
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        yield context.new_page()


@pytest.fixture
def page(tab, served):
    """Signed in. Its test fails on a script error, a breach of the CSP or a request elsewhere."""
    faults = []
    tab.on("pageerror", faults.append)
    tab.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    tab.on("request", lambda sent: sent.url.startswith(served.url) or faults.append(sent.url))
    tab.goto(f"{served.url}/?token={served.token}")
    yield tab
    assert faults == []
