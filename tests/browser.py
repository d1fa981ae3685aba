"""Headless Chromium for the tests of pages, which skip where it is absent."""

import re
import shutil

import pytest

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


def expect(subject):
    assertions = pytest.importorskip("playwright.sync_api").expect
    assertions.set_options(timeout=30_000)
    return assertions(subject)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=[*QUIET.split(), "--disable-sync"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A tab in which no script may fail or be blocked, and which may load nothing from another machine."""
    page, faults = browser.new_page(viewport={"width": 1100, "height": 720}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda request: re.search(r"^file:|//127.0.0.1:", request.url) or faults.append(request.url))
    yield page
    page.close()
    assert not faults
