"""The web page, in Chromium. With $SPONGE_SCREENSHOTS, the tests leave pictures in that folder."""

import os
import shutil
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.transforms import window

from beam_sponge.program import find_program
from kit.operations import ACTIVE, Operated, hang
from kit.programs import process_flags
from kit.sources import Burst
from kit.waiting import PATIENCE

pytestmark = pytest.mark.conformance


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert chromium, "install Chromium, or name it in $CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """Fails on an error in a script, an alert, or a request to another host."""
    page = browser.new_page(viewport={"width": 1320, "height": 900}, ignore_https_errors=True)
    page.set_default_timeout(PATIENCE * 1000)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda it: (it.type == "confirm" or faults.append(it.message), it.accept()))
    page.on("request", lambda it: "//127.0.0.1:" in it.url or faults.append(it.url))
    yield page
    page.close()
    assert faults == []


def photograph(page, name):
    if folder := os.environ.get("SPONGE_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def test_a_burst_is_shown_and_the_job_is_saved_and_cancelled(page, tmp_path):
    with Operated(tmp_path, "--local-cloud") as service:
        flags = ["--streaming", "--warm_functions=2", "--max_functions=3", "--job_name=top-sellers"]
        pipeline = service.pipeline(*flags, "--checkpoint_interval=3", environment=())
        orders = Burst(tmp_path, 10**6, 200, cost=0.008)
        (
            pipeline
            | "ReadOrders" >> orders.read()
            | "ByProduct" >> beam.Map(lambda n: (n % 5, 1))
            | "Seconds" >> beam.WindowInto(window.FixedWindows(2))
            | "CountSales" >> beam.CombinePerKey(sum)
            | "Publish" >> beam.Map(str)
        )
        result = pipeline.run()
        page.goto(service.page)
        page.get_by_role("link", name="top-sellers").click()
        section(page, "Log").get_by_text("warm.").first.wait_for()
        orders.begin()
        section(page, "Scaling decisions").get_by_text("Scaling from 0 to").first.wait_for()
        section(page, "Metrics").get_by_text("read_away").wait_for()
        section(page, "Checkpoints").locator("tbody tr").nth(6).wait_for()
        assert page.locator(".node.router.transient").count() >= 2
        assert page.locator(".node.merge").count() == 1
        assert page.locator(".decision").count() >= page.locator("figure").count() == 6
        assert page.locator(".node", has_text="runs inside stage").count() == 1
        assert not section(page, "Stuck").is_visible()
        photograph(page, "burst")

        page.get_by_role("button", name="Savepoint").click()
        page.get_by_text("Saved as savepoints/").wait_for()
        page.get_by_role("button", name="Cancel").click()
        page.locator(".state.CANCELLED").wait_for()
        assert result.wait_until_finish() == "CANCELLED"


def test_after_signing_in_a_failure_and_a_stall_are_explained_in_plain_text(page, tmp_path):
    with Operated(tmp_path, is_secure=True) as service:
        stuck = service.pipeline("--job_name=stuck", environment=process_flags(find_program()))
        stuck | beam.Impulse() | "Dawdle" >> beam.Map(hang)
        stuck.run()
        service.hostile_job()
        page.goto(service.page)
        for token, outcome in (("wrong", "That token is wrong."), (service.token, "Ended jobs")):
            page.get_by_label("The service's token").fill(token)
            page.get_by_role("button", name="Sign in").click()
            page.get_by_text(outcome).wait_for()
        photograph(page, "jobs")

        page.get_by_role("link", name="<img src=x").click()
        section(page, "Failure").get_by_text("Traceback").wait_for()
        for title in ("Failure", "Graph", "Stages", "Metrics", "Log"):
            text = section(page, title).text_content()
            assert "<img src=x" in text and not set(text) & set(ACTIVE)
        assert page.locator("main img").count() == 0
        photograph(page, "failure")

        page.go_back()
        page.get_by_role("link", name="stuck", exact=True).click()
        section(page, "Stuck").get_by_text('A bundle has been in "Dawdle"').wait_for()
        assert "Dawdle" in page.locator(".node.stuck").text_content()
        photograph(page, "stuck")
        assert service.command("jobs", "cancel", "stuck").returncode == 0
