import json
import re
import sys
from xml.etree import ElementTree

import pytest

from reflexq import InputError
from reflexq.compare import ComparisonCancelled, ComparisonPaused, compare, save_plot
from reflexq.testing import Failure, ScriptedEndpoint
from tests.support import LESSON, cashier, charges, reflexq, write_rows

pytestmark = pytest.mark.usefixtures("stack")

PARITY = "none,own,resample"


def dollars_in(request):
    """The task comes after any worked examples."""
    return int(re.findall(r"Charge (\d+) dollars", request.text)[-1])


def learner(request):
    if request.model == "reflector":
        return cashier(request)
    return str(dollars_in(request) * (100 if LESSON in request.text else 1))


def stubborn(request):
    """Right for even amounts and wrong for odd ones, whatever it is told."""
    if request.model == "reflector":
        return cashier(request)
    return "0" if dollars_in(request) % 2 else str(dollars_in(request) * 100)


def compared(endpoint, name, tasks, **given):
    models = {"model": "actor", "reflector_model": "reflector", "base_url": endpoint.url}
    return compare(tasks, batch_id=name, **models | given)


def command(endpoint, tmp_path, *flags, expect=0):
    tasks = write_rows(tmp_path / "tasks.jsonl", charges(8))
    models = ("--model=actor", "--reflector-model=reflector", f"--base-url={endpoint.url}")
    return reflexq("compare", tasks, *models, *flags, expect=expect)


def solved(report):
    return {name: (arm.first_try.solved, arm.final.solved) for name, arm in report.arms.items()}


def test_memory_that_helps_is_found_and_nothing_is_bought_twice(client, name):
    with ScriptedEndpoint(learner) as endpoint:
        report = compared(endpoint, name, charges(12), max_trials=2)
        calls = len(endpoint.requests)
        assert compared(endpoint, name, charges(12), max_trials=2) == report
        assert len(endpoint.requests) == calls
    assert report.verdict.startswith('Memory helped. On the first try, "retrieved" solved 6 of 6')
    assert (report.primary.other, report.primary.p) == ("none", 1 / 32)
    assert [solved(report)[arm][0] for arm in report.arms] == [0, 0, 0, 6, 6, 6]
    assert any("the placebo" in note for note in report.notes)
    assert any("A reference answer decided" in note for note in report.notes)

    learning, *scoring = statuses = [client.batch(batch).status() for batch in report.batches]
    assert sum(status.usage.calls for status in statuses) == calls
    assert {status.namespace for status in statuses} == {f"compare/{name}"}
    retrieved, resample, none = (report.arms[arm] for arm in ("retrieved", "resample", "none"))
    assert retrieved.tokens_per_solved == (learning.usage.tokens + scoring[3].usage.tokens) / 6
    assert 0 <= resample.tokens - retrieved.tokens < none.tokens / 5
    paid_once = sum(arm.scoring_tokens for arm in report.arms.values()) - 2 * none.tokens
    assert report.tokens == learning.usage.tokens + paid_once


def test_the_command_says_plainly_when_memory_did_not_help(tmp_path):
    held_out = write_rows(tmp_path / "held-out.jsonl", charges(6, start=21))
    plot = tmp_path / "plot.png"
    flags = (f"--held-out={held_out}", "--arms=none,retrieved", "--score-trials=1")
    with ScriptedEndpoint(stubborn) as endpoint:
        plan = json.loads(command(endpoint, tmp_path, *flags, "--dry-run", "--json").stdout)
        assert not endpoint.requests
        printed = command(endpoint, tmp_path, *flags, f"--plot={plot}").stdout
    assert plan["most_calls_by_stage"] == {"learn": 48, "own": 6, "retrieved": 6}
    assert len(endpoint.requests) <= plan["most_calls"] == 60
    assert "Memory did not help measurably." in printed
    assert re.search(r"retrieved +50% \(19-81\) +50% \(19-81\) +0 ", printed)
    assert "reference answer" not in printed
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_one_budget_pauses_the_whole_comparison_and_the_same_command_resumes_it(tmp_path, name):
    with ScriptedEndpoint(stubborn) as endpoint:
        whole = compared(endpoint, name, charges(2), arms=PARITY, max_trials=2)
        calls, budget = len(endpoint.requests), whole.arms["own"].tokens + 20
        flags = (f"--arms={PARITY}", "--json", "--limit=2", "--max-trials=2")
        paused = command(endpoint, tmp_path, *flags, f"--max-batch-tokens={budget}", expect=3)
        assert f"its budget is {budget:,}" in json.loads(paused.stdout)["reason"]
        assert len(endpoint.requests) < 2 * calls
        resumed = json.loads(command(endpoint, tmp_path, *flags).stdout)
    assert (resumed["tokens"], len(endpoint.requests)) == (whole.tokens, 2 * calls)


