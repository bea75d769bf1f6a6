"""What is deleted is gone: from the memory, from other batches' prompts, and from the disk."""

import secrets
import sqlite3
import sys
from contextlib import closing, suppress
from functools import partial

import pytest

from reflexq import Task, Trial
from reflexq.memory.store.lessons import LessonStore
from reflexq.pipelines.errors import InputError
from reflexq.pipelines.loop import Step
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Run
from reflexq.testing import Failure, ScriptedEndpoint
from reflexq.workers.ledger.batches.ledger import Ledger, Manifest
from reflexq.workers.ledger.keys import Address, batch_key
from reflexq.workers.ledger.leases.lease import Lease
from reflexq.workers.ledger.runs.claim import Claim
from reflexq.workers.steps.teaching import Teaching
from tests.support import calling

ANY_WORD = {"type": "python", "tests": "assert f()"}


@pytest.fixture
def secret():
    return "zq" + "".join(secrets.choice("bcdfghjklm") for _ in range(10))


@pytest.fixture
def holders(stack):
    """The files under REFLEXQ_HOME that hold a word. Compressed, Redis's could hide one."""
    stack.redis.config_set("rdbcompression", "no")

    def holders(word):
        files = (path for path in stack.settings.home.rglob("*") if path.is_file())
        return [path.name for path in files if word.encode() in path.read_bytes()]

    return holders


@pytest.fixture
def run(client, name):
    def run(tasks, script, **options):
        options = {"memory": "retrieved", "namespace": name, "withhold": False, **options}
        options["min_similarity"] = 0
        with ScriptedEndpoint(script) as endpoint:
            batch = client.submit(tasks, **calling(endpoint, concurrency=1, **options))
            batch.wait()
        return batch

    return run


