"""Shared lessons, through the real embedder and a real Chroma."""

import os
import shutil
import signal

import pytest

from reflexq import Client
from reflexq.memory.lesson import lesson_id
from reflexq.stack.hold import Hold
from reflexq.testing import ScriptedEndpoint
from reflexq.workers.settings import load_settings
from tests.support import (
    LESSON,
    calling,
    cashier,
    charges,
    eventually,
    read_rows,
    reflexq,
    write_rows,
)

LESSONS = [
    {"text": LESSON, "task": "Charge 20 dollars to the customer's card."},
    {"text": "Give river lengths in kilometres.", "task": "How long is the Mississippi river?"},
    {"text": "日期写成年月日。", "task": "把会议安排在下周三下午。"},
]


@pytest.fixture
def endpoint():
    with ScriptedEndpoint(cashier) as endpoint:
        yield endpoint


@pytest.fixture
def run(client, endpoint, name):
    def run(tasks, client=client, **options):
        options = {"memory": "retrieved", "namespace": name, "concurrency": 1, **options}
        batch = client.submit(tasks, **calling(endpoint, **options))
        batch.wait()
        return batch.results()

    return run


@pytest.fixture
def exported(tmp_path, name):
    def exported(namespace=name):
        reflexq("lessons", "export", tmp_path / "exported.jsonl", "--namespace", namespace)
        return read_rows(tmp_path / "exported.jsonl")

    return exported


@pytest.fixture
def shown(client, name, tmp_path):
    """With LESSONS imported, the texts of those that a prompt is shown."""
    reflexq("lessons", "import", write_rows(tmp_path / "in.jsonl", LESSONS), "--namespace", name)

    def shown(prompt, **options):
        with ScriptedEndpoint("ok") as endpoint:
            options = calling(endpoint, **{"memory": "retrieved", "namespace": name, **options})
            client.submit([{"prompt": prompt, "expected": "ok"}], **options).wait()
        return [row["text"] for row in LESSONS if row["text"] in endpoint.requests[0].text]

    return shown


@pytest.mark.parametrize("memory", ["retrieved", "flat"])
def test_a_batch_pays_for_its_mistake_once(run, endpoint, exported, memory):
    first, *later = run(charges(5), memory=memory)
    assert [trial.lessons for trial in first.trials] == [[], []]
    assert [[trial.lessons for trial in r.trials] for r in later] == [[[lesson_id(LESSON)]]] * 4
    assert len(endpoint.requests) == 3 + 4
    [lesson] = exported()
    assert (lesson["text"], lesson["task"]) == (LESSON, "Charge 1 dollars to the card.")
    assert (lesson["state"], lesson["evidence"]) == (
        "verified",
        {"shown": 4, "passed": 4, "fixes": 1},
    )


def test_a_lesson_from_a_last_trial_reaches_the_next_batch_but_no_other_namespace(run, name):
    assert run(charges(1), max_trials=1)[0].status == "failed"
    assert run(charges(1, start=2), max_trials=1)[0].status == "passed"
    assert run(charges(1, start=3), max_trials=1, namespace=f"{name}-2")[0].status == "failed"


def test_own_memory_neither_reads_nor_writes(run, exported):
    assert [len(result.trials) for result in run(charges(2), memory="own")] == [2, 2]
    assert exported() == []
    run(charges(1))
    assert len(run(charges(1, start=2), memory="own")[0].trials) == 2


def test_frozen_memory_recalls_and_changes_nothing(run, exported):
    run(charges(1))
    before = exported()
    hopeless = {"prompt": "Charge 9 dollars to the card.", "expected": "never"}
    easy, _ = run([*charges(1, start=2), hopeless], freeze_memory=True)
    assert easy.trials[0].passed
    assert exported() == before


def test_lessons_that_workers_write_at_once_are_one_lesson_with_every_source(run, exported):
    hopeless = [task | {"expected": "never"} for task in charges(6)]
    run(hopeless, concurrency=6, max_trials=1)
    [lesson] = exported()
    assert sorted(source["task_id"] for source in lesson["sources"]) == [t["id"] for t in hopeless]
    assert lesson["state"] == "candidate"


def test_recall_is_by_meaning_in_english_and_chinese_and_may_find_nothing(shown):
    assert shown("Bill the client's credit card for $35.") == [LESSON]
    assert shown("密西西比河有多长？") == ["Give river lengths in kilometres."]
    assert shown("请把例会定在周五上午。") == ["日期写成年月日。"]
    assert shown("Write a haiku about autumn leaves.") == []


def test_the_flat_list_is_the_newest_whatever_the_task(shown):
    newest = [row["text"] for row in LESSONS[1:]]
    assert shown("Charge 5 dollars to the card.", memory="flat", max_lessons=2) == newest


def test_an_export_imports_whole_and_a_retired_lesson_is_not_recalled(
    run, exported, name, tmp_path
):
    run(charges(2))
    rows = [row | {"state": "retired"} for row in exported()]
    copy = f"{name}-copy"
    for _ in range(2):
        reflexq("lessons", "import", write_rows(tmp_path / "in.jsonl", rows), "--namespace", copy)
    assert exported(copy) == rows
    assert run(charges(1, start=3), namespace=copy, freeze_memory=True)[0].trials[0].lessons == []


def test_trials_go_on_without_chroma_and_its_index_is_rebuilt_from_the_ledger(run, fresh_home):
    with Client() as client:
        run(charges(1), client)
        hold = Hold(load_settings())
        chroma = hold.describe()["pids"]["chroma"]
        hold.release()
        os.kill(chroma, signal.SIGSTOP)
        try:
            [blind] = run(charges(1, start=2), client)
        finally:
            shutil.rmtree(fresh_home / "chroma")
            os.kill(chroma, signal.SIGKILL)
        assert blind.passed
        assert "Chroma" in blind.trials[0].recall_error

        def recalled():
            return run(charges(1, start=3), client, freeze_memory=True)[0].trials[0].lessons

        assert eventually(recalled) == [lesson_id(LESSON)]
