"""Tests whether lessons add to examples, on Banking77's training rows and the local model.

    python benchmarks/lessons.py --data FOLDER [--part NAME] [--scored 60]

The failures come from `banking77.py --part online`, which is run first. Each arm has that run's
300 rows as examples and its own lessons about the failures, and answers further rows.

contrast  One lesson from each wrong label and its reference.
grouped   One lesson from all the failures that have the same reference.
larger    The grouped lessons, written by a larger model.
tried     The contrast lessons, less those that spoilt a solved row in the other half of the rows.

The same command resumes a run that was stopped.
"""

from argparse import Namespace
from collections import defaultdict
from typing import Any, NamedTuple

from banking77 import LIMITS, Data, Runs, load, parse_for_runs, rate
from public_data import Row, parser_with_data

from reflexq import Batch, Client, Result
from reflexq.compare.stats import mcnemar

LEARNT_ON = 300
# The arms take a few rows at a time, so that the model's server still has their examples cached.
AT_A_TIME = 10
INSTRUCTION = (
    "Some messages were given the wrong label. Write one short rule that would tell such messages "
    "apart. Say what they have in common, and name the right label. /no_think"
)
SHOTS = {
    "My parcel says delivered, but it is not here. (not late_delivery)\nRight: missing_parcel": (
        "If a parcel is marked as delivered but has not come, the label is missing_parcel."
    ),
    "Can I get these in a 42 instead? (not refund)\nI would like the blue one in its place. "
    "(not new_order)\nRight: exchange": (
        "If the customer wants another size or colour of the same item, the label is exchange."
    ),
}

Lessons = list[tuple[str, str]]
"""Each lesson's text, with a task that it came from."""


class Failure(NamedTuple):
    text: str
    wrong: str
    right: str


class Experiment:
    def __init__(self, client: Client, data: Data, given: Namespace) -> None:
        self._client, self._data, self._given = client, data, given
        self._name = f"{given.name}-lessons-{given.split}"
        self._learnt, self._tasks = data.scored[:LEARNT_ON], data.unlabelled()[LEARNT_ON:]

    def failures(self) -> list[Failure]:
        runs = Runs(self._client, self._data, Namespace(**vars(self._given), rows=LEARNT_ON))
        results = runs.results("online", self._data.labelled(self._learnt))
        answers = {int(one.id) - 1: one.trials[0].answer for one in results}
        found = (Failure(r["text"], answers[n], r["category"]) for n, r in enumerate(self._learnt))
        return [one for one in found if one.wrong != one.right and one.wrong in self._data.labels]

    def write(self, arm: str, groups: list[list[Failure]], model: str) -> Lessons:
        tasks = [{"messages": _asking_about(group), "check": {"type": "none"}} for group in groups]
        options = {"model": model, "memory": "own", "actor": {"max_tokens": 60}, "concurrency": 32}
        batch = self._submit(f"{arm}-writing", tasks, **options)
        batch.wait()
        rules = (one.answer.strip().partition("\n")[0] for one in batch.results())
        return [
            (rule, one.text) for rule, group in zip(rules, groups, strict=True) for one in group
        ]

    def answer(self, arms: dict[str, Lessons], rows: range) -> dict[str, list[Result]]:
        for arm, lessons in arms.items():
            memory = self._client.memory(f"{self._name}-{arm}")
            memory.teach(self._data.labelled(self._learnt))
            for text, task in lessons:
                memory.add(text, task)
        results = defaultdict(list)
        for start in rows[::AT_A_TIME]:
            tasks = self._tasks[start : min(start + AT_A_TIME, rows.stop)]
            batches = {arm: self._submit_frozen(arm, start, tasks) for arm in arms}
            for arm, batch in batches.items():
                batch.wait()
                results[arm] += batch.results()
        return results

    def tried(self, lessons: Lessons, alone: list[Result], advised: list[Result]) -> list[Result]:
        """Each half of the rows is the trial for the lessons that the other half is shown."""
        memory, results = self._client.memory(f"{self._name}-contrast"), []
        halves = range(len(alone) // 2), range(len(alone) // 2, len(alone))
        for rows, others in (halves, halves[::-1]):
            spoilt = [n for n in others if alone[n].hidden_passed and not advised[n].hidden_passed]
            harmful = {memory.get(id).text for n in spoilt for id in advised[n].trials[0].lessons}
            arm = f"tried-{rows.start}-{rows.stop}"
            kept = [(text, task) for text, task in lessons if text not in harmful]
            results += self.answer({arm: kept}, rows)[arm]
        return results

    def _submit_frozen(self, arm: str, start: int, tasks: list[Row]) -> Batch:
        memory = {"namespace": f"{self._name}-{arm}", "freeze_memory": True, "withhold": False}
        return self._submit(f"{arm}-{start}-{len(tasks)}", tasks, **memory)

    def _submit(self, name: str, tasks: list[Row], **options: Any) -> Batch:
        options = {"model": self._given.model, "base_url": self._given.base_url} | LIMITS | options
        return self._client.submit(tasks, batch_id=f"{self._name}-{name}", **options)


def _asking_about(group: list[Failure]) -> list[Row]:
    lines = [*(f"{one.text} (not {one.wrong})" for one in group), f"Right: {group[0].right}"]
    turns = [("system", INSTRUCTION)]
    for failures, rule in SHOTS.items():
        turns += [("user", failures), ("assistant", rule)]
    turns.append(("user", "\n".join(lines)))
    return [{"role": role, "content": content} for role, content in turns]


def print_against(arm: str, results: list[Result], alone: list[Result]) -> None:
    rate(arm, [one.hidden_passed for one in results])
    pairs = [(a.hidden_passed, b.hidden_passed) for a, b in zip(results, alone, strict=True)]
    won, lost = pairs.count((True, False)), pairs.count((False, True))
    shown = sum(bool(one.trials[0].lessons) for one in results)
    tokens = sum(a.usage.tokens - b.usage.tokens for a, b in zip(results, alone, strict=True))
    print(f"  Won {won}, lost {lost}, p = {mcnemar(won, lost):.3f}.", end=" ")
    print(f"{shown} rows were shown a lesson, at {tokens / len(results):.0f} more tokens a row.")


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--scored", type=int, default=60)
    parser.add_argument("--larger-model", default="local:HuggingFaceTB/SmolLM3-3B")
    given = parse_for_runs(parser, "banking77", ["contrast", "grouped", "larger", "tried"])
    with Client() as client:
        data = load(given.data, given.split, LEARNT_ON + given.scored)
        experiment, by_reference = Experiment(client, data, given), defaultdict(list)
        for failure in (failures := experiment.failures()):
            by_reference[failure.right].append(failure)
        groups = [group for group in by_reference.values() if len(group) > 1]
        print(f"{len(failures)} failures, of which {sum(map(len, groups))} in {len(groups)} groups")
        ways = {
            "contrast": ([[failure] for failure in failures], given.model),
            "grouped": (groups, given.model),
            "larger": (groups, given.larger_model),
        }
        wanted = {"contrast" if part == "tried" else part for part in given.part}
        arms = {arm: experiment.write(arm, *way) for arm, way in ways.items() if arm in wanted}
        results = experiment.answer({"examples": [], **arms}, range(given.scored))
        alone = results.pop("examples")
        if "tried" in given.part:
            results["tried"] = experiment.tried(arms["contrast"], alone, results["contrast"])
    rate("Examples alone", [one.hidden_passed for one in alone])
    for arm, its in results.items():
        print_against(arm, its, alone)


if __name__ == "__main__":
    main()