def test_no_file_holds_a_word_that_only_the_deleted_batch_held(run, secret, holders, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database, database:
        database.execute(f"CREATE TABLE clients AS SELECT '{secret}' AS name")
    query = {"type": "sql", "database": str(tmp_path / "shop.db"), "reference": "SELECT 1"}
    tasks = [
        {"prompt": f"Charge 1 dollar to {secret}.", "system": f"Serve {secret}.", "expected": "ok"},
        {"prompt": f"Charge 2 dollars to {secret}.", "expected": "ok"},
        {"prompt": f"Charge 3 dollars to {secret}.", "expected": "never"},
        {"prompt": "Count the clients.", "check": query},
        {"id": secret, "prompt": "Break.", "expected": "ok"},
    ]

    def script(request):
        if request.model == "reflector":
            return f'Lesson: Bill "{secret}" by invoice.'
        asked = request.messages[-1]["content"]
        return Failure(400) if "Break" in asked else "SELECT 1" if "Count" in asked else "ok"

    private = run(tasks, script, max_trials=1)
    later = run([{"prompt": "Charge 9 dollars to Ann.", "expected": "ok"}], "ok")
    [trial] = later.results()[0].trials
    assert (len(trial.lessons), len(trial.examples)) == (1, 3)
    assert len(holders(secret)) >= 3

    private.delete(lessons=True)
    assert holders(secret) == []
    assert "Charge 9 dollars to Ann." in str(later.events(later.results()[0].id))


@pytest.mark.parametrize("deleted", [0, 1])
def test_an_example_that_two_batches_gave_keeps_only_the_others_answer(
    run, client, name, secret, holders, deleted
):
    words = [f"{secret}a", f"{secret}b"]
    task = {"prompt": "Write f, which returns a word.", "check": ANY_WORD}
    batches = [run([task], f"def f(): return '{word}'") for word in words]
    batches.pop(deleted).delete(lessons=True)

    [example] = client.memory(name).lessons(examples=True)
    assert holders(words.pop(deleted)) == []
    assert example.text == f"def f(): return '{words[0]}'"
    assert [one.batch for one in client.memory(name).sources(example.id)] == [batches[0].id]
    similar = run([task | {"prompt": "Write f, which returns a name."}], "def f(): return 1")
    assert similar.results()[0].trials[0].examples == [example.id]


def test_a_deleted_lesson_leaves_the_prompts_that_quoted_it(run, client, name, secret, holders):
    lesson = client.memory(name).add(f"Bill {secret} by invoice.", "Charge 1 dollar.")
    batch = run([{"prompt": "Charge 2 dollars.", "expected": "ok"}], "ok")
    assert batch.results()[0].trials[0].lessons == [lesson.id]
    client.memory(name).delete(lesson.id)
    assert holders(secret) == []


@pytest.mark.parametrize("deleted", ["lesson", "batch of the first release"])
def test_a_deletion_that_is_killed_half_way_is_finished_by_asking_again(
    run, client, stack, name, secret, holders, monkeypatch, deleted
):
    memory = client.memory(name)
    if deleted == "lesson":
        lesson = memory.add(f"Bill {secret} by invoice.", "Charge 1 dollar.")
        delete = partial(memory.delete, lesson.id)
    else:
        private = run([{"prompt": f"Charge 1 dollar to {secret}.", "expected": "ok"}], "ok")
        LessonStore(stack.redis, name).deletions.drop_digests(private.id)  # It recorded none.
        delete = partial(private.delete, lessons=True)
    later = run([{"prompt": "Charge 2 dollars to Ann.", "expected": "ok"}], "ok")
    assert secret in str(stack.redis.hvals(batch_key(later.id, "texts")))

    with monkeypatch.context() as patch:
        patch.setattr("reflexq.batches.deletion.erase_quotations", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            delete()
    with suppress(InputError):  # The lesson itself has gone.
        delete()
    assert holders(secret) == []


def test_a_trial_under_way_stores_nothing_of_what_was_deleted_meanwhile(run, secret, holders):
    private = run([{"prompt": f"Charge 1 dollar to {secret}.", "expected": "ok"}], "ok")

    def delete_and_answer(request):
        assert secret in request.text
        private.delete(lessons=True)
        return "ok"

    later = run(
        [{"id": "t", "prompt": "Charge 2 dollars to Ann.", "expected": "ok"}], delete_and_answer
    )
    assert later.status().passed == 1
    assert holders(secret) == []


def test_what_had_already_left_the_memory_is_erased_too(run, secret, holders):
    private = run([{"prompt": f"Charge 1 dollar to {secret}.", "expected": "ok"}], "ok")
    later = run([{"prompt": "Charge 2 dollars to Ann.", "expected": "ok"}], "ok")
    assert later.results()[0].trials[0].examples
    private.recheck(check={"type": "match", "answer": "fine"})
    private.wait()
    private.delete(lessons=True)
    assert holders(secret) == []


@pytest.mark.parametrize("ending", ["goes on", "is cancelled", "is deleted"])
def test_a_step_writes_to_the_memory_only_while_it_could_commit(stack, client, name, ending):
    """The test is the frozen worker, which wakes to share what it has drawn."""
    redis, batch = stack.redis, f"{name}-batch"
    options = Options(namespace=name)
    task = Task(id="t", prompt="Charge 1 dollar.", check={"type": "match", "answer": "ok"})
    run = Run(
        trials=[Trial(answer="no", passed=False, feedback=""), Trial(answer="ok", passed=True)]
    )
    Ledger(redis).submit(
        batch, [("t", task.model_dump_json())], Manifest(1, "", False, {}), options
    )
    redis.hset(batch_key(batch, "run:0"), "holder", "token")
    redis.sadd(batch_key(batch, "active"), 0)
    address = Address(batch, 0, Step("reflector", 2))
    claim = Claim(Lease(redis, address, "token", 1000), None, None, options, task, run, "", 0, 0)

    if ending != "goes on":
        client.batch(batch).cancel()
    if ending == "is deleted":
        client.batch(batch).delete(lessons=True)
    Teaching(claim).checked(run, run)
    Teaching(claim).reflected(["Bill by invoice."])
    assert len(list(client.memory(name).lessons(examples=True))) == 2 * (ending == "goes on")
