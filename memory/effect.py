"""What showing something did to the pass rate, measured against trials that were held out.

Raw pass rates only show how hard the tasks were. The holdout is random, so the gap is causal. But
the holdout grows while trials fail, so it is compared only with a matched sample of the other
trials. That is drawn at the same rate, and so from the same hard and easy stretches of a batch.
"""

from math import lgamma, log, pi, sqrt
from statistics import NormalDist
from typing import Self

from reflexq.pipelines.records import Record

_ODDS_OF_HARM = 20
_HELP_Z = 2.0
_FEWEST_TRIALS = 5


class Effect(Record):
    """The gain in pass rate, from -1 to 1, with its 95% interval (Agresti and Caffo's)."""

    gain: float
    low: float
    high: float


class Experiment(Record):
    """Checked trials that were shown something, and the random holdout (`withheld`)."""

    shown: int = 0
    passed: int = 0
    matched: int = 0
    """Of those shown, the sample that is compared with the holdout."""
    matched_passed: int = 0
    withheld: int = 0
    withheld_passed: int = 0

    def consistent(self) -> Self:
        """Caps passes at trials: a recheck can credit a lesson whose counts were since reset."""
        pairs = {
            "passed": self.shown,
            "matched_passed": self.matched,
            "withheld_passed": self.withheld,
        }
        over = {name: most for name, most in pairs.items() if getattr(self, name) > most}
        return self.replacing(**over) if over else self

    @property
    def effect(self) -> Effect | None:
        """None until both sides have enough trials to say anything."""
        if min(self.matched, self.withheld) < _FEWEST_TRIALS:
            return None
        centre, error = self._estimate()
        return Effect(
            gain=self.matched_passed / self.matched - self.withheld_passed / self.withheld,
            low=max(-1, centre - 1.96 * error),
            high=min(1, centre + 1.96 * error),
        )

    @property
    def chance_of_harm(self) -> float:
        return NormalDist().cdf(-self._z())

    @property
    def harms(self) -> bool:
        """Whether two pass rates explain the trials 20 times as well as any single rate can.

        Evidence is looked at after every trial, which gives a fixed bar many tries at a false
        alarm. This ratio is an e-value: if there is no harm, the chance that it ever reaches 20
        is at most 1 in 20, however long the trials go on.
        """
        if self._z() >= 0:
            return False
        apart = _log_evidence(self.matched_passed, self.matched)
        apart += _log_evidence(self.withheld_passed, self.withheld)
        passes = self.matched_passed + self.withheld_passed
        together = _log_best_fit(passes, self.matched + self.withheld)
        return apart - together >= log(_ODDS_OF_HARM)

    @property
    def helps(self) -> bool:
        return self._z() > _HELP_Z

    def _z(self) -> float:
        if min(self.matched, self.withheld) < _FEWEST_TRIALS:
            return 0
        centre, error = self._estimate()
        return centre / error

    def _estimate(self) -> tuple[float, float]:
        """One pass and one failure are added to each side, which tames small counts."""
        sides = ((self.matched_passed, self.matched), (self.withheld_passed, self.withheld))
        rates = [((passes + 1) / (trials + 2), trials + 2) for passes, trials in sides]
        variance = sum(rate * (1 - rate) / trials for rate, trials in rates)
        return rates[0][0] - rates[1][0], sqrt(variance)


def wilson_bounds(passed: float, total: float, z: float = 1.96) -> tuple[float, float]:
    """Wilson's score interval, which holds up for few tasks and for rates near 0 and 1."""
    centre = (passed + z**2 / 2) / (total + z**2)
    reach = z * sqrt(passed * (total - passed) / total + z**2 / 4) / (total + z**2)
    return centre - reach if passed else 0.0, centre + reach if passed < total else 1.0


def _log_evidence(passes: int, trials: int) -> float:
    """The likelihood of the outcomes, averaged over all pass rates with Jeffreys's prior."""
    return lgamma(passes + 0.5) + lgamma(trials - passes + 0.5) - lgamma(trials + 1) - log(pi)


def _log_best_fit(passes: int, trials: int) -> float:
    return sum(count * log(count / trials) for count in (passes, trials - passes) if count)
