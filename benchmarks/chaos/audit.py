"""Holds a finished round to the promises. Each check yields what is broken."""

from collections import Counter
from collections.abc import Collection, Iterator
from math import inf

from chaos.campaign import Fault
from chaos.endpoint import Purchase
from chaos.facts import Facts
from chaos.workload import PRIMER, SERIAL, lesson_in
from reflexq import Result

# A reply is still in flight on its way from the endpoint, through its worker, to Redis.
_TRANSIT_SECONDS = 3
# The witness is away for a moment after each restart of Redis.
_MOST_UNSEEN = 0.05


def audit(facts: Facts) -> list[str]:
    checks = (_tasks, _replies, _recall, _memory, _corrections, _deletions)
    return [*(line for check in checks for line in check(facts)), *facts.crashes]


def missed_deadlines(faults: list[Fault], kill_deadline: float, deadline: float) -> Iterator[str]:
    """Judged at the campaign's end, since a slow round leaves sound data for the next."""
    kills = [round(fault.flowed, 1) for fault in faults if fault.kind == "kill-worker"]
    yield from _none(
        f"Killed workers after which work took over {kill_deadline:g} s to flow",
        [seconds for seconds in kills if seconds > kill_deadline],
    )
    slow = [fault.kind for fault in faults if fault.recovery > deadline]
    yield from _none(f"Faults after which recovery took over {deadline:g} s", slow)


def figures(facts: Facts) -> dict[str, int]:
    """What the round put to the test."""
    trials = [trial for result in facts.results for trial in result.trials]
    bought = [one for one in facts.purchases if one.job in facts.jobs]
    return {
        "tasks": len(facts.results),
        "trials": len(trials),
        "escalated trials": sum(trial.escalated for trial in trials),
        "calls": len(bought),
        "calls in waves": sum(one.worker is None for one in bought),
        "calls that a fault caught in flight": len(_wasted(facts)),
        "new lessons and examples": len(facts.memory) - len(facts.earlier_memory),
        "corrections": len(facts.corrections),
        "corrections undone": sum(one.is_undone for one in facts.corrections.values()),
        "batches deleted": len(facts.deletions),
        "other batches' prompts that had quoted them": sum(bool(one.secrets) for one in bought),
    }


def _tasks(facts: Facts) -> Iterator[str]:
    """The strong model is always right, so every task that has a check passes."""
    good = Counter(int(one.id) for one in facts.results if one.status in ("passed", "answered"))
    counts = {job: (good[job], facts.endings[job]) for job in facts.jobs}
    yield from _none("Tasks lost", [job for job, both in counts.items() if min(both) < 1])
    yield from _none("Tasks doubled", [job for job, both in counts.items() if max(both) > 1])


def _replies(facts: Facts) -> Iterator[str]:
    """A reply that is in no result was bought again, whatever calls the batch chose to make."""
    wasted = _wasted(facts)
    yield from _none(
        "Recorded replies bought again", [one for one in wasted if one.serial in facts.recorded]
    )
    yield from _none(
        "Replies bought again that no fault excuses",
        [one for one in wasted if not any(_excuses(fault, one, facts) for fault in facts.faults)],
    )
    owners = {one.serial: one.job for one in facts.purchases}
    used = Counter((serial, int(one.id)) for one in facts.results for serial in _serials(one))
    yield from _none(
        "Replies in the wrong result, or in one twice",
        [serial for (serial, job), times in used.items() if times > 1 or owners.get(serial) != job],
    )
    unseen = [serial for serial, _ in used if serial not in facts.recorded]
    if len(unseen) > _MOST_UNSEEN * len(used):
        yield from _none("Replies that the witness did not see recorded", unseen)


def _wasted(facts: Facts) -> list[Purchase]:
    used = {serial for result in facts.results for serial in _serials(result)}
    return [one for one in facts.purchases if one.job in facts.jobs and one.serial not in used]


def _excuses(fault: Fault, purchase: Purchase, facts: Facts) -> bool:
    """Whether it struck the call's worker while the call was under way, or about to be sent."""
    return (
        purchase.worker in fault.losers
        and facts.begun.get(purchase.job, 0) <= fault.landed
        and purchase.answered + _TRANSIT_SECONDS >= fault.began
    )


def _recall(facts: Facts) -> Iterator[str]:
    """The primer left an example for every task. Each trial is shown some, or has them held out."""
    sent = {one.serial: one.examples for one in facts.purchases}
    yield from _none(
        "Trials without recall",
        [
            result.id
            for result in facts.results
            for trial in result.trials
            if not (trial.examples or trial.withheld or int(result.id) in PRIMER)
            or any(sent.get(serial, inf) < len(trial.examples) for serial in _in(trial.answer))
        ],
    )


def _memory(facts: Facts) -> Iterator[str]:
    wanted = facts.earlier_memory.union(*(_taught_by(one, facts) for one in facts.results))
    kept = Counter(one.text for one in facts.memory for _ in range(one.sources))
    yield from _none("Lessons or examples lost", wanted - kept.keys())
    yield from _none("Lessons or examples doubled", [text for text in kept if kept[text] > 1])
    yield from _none("Lessons or examples that no result gives", kept.keys() - wanted)
    hidden = [one.text for one in facts.memory if not one.is_findable]
    yield from _none("Lessons or examples that Chroma cannot find", hidden)


def _taught_by(result: Result, facts: Facts) -> set[str]:
    """A correction takes the place of all that its task taught."""
    correction = facts.corrections.get(int(result.id))
    if correction and not correction.is_undone:
        return {correction.answer}
    lessons = (lesson_in(serial) for one in result.trials for serial in _in(one.reflection))
    return {*lessons, *filter(None, [facts.jobs[int(result.id)].reference])}


def _corrections(facts: Facts) -> Iterator[str]:
    made = facts.corrections.items()
    standing = {(job, one.answer) for job, one in made if not one.is_undone}
    shown = {(int(one.id), one.answer) for one in facts.results if one.reviewed}
    edits = Counter({job: 1 + one.is_undone for job, one in made})
    yield from _none("Corrections or undos lost", (standing ^ shown) or (edits - facts.edits))
    yield from _none("Corrections or undos doubled", facts.edits - edits)


def _deletions(facts: Facts) -> Iterator[str]:
    """A task that had begun before a deletion may have had its prompt on the way."""
    late = [
        one
        for one in facts.purchases
        if any(facts.begun.get(one.job, 0) > facts.deletions.get(text, 0) for text in one.secrets)
    ]
    yield from _none("Prompts that quote deleted text", late)
    yield from _none("Files that hold deleted text", facts.files_with_secrets)


def _serials(result: Result) -> list[int]:
    return [serial for one in result.trials for serial in _in(f"{one.answer} {one.reflection}")]


def _in(text: str | None) -> list[int]:
    return [int(serial) for serial in SERIAL.findall(text or "")]


def _none(what: str, found: Collection[object]) -> Iterator[str]:
    if found:
        yield f"{what}: {len(found)}, such as {list(found)[:3]}."
