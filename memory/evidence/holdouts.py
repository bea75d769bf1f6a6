"""Chooses how much of what was recalled a trial is shown."""

from math import prod

from pydantic import Field

from reflexq.memory.evidence.choices import Chooser, Side, cautious_share
from reflexq.memory.lesson import Lesson, Neighbour
from reflexq.pipelines.records import Aid, Draw, Example, LeftOut, Reason, Record, Trial

# Until a lesson has been in this many trials, it is judged by how new lessons have done so far.
_NEW_FOR = 4


class Recall(Record):
    """What one trial is shown of the shared memory, and what is held out."""

    shown: tuple[Lesson, ...] = ()
    withheld: tuple[str, ...] = ()
    """Ids of what is held out."""
    why: dict[str, Reason] = {}
    """Why each of those had been recalled."""
    all_withheld: bool = False
    measured: tuple[str, ...] = ()
    """Ids of the lessons that this trial helps to measure, whether shown or held out."""
    measures_recall: bool = False
    draws: dict[Aid, Draw] = {}
    left_out: dict[LeftOut, int] = {}
    """How many examples of similar tasks are not shown, for each reason."""
    self_taught: bool = False
    """Some of it was found only because this task, or its twin, taught it."""
    neighbours: tuple[Neighbour, ...] = Field((), exclude=True, repr=False)
    """The examples of similar tasks, nearest first, whether or not they are shown."""

    @property
    def lessons(self) -> list[str]:
        return [lesson.shown_text for lesson in self.shown if lesson.kind != "example"]

    @property
    def examples(self) -> list[Example]:
        worked = [lesson for lesson in self.shown if lesson.kind == "example"]
        return [Example(task=example.question or "", answer=example.text) for example in worked]

    def without_texts(self) -> "Recall":
        bare = (Lesson(id=lesson.id, text="", why=lesson.why) for lesson in self.shown)
        return self.replacing(shown=tuple(bare))

    def noted_on(self, trial: Trial) -> Trial:
        return trial.replacing(
            lessons=[lesson.id for lesson in self.shown if lesson.kind != "example"],
            examples=[lesson.id for lesson in self.shown if lesson.kind == "example"],
            withheld=list(self.withheld),
            why={lesson.id: lesson.why for lesson in self.shown if lesson.why} | self.why,
            all_withheld=self.all_withheld,
            measured=list(self.measured),
            measures_recall=self.measures_recall,
            draws=self.draws,
            examples_left_out=self.left_out,
            self_taught=self.self_taught,
        )


def hold_out(
    recall: Recall, chooser: Chooser, *, is_retry: bool = False, keeps_examples: bool = False
) -> Recall:
    """One draw decides the examples, one the new lessons, and one each of the other lessons.

    A retry gets the examples and the new lessons unless they do harm. Pinned ones are always shown.
    """
    shares, draws, by_id = list[float](), dict[Aid, Draw](), dict[str, Draw]()
    on_examples_alone = not is_retry and _relies_on_examples(recall, chooser, keeps_examples)
    distrusted = on_examples_alone or chooser.tallies["lessons"].is_dropped
    for aid, members in _groups(recall, distrusted):
        if aid == "examples" and keeps_examples:
            continue
        if aid is None:
            shares.append(_own_share(members[0]) if chooser.explores else 0)
        elif aid == "lessons" and on_examples_alone:
            shares.append(1)
        else:
            is_harmful = chooser.tallies[aid].is_harmful
            shares.append(float(is_harmful) if is_retry else chooser.share_of(aid))
        draw = chooser.draw_at(shares[-1])
        by_id |= {member.id: draw for member in members}
        if aid and chooser.explores and not is_retry:
            draws[aid] = draw
    held_out = [one for one in recall.shown if not by_id.get(one.id, Draw()).used]
    # Recall as a whole is measured only where all of it, but for pins, could be held out.
    is_free = bool(by_id) and all(one.id in by_id or one.state == "pinned" for one in recall.shown)
    is_all = is_free and len(held_out) == len(by_id)
    lessons = (one.id for one in recall.shown if one.kind != "example" and one.id in by_id)
    return recall.replacing(
        shown=tuple(one for one in recall.shown if one not in held_out),
        withheld=tuple(one.id for one in held_out),
        why={one.id: one.why for one in held_out if one.why},
        all_withheld=is_all,
        measured=tuple(lesson for lesson in lessons if by_id[lesson].matched),
        measures_recall=is_free
        and chooser.is_matched(prod(shares) if is_all else 1 - prod(shares)),
        draws=draws,
    )


def _relies_on_examples(recall: Recall, chooser: Chooser, keeps_examples: bool) -> bool:
    """A trial that explores nothing cannot undo a wrong choice, so lessons must earn their place.

    A task's own lesson needs no such proof.
    """
    if chooser.explores or recall.self_taught or not chooser.tallies["lessons"].is_unproven:
        return False
    return bool(recall.examples) and (keeps_examples or not chooser.tallies["examples"].is_dropped)


def _groups(recall: Recall, distrusted: bool) -> list[tuple[Aid | None, list[Lesson]]]:
    """What is shown or held out together, with the aid whose tally decides that."""
    unpinned = [one for one in recall.shown if one.state != "pinned"]
    lessons = [one for one in unpinned if one.kind != "example"]
    judged_alone = [one for one in lessons if _stands_alone(one, distrusted)]
    groups: list[tuple[Aid | None, list[Lesson]]] = [
        ("examples", [one for one in unpinned if one.kind == "example"]),
        ("lessons", [one for one in lessons if one not in judged_alone]),
        *((None, [one]) for one in judged_alone),
    ]
    return [group for group in groups if group[1]]


def _own_share(lesson: Lesson) -> float:
    """At most half, so that the evidence goes on growing until a harmful lesson is retired."""
    counts = lesson.evidence
    used, unused = Side(counts.shown, counts.passed), Side(counts.withheld, counts.withheld_passed)
    return cautious_share(used, unused)


def _stands_alone(lesson: Lesson, distrusted: bool) -> bool:
    """One bad lesson must not count against all, nor a proven one fall with the rest."""
    evidence = lesson.evidence
    return evidence.helps if distrusted else evidence.shown + evidence.withheld >= _NEW_FOR
