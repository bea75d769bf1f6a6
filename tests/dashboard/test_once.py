"""One click acts once, and a live update leaves a person's typing alone."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from reflexq.dashboard.rendering import link
from tests.dashboard.support import settled
from tests.support import charges


@pytest.fixture
def schedule(client, name):
    schedule = client.schedules.create(f"0-{name}", cron="0 3 1 1 *", clean_up="9000d")
    yield schedule
    schedule.delete()


def test_a_form_that_is_sent_again_acts_once_and_a_fresh_page_acts_again(http, schedule):
    for firings in (1, 2):
        key = re.search(r'name="once" value="(\w+)"', http.get("/schedules").text)[1]
        order = {"name": schedule.name, "action": "run", "once": key}
        with ThreadPoolExecutor() as pool:
            replies = pool.map(lambda data: http.post("/schedules", data=data), [order] * 4)
        assert [reply.status_code for reply in replies] == [303] * 4
        assert len(schedule.history()) == firings


def test_a_double_click_a_reload_and_the_back_button_act_once(page, served, schedule):
    page.goto(f"{served.url}/schedules")
    card = page.locator("section", has_text=schedule.name)
    card.get_by_role("button", name="Run now").dblclick()
    expect(card).to_contain_text("On request")
    page.reload()
    page.go_back()
    page.go_forward()
    assert len(schedule.history()) == 1

    # The next page has "Resume" in the same place, in time for the second click.
    card.get_by_role("button", name="Pause").click()
    expect(card).to_contain_text("paused")
    card.get_by_role("button", name="Resume").hover()
    page.evaluate("addEventListener('submit', () => (sessionStorage.submitted = 1))")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.reload()
    assert page.evaluate("sessionStorage.submitted") is None
    assert schedule.status().paused


def test_a_live_update_keeps_what_is_being_typed(page, served, client):
    batch = settled(client, charges(2), max_batch_tokens=1)
    page.goto(served.url + link("/batch", id=batch.id))
    page.get_by_label("Budget in tokens").fill("12345")
    page.get_by_label("Go to task id").focus()
    batch.cancel()
    expect(page.locator("#tasks")).to_contain_text("cancelled")
    expect(page.get_by_label("Budget in tokens")).to_have_value("12345")
