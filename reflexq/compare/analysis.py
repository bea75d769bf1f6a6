"""Turns outcomes into rates, paired tests and a conclusion."""

from collections.abc import Iterator, Mapping, Sequence

from reflexq.compare.arms import MEMORY_ARMS, Design, Measure
from reflexq.compare.report import ArmReport, Conclusion, PairedTest, Rate
from reflexq.compare.resampling import tokens_of
from reflexq.compare.scoring import Outcomes
from reflexq.compare.stats import ALPHA, Pairs, holm, mcnemar, newcombe, wilson

Arms = Mapping[str, ArmReport]


def summarise(outcomes: Outcomes, learning_tokens: int) -> ArmReport:
    final, tokens = _rate([one.final for one in outcomes.values()]), tokens_of(outcomes)
    return ArmReport(
        first_try=_rate([one.first_try for one in outcomes.values()]),
        final=final,
        errors=sum(None in (one.first_try, one.final) for one in outcomes.values()),
        scoring_tokens=tokens,
        learning_tokens=learning_tokens,
        tokens_per_solved=(tokens + learning_tokens) / final.solved if final.solved else None,
        outcomes=outcomes,
    )


def paired_test(arms: Arms, arm: str, other: str, measure: Measure) -> PairedTest:
    verdicts = _verdicts(arms[arm], arms[other], measure)
    pairs = Pairs.of((bool(ours), bool(theirs)) for ours, theirs in verdicts)
    low, high = newcombe(pairs)
    return PairedTest(
        arm=arm,
        other=other,
        measure=measure,
        wins=pairs.wins,
        losses=pairs.losses,
        difference=pairs.difference,
        low=low,
        high=high,
        p=mcnemar(pairs.wins, pairs.losses),
    )


def secondary_tests(design: Design, arms: Arms, score_trials: int) -> list[PairedTest]:
    tests = [
        paired_test(arms, design.subject, other, measure)
        for other, measure in _distinct_tests(design, score_trials)
        if (other, measure) != (design.baseline, design.measure)
    ]
    adjusted = holm([test.p for test in tests])
    return [test.replacing(p_holm=p) for test, p in zip(tests, adjusted, strict=True)]


def conclude(primary: PairedTest, arms: Arms) -> Conclusion:
    """A finding must hold whether tasks in error count as unsolved or are left out."""
    verdicts = _verdicts(arms[primary.arm], arms[primary.other], primary.measure)
    known = Pairs.of(
        (ours, theirs) for ours, theirs in verdicts if ours is not None and theirs is not None
    )
    found = _direction(primary.wins, primary.losses)
    return found if any(known) and found == _direction(known.wins, known.losses) else "unclear"


def _direction(wins: int, losses: int) -> Conclusion:
    if mcnemar(wins, losses) >= ALPHA:
        return "not_shown"
    return "better" if wins > losses else "worse"


def _distinct_tests(design: Design, score_trials: int) -> Iterator[tuple[str, Measure]]:
    """The distinct tests: arms without memory share a first trial, and a lone trial is final."""
    others = [arm for arm in design.arms if arm != design.subject]
    if design.learns:
        unaided = [arm for arm in others if arm not in MEMORY_ARMS]
        shared = design.baseline if design.baseline in unaided else next(iter(unaided), None)
        yield from ((arm, "first_try") for arm in others if arm in MEMORY_ARMS or arm == shared)
    yield from ((arm, "final") for arm in others if score_trials > 1 or arm == "resample")


def _rate(verdicts: Sequence[bool | None]) -> Rate:
    solved, total = verdicts.count(True), len(verdicts)
    low, high = wilson(solved, total)
    return Rate(solved=solved, total=total, rate=solved / total, low=low, high=high)


def _verdicts(
    arm: ArmReport, other: ArmReport, measure: Measure
) -> Iterator[tuple[bool | None, bool | None]]:
    for task, outcome in arm.outcomes.items():
        yield getattr(outcome, measure), getattr(other.outcomes[task], measure)
