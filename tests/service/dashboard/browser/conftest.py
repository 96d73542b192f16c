import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.dashboard.browser.proxy import FaultProxy

TIMEOUT_MS = 60_000
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


# Not for the session: Playwright keeps an event loop running, which async tests cannot share.
@pytest.fixture(scope="package")
def browser():
    executable = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if executable is None:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def proxy(server):
    with FaultProxy(server.url) as proxy:
        yield proxy


@pytest.fixture(scope="package")
def shared_page(browser):
    """One tab for all tests, which then differ only in the URL's fragment and load no assets."""
    page = browser.new_page(has_touch=True)
    page.set_default_timeout(TIMEOUT_MS)
    page.clock.install()
    return page


@pytest.fixture
def open_page(shared_page, proxy):
    """Opens `route`. An alert or a logged error, such as a CSP violation, fails the test."""
    page, viewport, errors, listeners = shared_page, shared_page.viewport_size, [], {}

    def open_page(route="", *, origin=proxy, allow_failed_requests=False):
        def check_message(message):
            if not (allow_failed_requests and message.text.startswith("Failed to load resource")):
                errors.append(message.text)

        listeners.update(
            console=check_message,
            pageerror=lambda error: errors.append(error.stack),
            dialog=lambda dialog: (errors.append(dialog.message), dialog.dismiss()),
        )
        for event, listener in listeners.items():
            page.on(event, listener)
        page.goto(f"{origin.url}/#/{route}")
        return page

    yield open_page
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    proxy.release_faults()
    page.set_viewport_size(viewport)
    page.goto(f"{proxy.url}/#/?search=no-such-experiment")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    assert errors == []
