"""Labels bank customers' messages with Banking77's 77 intents, on the local model by default.

    python benchmarks/banking77.py --data FOLDER [--split dev|test] [--part NAME] [--rows 300]

taught      1,000 training rows are taught, and other rows are answered with no check.
nothing     The same rows, with no memory.
peer        The same rows, by dspy's KNNFewShot with the same model, examples and embedder.
escalating  The same rows, by a small model that escalates to the larger one.
online      Labelled rows are run with an empty memory.

Tune on dev, which is drawn from the training file, and keep test for the end. The same command
resumes a run that was stopped. With --report, nothing is run, and what is stored is scored.
"""

import csv
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from comparing import print_target, print_within_3_points
from public_data import Row, parser_with_data

from reflexq import Client, InputError, Result
from reflexq.compare.stats import wilson
from reflexq.memory.index.embedder import Embedder
from reflexq.workers.settings.environment import load_settings

TAUGHT = 1000
SYSTEM = (
    "Give the intent of a bank customer's message. Reply with one of these labels, and nothing "
    "else: {}"
)
# A small model can ramble, and on a CPU a queue of long prompts can outlast the usual deadline.
LIMITS: dict[str, Any] = {"actor": {"max_tokens": 24}, "call_timeout": 3600}


class Data(NamedTuple):
    labels: list[str]
    taught: list[Row]
    scored: list[Row]

    @property
    def system(self) -> str:
        return SYSTEM.format(", ".join(self.labels))

    def labelled(self, rows: Sequence[Row]) -> list[Row]:
        return [
            {"system": self.system, "prompt": row["text"], "expected": row["category"]}
            for row in rows
        ]

    def rows_of(self, results: list[Result]) -> list[Row]:
        return [self.scored[int(one.id) - 1] for one in results]

    def unlabelled(self) -> list[Row]:
        """The label only scores the answer, and steers and teaches nothing."""
        return [
            {
                "system": self.system,
                "prompt": row["text"],
                "check": {"type": "none"},
                "hidden_check": {"type": "match", "answer": row["category"]},
            }
            for row in self.scored
        ]


def load(folder: Path, split: str, rows: int) -> Data:
    def shuffled(name: str) -> list[Row]:
        with (folder / "banking77" / name).open(encoding="utf-8", newline="") as file:
            found = list(csv.DictReader(file))
        Random(0).shuffle(found)
        return found

    training = shuffled("train.csv")
    scored = shuffled("test.csv") if split == "test" else training[TAUGHT:]
    return Data(sorted({row["category"] for row in training}), training[:TAUGHT], scored[:rows])


class Runs:
    def __init__(self, client: Client, data: Data, given: Namespace) -> None:
        self._client, self._data, self._given = client, data, given

    def results(self, part: str, tasks: list[Row], **options: Any) -> list[Result]:
        """In the order of their ending. Rows are shuffled, so a run cut short is a fair sample."""
        given = self._given
        name = f"{given.name}-{part}-{given.split}-{given.rows}"
        options = {"model": given.model, "base_url": given.base_url, **LIMITS, **options}
        if not given.report:
            if part in ("taught", "escalating"):
                self._client.memory(name).teach(self._data.labelled(self._data.taught))
            self._client.submit(tasks, batch_id=name, namespace=name, **options).wait()
        with suppress(InputError):
            batch = self._client.batch(name)
            if batch.status().state == "finished":
                return list(batch.as_completed())
            results = batch.results()
            return [one for one in results if one.status in ("passed", "failed", "answered")]
        return []


def rate(name: str, right: Sequence[object]) -> float:
    passed, total = sum(map(bool, right)), len(right)
    low, high = wilson(passed, total)
    print(f"{name}: {passed} of {total}, {passed / total:.1%} ({low:.0%} to {high:.0%})")
    return passed / total


