"""Chooses whether a trial gets an aid, by Thompson sampling on passes and tokens.

Each aid is used by default, and is held out with the chance that trials do better without it. The
trials that are held out are also the control group that measures its effect.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import asin, sqrt
from random import Random
from statistics import NormalDist
from typing import ClassVar, NamedTuple, Self

from reflexq.memory.effect import Experiment
from reflexq.pipelines.records import Aid, Draw

# Until an aid has had this many trials it is never held out, so a small batch runs as designed.
_FIRST_TRIALS = 8
# Until this many matched trials are in, an aid is held out of half the trials at most.
_SETTLED_AT = 12
# So many repeated answers, if they are most of the retries, end that caution at once.
_TELLING_REPEATS = 3
_LEAST_SHARE, _MOST_SHARE = 0.01, 0.98
# While every trial with an aid passes, it is not held out before it has had this many.
_FLAWLESS_TRIALS = 50
# Earlier batches count as at most this many trials a side, so that new work can overturn them.
_MOST_REMEMBERED = 100
# Counts of trials, each with the counts that are about those trials.
_SIDES = {
    "shown": ("passed", "repeated"),
    "without": ("without_passed",),
    "matched": ("matched_passed", "matched_tokens"),
    "withheld": ("withheld_passed", "withheld_tokens"),
}


class Side(NamedTuple):
    trials: int
    passes: int


class Tally(Experiment):
    """An aid's trials. All of them steer the choice, and the matched sample gives the `effect`."""

    dearest_margin: ClassVar[float] = 0.03
    """An aid that takes nearly all of a trial's tokens must raise its pass rate by this much."""

    without: int = 0
    """Every trial that went without it, of which `withheld` is the matched sample."""
    without_passed: int = 0
    repeated: int = 0
    """The retries with it that gave an earlier answer again."""
    matched_tokens: int = 0
    withheld_tokens: int = 0

    @property
    def is_settled(self) -> bool:
        is_repeating = self.repeated >= _TELLING_REPEATS and 2 * self.repeated > self.shown
        return is_repeating or self.matched + self.withheld >= _SETTLED_AT

    @property
    def is_dropped(self) -> bool:
        """Whether the best known choice is to go without it."""
        return self.is_settled and chance_better_without(*self._sides, self.margin) > 0.5

    @property
    def is_unproven(self) -> bool:
        """Whether it has been measured, and was not found very likely to pay."""
        return self.is_settled and chance_better_without(*self._sides, self.margin) > 0.1

    @property
    def is_harmful(self) -> bool:
        """Whether trials very likely pass more often without it, whatever it costs."""
        return self.is_settled and chance_better_without(*self._sides) > 0.9

    @property
    def is_useful(self) -> bool:
        """Whether it is all but sure to pay."""
        return (
            self.shown >= _FIRST_TRIALS and chance_better_without(*self._sides, self.margin) < 0.01
        )

    @property
    def margin(self) -> float:
        """The gain in pass rate that would just pay for its tokens."""
        if not (self.matched_tokens and self.matched and self.withheld):
            return 0
        without, with_it = self.withheld_tokens / self.withheld, self.matched_tokens / self.matched
        return self.dearest_margin * max(0, 1 - without / with_it)

    @property
    def holdout_share(self) -> float:
        if not self.is_settled:
            return cautious_share(*self._sides, self.margin)
        return min(max(chance_better_without(*self._sides, self.margin), _LEAST_SHARE), _MOST_SHARE)

    def faded(self) -> Self:
        """The same rates, in no more trials than earlier batches may count for."""
        counts = dict(self)
        for trials, others in _SIDES.items():
            scale = min(1, _MOST_REMEMBERED / max(counts[trials], 1))
            counts |= {name: round(counts[name] * scale) for name in (trials, *others)}
        return self.replacing(**counts)

    @property
    def _sides(self) -> tuple[Side, Side]:
        """A recheck can add passes to counts that have faded since, so those are capped."""
        sides = ((self.shown, self.passed), (self.without, self.without_passed))
        used, unused = (Side(trials, min(passes, trials)) for trials, passes in sides)
        return used, unused


class RetryTally(Tally):
    """Only some tasks are retried, so a point of their pass rate is worth less to the batch."""

    dearest_margin = 0.1


Tallies = dict[Aid, Tally]

_KINDS: dict[Aid, type[Tally]] = {
    "examples": Tally,
    "lessons": Tally,
    "history": RetryTally,
    "reflection": RetryTally,
}


def tally_field(aid: Aid, count: str) -> str:
    return f"aid:{aid}:{count}"


TALLY_FIELDS = [tally_field(aid, count) for aid in _KINDS for count in Tally.model_fields]


def read_tallies(fields: Mapping[str, str | None]) -> Tallies:
    """From a hash in Redis: a batch's, or a namespace's for one model."""
    return {
        aid: kind(
            **{name: int(fields.get(tally_field(aid, name)) or 0) for name in Tally.model_fields}
        )
        for aid, kind in _KINDS.items()
    }


def tally_fields(tallies: Tallies) -> Iterator[tuple[str, int]]:
    return ((tally_field(aid, name), n) for aid, tally in tallies.items() for name, n in tally)


def chance_better_without(used: Side, unused: Side, margin: float = 0) -> float:
    """The posterior chance. On the arcsine scale a rate is near normal, even close to 0 or 1."""
    with_it, without = (
        asin(sqrt(min(1, (side.passes + 0.5) / (side.trials + 1) + bonus)))
        for side, bonus in ((used, 0), (unused, margin))
    )
    error = sqrt(1 / (used.trials + 1) + 1 / (unused.trials + 1)) / 2
    return NormalDist().cdf((without - with_it) / error)


def cautious_share(used: Side, unused: Side, margin: float = 0) -> float:
    """The share to hold out of something that is still on trial."""
    if used.trials < _FIRST_TRIALS and not unused.trials:
        return 0
    # A holdout is cheap only where trials fail even with the aid, or pass even without it.
    affordable = max(1 - used.passes / max(used.trials, 1), unused.passes / (unused.trials + 2))
    least = _LEAST_SHARE if used.trials >= _FLAWLESS_TRIALS else 0
    return max(least, min(chance_better_without(used, unused, margin), affordable, 0.5))


@dataclass(frozen=True)
class Chooser:
    """Makes one trial's choices. Unless it `explores`, it always takes the best known."""

    tallies: Tallies
    random: Random
    explores: bool = True

    def draw(self, aid: Aid) -> Draw:
        return self.draw_at(self.share_of(aid))

    def share_of(self, aid: Aid) -> float:
        tally = self.tallies[aid]
        return tally.holdout_share if self.explores else float(tally.is_dropped)

    def draw_at(self, share: float) -> Draw:
        used = self.random.random() >= share
        return Draw(used=used, matched=self.is_matched(1 - share if used else share))

    def is_matched(self, chance: float) -> bool:
        """Thins the likelier side of a choice, so that both are sampled alike at every moment."""
        return self.random.random() * chance < min(chance, 1 - chance)
