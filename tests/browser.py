"""Importing this skips a module where Playwright is absent."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=6_000)
