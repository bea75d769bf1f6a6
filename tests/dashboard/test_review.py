"""Chromium works through the review page, and corrects answers in the other ways."""

import csv
import json
from html import unescape
from itertools import cycle, product
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from reflexq import InputError
from reflexq.dashboard.editor import answer_fields, edited
from reflexq.dashboard.rendering import link
from reflexq.memory.lesson import Lesson
from tests.dashboard.support import press, settled, words
from tests.dashboard.test_pages import MARKUP
from tests.memory.test_labels import NONE, TAUGHT, copier

# The taught rows have none like the last two, which the model therefore gets wrong.
TOPICS = {
    "I lost my bank card": "card_lost",
    "Please refund my order": "refund",
    "I forgot my password": "password",
    "Somebody took my wallet and my money": "card_lost",
    "A thief has my login and wants money": "password",
}
WHEN = ["today", "yesterday", "on Monday", "on Friday", "at noon", "in May"]
MORE = [
    "Help!",
    "Thanks.",
    "Urgent.",
    "Why?",
    "Call me.",
    "Sorry.",
    "Hello?",
    "Bye.",
    "Ugh.",
    "Hm.",
]
TICKETS = [
    {"id": f"t{n}", "prompt": f"{topic} {when}. {more}", "metadata": {"label": TOPICS[topic]}}
    for n, (more, when, topic) in enumerate(product(MORE, WHEN, TOPICS))
]


def on_screen(page):
    return page.locator(".row:visible")


def intercept_decisions(page, handler):
    """Call it before the page loads: Chromium misses some requests just after a route changes."""
    assert "/review" not in page.url
    page.route("**/review?*revision=*", handler)


def errors(batch):
    return sum(one.model_answer != one.metadata["label"] for one in batch.results())


def echoes(client, count, answer="ok", **options):
    tasks = [{"id": f"t{n}", "prompt": f"Say {n}."} for n in range(count)]
    return settled(client, tasks, answer, check=NONE, **options)


@pytest.mark.timeout(600)
def test_tickets_are_taught_answered_and_corrected_by_keyboard_and_the_next_batch_errs_less(
    page, served, client, name
):
    client.memory(name).teach(TAUGHT)
    options = {"memory": "retrieved", "namespace": name, "check": NONE, "concurrency": 16}
    first = settled(client, TICKETS[:150], copier, **options)
    truth = {ticket["id"]: ticket["metadata"]["label"] for ticket in TICKETS}
    page.goto(served.url + link("/review", batch=first.id))
    expect(page.locator(".progress")).to_contain_text("150 left")
    expect(page.locator(".progress")).to_contain_text("of the unreviewed are right")
    expect(on_screen(page).locator("aside li").first).to_contain_text("similarity")

    before, worked = {one.id: one for one in first.results()}, []
    for _ in range(30):
        worked.append(task := on_screen(page).get_attribute("data-id"))
        choice = on_screen(page).locator(f'.choice[value="{truth[task]}"]')
        if before[task].answer == truth[task]:
            page.keyboard.press("a")
        elif choice.count() and len(worked) % 2:
            page.keyboard.press(choice.get_attribute("data-key"))
        else:
            page.keyboard.type(f"e{truth[task][-4:]}\n")
    expect(page.locator(".progress")).to_contain_text("120 left")
    confidences = sorted(one.confidence or 0 for one in before.values())
    assert [before[task].confidence or 0 for task in worked] == confidences[:30]
    reviewed = {one.id: one.answer for one in first.results() if one.reviewed}
    assert reviewed == {task: truth[task] for task in worked}

    second = settled(client, TICKETS[150:], copier, **options)
    assert errors(second) <= errors(first) / 2

    page.get_by_role("link", name="Answer again").click()
    press(page, "Answer again")
    expect(page.get_by_role("status")).to_contain_text("went back to the model")


def test_keys_act_on_the_row_on_screen_however_slow_the_server(page, served, client):
    batch = echoes(client, 5)
    held, is_slow = [], True
    intercept_decisions(page, lambda route: held.append(route) if is_slow else route.continue_())
    page.goto(served.url + link("/review", batch=batch.id))
    page.keyboard.type("aseplease ask\nuuus")
    expect(on_screen(page)).to_have_attribute("data-id", "t1")
    page.keyboard.type("emine\n")
    page.keyboard.down("a")
    page.keyboard.down("a")  # The key is held, and repeats.
    # A word that was meant for a field. Sent in one call, so that no stall can part its keys.
    page.evaluate("""() => [..."wax"].forEach((key) =>
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true })))""")
    expect(on_screen(page)).to_have_attribute("data-id", "t3")
    assert not any(one.reviewed for one in batch.results())
    is_slow = False
    for route in held:
        route.continue_()
    expect(page.locator(".progress")).to_contain_text("1 corrected, 1 confirmed")
    on_screen(page).get_by_role("button", name="Accept").dblclick()
    expect(page.locator(".progress")).to_contain_text("2 left")
    assert [(one.reviewed, one.answer) for one in batch.results()] == [
        (None, "ok"),
        ("corrected", "mine"),
        ("confirmed", "ok"),
        ("confirmed", "ok"),
        (None, "ok"),
    ]


def test_another_persons_decision_is_neither_overwritten_nor_takes_away_typing(
    page, served, client
):
    batch = echoes(client, 3, MARKUP)
    page.goto(served.url + link("/review", batch=batch.id))
    page.keyboard.type("emine")
    batch.correct("t0", f"theirs {MARKUP}")
    batch.confirm("t1")
    expect(page.locator(".progress")).to_contain_text("1 left")
    page.keyboard.type(" too\n")
    expect(page.locator("#troubles")).to_contain_text("Not saved (mine too)")
    expect(page.locator("#troubles")).to_contain_text(f"theirs {MARKUP}")
    expect(on_screen(page)).to_have_attribute("data-id", "t2")
    assert (batch.result("t0").answer, page.locator("x-hostile").count()) == (f"theirs {MARKUP}", 0)