def print_taught(results: list[Result]) -> float:
    ours = rate("The default", [one.hidden_passed for one in results])
    by_confidence = sorted(results, key=lambda one: one.confidence or 0)
    errors = [not one.hidden_passed for one in by_confidence]
    caught = sum(errors[: len(errors) // 5])
    claimed = sum(one.confidence or 0 for one in results) / len(results)
    replaced = sum(one.trials[0].said is not None for one in results)
    tokens = sum(one.usage.tokens for one in results) / len(results)
    print(f"Mean confidence: {claimed:.1%}. Replies that were no label: {replaced}.")
    print(f"Tokens for a row: {tokens:.0f}.")
    print_target("80% on 300 rows", ours >= 0.8 and len(results) >= 300, f"{ours:.1%}")
    is_half = 2 * caught >= sum(errors)
    print_target(
        "The least confident fifth has half the errors", is_half, f"{caught} of {sum(errors)}"
    )
    return ours


def print_without_a_chat_model(data: Data, embedder: Embedder, rows: list[Row]) -> None:
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.preprocessing import normalize

    known, new = (
        normalize(embedder.embed([r["text"] for r in part])) for part in (data.taught, rows)
    )
    for name, model in {
        "The nearest row's label": KNeighborsClassifier(1),
        "Logistic regression on the vectors": LogisticRegression(C=30, max_iter=1000),
    }.items():
        guesses = model.fit(known, [row["category"] for row in data.taught]).predict(new)
        rate(name, [guess == row["category"] for guess, row in zip(guesses, rows, strict=True)])


def print_online(results: list[Result]) -> None:
    last = rate("Online, the last 100 at first try", [r.trials[0].passed for r in results[-100:]])
    calls = sum(one.usage.calls for one in results) / len(results)
    print_target("Half of the last 100 of 300", last >= 0.5 and len(results) >= 300, f"{last:.0%}")
    held_out = sum(bool(one.trials[0].withheld) for one in results[-100:])
    print(f"{held_out} of the last 100 went without their examples.")
    print_target("At most 1.7 calls a row", calls <= 1.7, f"{calls:.2f}")


def print_escalating(results: list[Result], data: Data, alone: float | None) -> None:
    pairs = zip(results, data.rows_of(results), strict=True)
    rate("The small model alone", [one.trials[0].answer == row["category"] for one, row in pairs])
    both = rate("The small model, escalating", [one.hidden_passed for one in results])
    escalated = sum(one.trials[-1].escalated for one in results)
    print_target("At most a third of its calls", 3 * escalated <= len(results), f"{escalated}")
    if alone is not None:
        print_within_3_points("the larger", both - alone)


def parse_for_runs(parser: ArgumentParser, name: str, parts: list[str]) -> Namespace:
    """Adds the flags that `Runs` and the peer read, and parses the command line."""
    parser.add_argument("--part", action="append", choices=parts, help="Default: all.")
    parser.add_argument("--split", choices=["dev", "test"], default="dev")
    parser.add_argument("--model", default="local")
    parser.add_argument("--base-url")
    parser.add_argument("--name", default=name, help="Give another to start afresh.")
    parser.add_argument("--report", action="store_true")
    given = parser.parse_args()
    given.part = given.part or parts
    return given


def arguments() -> Namespace:
    parser = parser_with_data(__doc__)
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--small-model", default="local:HuggingFaceTB/SmolLM2-360M-Instruct")
    parts = ["taught", "nothing", "peer", "escalating", "online"]
    return parse_for_runs(parser, "banking77", parts)


def main() -> None:
    given, settings, ours = arguments(), load_settings(), None
    data, embedder = load(given.data, given.split, given.rows), Embedder(settings.embedder)
    with Client() as client:
        runs = Runs(client, data, given)
        if "taught" in given.part and (results := runs.results("taught", data.unlabelled())):
            ours = print_taught(results)
            print_without_a_chat_model(data, embedder, data.rows_of(results))
        unaided = "nothing" in given.part and runs.results(
            "nothing", data.unlabelled(), memory="own"
        )
        if unaided:
            rate("No memory", [one.hidden_passed for one in unaided])
        if "escalating" in given.part:
            models = {"model": given.small_model, "escalate_to": given.model}
            if results := runs.results("escalating", data.unlabelled(), **models):
                print_escalating(results, data, ours)
        if "online" in given.part and (
            results := runs.results("online", data.labelled(data.scored))
        ):
            print_online(results)
    if "peer" in given.part:
        from peers.dspy_knn import answers, labeller

        record = settings.home / f"{given.name}-dspy-{given.split}.jsonl"
        texts = [row["text"] for row in data.scored]
        known = answers(texts, lambda: labeller(data, embedder), 48, given, record)
        if right := [known[r["text"]] == r["category"] for r in data.scored if r["text"] in known]:
            peer = rate("dspy's KNNFewShot", right)
            if ours is not None:
                print_target("Level with dspy", ours >= peer, f"{ours - peer:+.1%}")


if __name__ == "__main__":
    main()