def test_the_hidden_check_scores_first_and_final_answers_in_every_arm(name):
    def wavering(request):
        retry = "It failed" in request.text or request.body.get("temperature")
        return "12" if retry else "plenty"

    check = {"type": "regex", "pattern": r"\d"}
    tasks = [
        {"prompt": f"Question {n}.", "hidden_check": {"type": "match", "answer": answer}}
        for n, answer in enumerate(["plenty", "12", "12", "13"])
    ]
    with ScriptedEndpoint(wavering) as endpoint:
        report = compared(endpoint, name, tasks, arms=PARITY, check=check)
    assert solved(report) == {"none": (1, 1), "resample": (1, 2), "own": (1, 2)}
    assert "The hidden check is the score for 4 of 4 tasks." in report.notes
    assert any("It could use no more" in note for note in report.notes)


def test_tasks_in_error_are_counted_in_the_open(tmp_path):
    def refusing(request):
        too_long = Failure(400, "Too long.", "context_length_exceeded")
        return too_long if dollars_in(request) == 2 else stubborn(request)

    with ScriptedEndpoint(refusing) as endpoint:
        done = command(endpoint, tmp_path, "--arms=none,own", "--max-trials=2", expect=1)
    assert re.search(r"own +38% \(14-69\) +38% \(14-69\) +1 ", done.stdout)
    assert 'counted as unsolved: 1 in "none", 1 in "own"' in done.stdout


def test_an_arm_that_had_nothing_to_recall_is_pointed_out(name):
    with ScriptedEndpoint("100") as endpoint:
        report = compared(endpoint, name, charges(1), held_out=charges(1), arms="none,flat")
    assert '"flat" recalled nothing, so its prompts were those of no memory.' in report.notes
    assert report.overlap == 1
    assert any("those to learn on, under any id: 1 of" in note for note in report.notes)
    assert "With so few tasks scored, no difference could have been significant." in report.notes


def test_a_bad_held_out_row_is_refused_before_any_learning(tmp_path):
    held_out = write_rows(tmp_path / "held-out.jsonl", [{"prompt": "No check."}])
    with ScriptedEndpoint(learner) as endpoint:
        done = command(endpoint, tmp_path, f"--held-out={held_out}", expect=2)
    assert "held-out.jsonl, line 1" in done.stderr
    assert not endpoint.requests


def test_a_comparison_goes_on_only_as_it_began(stack, client, name):
    with ScriptedEndpoint(stubborn) as endpoint:
        with pytest.raises(ComparisonPaused):
            compared(endpoint, name, charges(4), arms=PARITY, temperature=1, max_batch_tokens=1)
        calls = len(endpoint.requests)
        with pytest.raises(InputError, match="began with other options: temperature"):
            compared(endpoint, name, charges(4), arms=PARITY)
        client.batch(*stack.ledger.newest(1)).cancel()
        with pytest.raises(ComparisonCancelled):
            compared(endpoint, name, charges(4), arms=PARITY, temperature=1)
    assert len(endpoint.requests) == calls


def test_the_plot_shows_a_name_as_text_and_says_what_it_needs(name, tmp_path, monkeypatch):
    with ScriptedEndpoint("0") as endpoint:
        report = compared(endpoint, name, charges(2), arms="none,own", max_trials=2)
    save_plot(report.replacing(model="$\\oops$ <b>模型\x1b"), tmp_path / "plot.svg")
    text = " ".join(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert "$\\oops$ <b>模型\\x1b" in text
    assert "Retrying did not help measurably." in text
    with pytest.raises(InputError, match=r"\.svg or \.png"):
        save_plot(report, tmp_path / "plot.doc")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(InputError, match="pip install matplotlib"):
        save_plot(report, tmp_path / "plot.svg")