def test_a_label_that_is_typed_in_full_is_the_one_that_is_saved(page, served, client, name):
    scores = dict(zip(sorted({row["expected"] for row in TAUGHT}), cycle(["-1", "1", "0"])))
    client.memory(name).teach([row | {"expected": scores[row["expected"]]} for row in TAUGHT])
    batch = echoes(client, 1, "0", memory="retrieved", namespace=name)
    page.goto(served.url + link("/review", batch=batch.id))
    expect(page.locator('#labels [value="-1"]')).to_be_attached()
    page.keyboard.type("e1\n")
    expect(page.locator(".progress")).to_contain_text("1 corrected")
    assert batch.result("t0").answer == "1"


def test_an_undo_that_fails_says_that_the_decision_stands(page, served, client):
    def fail_undo(route):
        return route.abort() if route.request.post_data == "action=undo" else route.continue_()

    batch = echoes(client, 1)
    intercept_decisions(page, fail_undo)
    page.goto(served.url + link("/review", batch=batch.id))
    page.keyboard.type("a")
    expect(page.locator(".progress")).to_contain_text("1 confirmed")
    page.keyboard.press("u")
    expect(page.locator("#troubles")).to_contain_text("(accepted)")
    assert "Not undone" in page.locator("#troubles").inner_text()
    assert batch.result("t0").reviewed == "confirmed"


def test_fields_are_edited_as_fields_and_a_refused_edit_comes_back(page, served, client):
    batch = echoes(client, 1, json.dumps({"zip": "01234", "to": {"seats": 2}}), gate="always")
    page.goto(served.url + link("/review", batch=batch.id))
    page.keyboard.type("e98765")
    page.keyboard.press("Tab")
    on_screen(page).get_by_label("to.seats").fill("three")
    page.keyboard.press("Enter")
    expect(page.locator("#troubles")).to_contain_text('"three" is no value for to.seats')
    on_screen(page).get_by_label("to.seats").fill("3")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    assert batch.wait().answered == 1
    assert json.loads(batch.result("t0").answer) == {"zip": "98765", "to": {"seats": 3}}


def test_the_form_has_the_fields_that_only_examples_have_and_keeps_the_rest_as_it_was():
    example = Lesson(id="e", text='{"city": "Oslo", "size": 3, "to": {"a.b": true}, "x": {"y": 1}}')
    value = {"size": None, "x": "flat", "empty": {}, "note": "a\r\nb", "gone": [1]}
    item = SimpleNamespace(result=SimpleNamespace(value=value), examples=[example])
    form = {field.name: field.text for field in answer_fields(item)}
    assert edited(item, form) == value
    form |= {'["size"]': "4", '["city"]': "12", '["to", "a.b"]': "false", '["gone"]': ""}
    changes = {"size": 4, "city": "12", "to": {"a.b": False}, "gone": None}
    assert edited(item, form) == value | changes
    with pytest.raises(InputError, match="no value for size"):
        edited(item, form | {'["size"]': "NaN"})
    item.examples = []  # The example is withdrawn while the form is open.
    with pytest.raises(InputError, match="Edit as JSON"):
        edited(item, form)
    assert edited(item, {'["city"]': "", "action": "edit_fields"}) == value


def test_any_task_is_corrected_and_restored_on_its_own_page(page, served, client):
    batch = settled(client, [{"id": "t", "prompt": "Add.", "expected": 2}], "3", max_trials=1)
    page.goto(served.url + link("/task", batch=batch.id, id="t"))
    page.get_by_text("Edit the answer").click()
    page.get_by_label("Your answer").fill("2")
    press(page, "Save")
    expect(page.locator("h1")).to_contain_text("failed corrected")
    expect(page.locator("#answer .diff")).to_have_text("32")
    press(page, "Undo")
    press(page, "Accept")
    expect(page.locator("h1")).to_contain_text("failed confirmed")
    assert batch.result("t").answer == "3"


def test_a_file_of_corrections_is_taken_whole_or_not_at_all(http, client, tmp_path):
    batch = echoes(client, 3)
    batch.save(path := tmp_path / "results.csv")
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    with path.open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows([rows[0] | {"answer": MARKUP}, *rows[1:]])

    def upload(content, name="../my results.csv"):
        order, files = {"batch": batch.id, "action": "import"}, {"file": (name, content)}
        return http.post("/corrections", data=order, files=files, follow_redirects=True)

    refused = words(upload(b"id,answer\nt1,new\nabsent,new\n"), 400)
    assert ("my results.csv" in refused, "/tmp" in refused) == (True, False)
    assert "1 corrected, 0 confirmed and 2 unchanged" in words(upload(path.read_bytes()))
    assert [one.answer for one in batch.results()] == [MARKUP, "ok", "ok"]
    for shown in (link("/batch", id=batch.id), link("/task", batch=batch.id, id="t0")):
        text = http.get(shown).text
        assert ("<x-hostile" in text, MARKUP in unescape(text)) == (False, True)


def test_a_form_takes_the_same_file_once_and_another_of_its_name_and_size_too(http, client):
    batch = echoes(client, 1)
    order = {"batch": batch.id, "action": "import", "once": batch.id}

    def answer_after(upload):
        http.post("/corrections", data=order, files={"file": ("a.csv", f"id,answer\nt0,{upload}")})
        return batch.result("t0").answer

    assert [answer_after(one) for one in ("one", "two", "one")] == ["one", "two", "two"]
