"""Airflow's interface in Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@contextmanager
def logged_in(airflow, **options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(base_url=airflow.url, viewport={"width": 1440, "height": 900}, **options).new_page()
        page.context.set_default_timeout(60_000)
        page.goto("/")
        log_in(page, airflow)
        yield page
        browser.close()


def log_in(page, airflow):
    page.fill("input[name=username]", airflow.user)
    page.fill("input[name=password]", airflow.password)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Dags", exact=True)).to_be_visible()
