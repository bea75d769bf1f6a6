"""Denies some trials what was recalled for them, at random, so that its effect can be measured."""

from collections.abc import Sequence
from random import Random

from reflexq.memory.effect import Experiment
from reflexq.memory.lesson import Lesson
from reflexq.pipelines.records import Example, Record, Trial

_LEAST_SHARE = 0.01
_MOST_FOR_A_LESSON = 0.5
_MOST_FOR_THE_WHOLE = 0.2
_BACKED_OFF_SHARE = 0.9
_BACK_OFF_AT = 0.975


class Recall(Record):
    """What one trial is shown of the shared memory, and what it is denied."""

    shown: tuple[Lesson, ...] = ()
    withheld: tuple[str, ...] = ()
    """Ids."""
    all_withheld: bool = False
    error: str | None = None

    @property
    def lessons(self) -> list[str]:
        return [lesson.shown_text for lesson in self.shown if lesson.kind != "example"]

    @property
    def examples(self) -> list[Example]:
        worked = [lesson for lesson in self.shown if lesson.kind == "example"]
        return [Example(task=example.question or "", answer=example.text) for example in worked]

    def noted_on(self, trial: Trial) -> Trial:
        return trial.replacing(
            lessons=[lesson.id for lesson in self.shown if lesson.kind != "example"],
            examples=[lesson.id for lesson in self.shown if lesson.kind == "example"],
            withheld=list(self.withheld),
            all_withheld=self.all_withheld,
            recall_error=self.error,
        )


def is_backed_off(whole: Experiment) -> bool:
    return whole.chance_of_harm > _BACK_OFF_AT


def withhold(found: Sequence[Lesson], whole: Experiment, random: Random) -> Recall:
    """`whole` is how the batch's first trials have gone with and without recall."""
    whole_share = _BACKED_OFF_SHARE if is_backed_off(whole) else _share(whole, _MOST_FOR_THE_WHOLE)
    denies_all = random.random() < whole_share
    shown, withheld = [], []
    for lesson in found:
        # A trial that is denied everything counts towards each lesson's share as well.
        extra = _share(lesson.evidence, _MOST_FOR_A_LESSON) - whole_share
        if lesson.state != "pinned" and (denies_all or random.random() < extra):
            withheld.append(lesson.id)
        else:
            shown.append(lesson)
    return Recall(
        shown=tuple(shown), withheld=tuple(withheld), all_withheld=denies_all and bool(withheld)
    )


def _share(experiment: Experiment, most: float) -> float:
    """Withholding costs little while trials fail anyway, and is wasted once harm is ruled out."""
    failure_rate = (experiment.shown - experiment.passed) / (experiment.shown + 1)
    return max(_LEAST_SHARE, most * failure_rate * min(1, 2 * experiment.chance_of_harm))
