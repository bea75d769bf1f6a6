"""The `rubric` check: a judge, or a panel of them, scores the answer against criteria."""

from collections.abc import Iterable
from statistics import fmean
from typing import Annotated, Literal

from pydantic import Field, field_validator

from reflexq.pipelines.checks.base import Check, presentable
from reflexq.pipelines.checks.judges.reply import Judgement, read_judgement
from reflexq.pipelines.common.validation import Strict
from reflexq.pipelines.context import Context
from reflexq.pipelines.errors import TaskFault
from reflexq.pipelines.options import Judge, Options
from reflexq.pipelines.prompts.variables import prompt_for
from reflexq.pipelines.records import Opinion
from reflexq.pipelines.task import Task, Verdict

Score = Annotated[float, Field(ge=0, le=10)]

_LABELS = {"en": ("Failed criteria", "Improvements"), "zh": ("未达到的标准", "改进建议")}
# A mean of floats can miss a threshold that it meets on paper.
_ROUNDING = 1e-9


class Criterion(Strict):
    text: Annotated[str, Field(pattern=r"\S")]
    weight: Annotated[float, Field(gt=0, le=10**6)] | None = None
    minimum: Score = 5
    """An answer that scores below this on the criterion fails, whatever its other scores."""


class RubricCheck(Check):
    criteria: list[Criterion] = Field(default_factory=list, max_length=50)
    threshold: Score = 8
    form: Literal["score", "pass_fail"] = "score"

    @field_validator("criteria", mode="before")
    @classmethod
    def _in_any_form(cls, given: object) -> object:
        if isinstance(given, dict):
            return [{"text": text, "weight": weight} for text, weight in given.items()]
        listed = given if isinstance(given, list | tuple) else [given]
        return [{"text": one} if isinstance(one, str) else one for one in listed]

    def most_calls(self, options: Options) -> int:
        return len(options.judges) * (len(self.criteria) if self._is_weighted else 1)

    def run(self, task: Task, answer: str, context: Context) -> Verdict:
        return self.judged(answer, context)

    def judged(self, draft: str, context: Context, rows: str | None = None) -> Verdict:
        options = context.options
        opinions = [self._opinion(judge, draft, context, rows) for judge in options.judges]
        if not (voters := [one for one in opinions if one.passed is not None]):
            raise TaskFault(
                "No judge gave a verdict that could be read, though each was asked twice."
            )
        against = [one for one in voters if not one.passed]
        score = fmean(one.score or 0 for one in voters)
        passed = {
            "majority": 2 * len(against) < len(voters),
            "unanimous": not against,
            "mean": self._reaches(10 * score)
            and 2 * sum(bool(v.failed_criteria) for v in voters) < len(voters),
        }[options.vote]
        return Verdict(
            passed=passed,
            score=score,
            feedback="" if passed else _feedback_of(against, context),
            opinions=opinions,
            split=0 < len(against) < len(voters),
        )

    def critique(self, context: Context) -> str:
        """A critique of the latest answer, which another check has failed."""
        opinion = self._opinion(context.options.judges[0], context.trials[-1].answer, context, None)
        return "" if opinion.passed is None else _feedback_of([opinion], context)

    @property
    def _is_weighted(self) -> bool:
        return any(criterion.model_fields_set - {"text"} for criterion in self.criteria)

    def _reaches(self, score: float) -> bool:
        return score + _ROUNDING >= self.threshold

    def _opinion(self, judge: Judge, draft: str, context: Context, rows: str | None) -> Opinion:
        name = f"{judge.model} ({judge.persona})" if judge.persona else str(judge.model)
        groups = [[one] for one in self.criteria] if self._is_weighted else [self.criteria]
        parts = []
        for group in groups:
            if (part := self._ask(judge, group, draft, context, rows)) is None:
                return Opinion(judge=name)
            parts.append(part)
        judgement = self._weighted_judgement(parts) if self._is_weighted else parts[0]
        return Opinion(
            judge=name,
            passed=self._reaches(judgement.score) and not judgement.failed_criteria,
            score=min(judgement.score / 10, 1),
            feedback=judgement.feedback,
            failed_criteria=list(judgement.failed_criteria),
            improvements=list(judgement.improvements),
        )

    def _ask(
        self,
        judge: Judge,
        criteria: list[Criterion],
        draft: str,
        context: Context,
        rows: str | None,
    ) -> Judgement | None:
        is_scored = self.form == "score"
        for again in (False, True):
            messages = prompt_for(
                "judge",
                context,
                persona=judge.persona,
                criteria=[criterion.text for criterion in criteria],
                scored=is_scored,
                draft=draft,
                rows=rows,
                trial=context.trials[-1] if context.trials else None,
                failure=context.failure,
                again=again,
            )
            reply = context.ask(messages, role="judge", model=judge.model)
            if judgement := read_judgement(reply.answer, draft, is_scored=is_scored):
                return judgement
        return None

    def _weighted_judgement(self, parts: list[Judgement]) -> Judgement:
        pairs = list(zip(self.criteria, parts, strict=True))
        weak = [
            (one, judgement)
            for one, judgement in pairs
            if judgement.failed_criteria or judgement.score < max(self.threshold, one.minimum)
        ]
        return Judgement(
            fmean(
                [judgement.score for judgement in parts], [one.weight or 1 for one in self.criteria]
            ),
            " ".join(
                f"{one.text} ({judgement.score:g}/10): {judgement.feedback}"
                for one, judgement in weak
            ),
            tuple(
                one.text
                for one, judgement in pairs
                if judgement.score < one.minimum or judgement.failed_criteria
            ),
            tuple(text for _, judgement in weak for text in judgement.improvements),
        )


def _feedback_of(opinions: list[Opinion], context: Context) -> str:
    def listed(label: str, texts: Iterable[str]) -> str:
        items = "".join(f"\n- {text}" for text in dict.fromkeys(texts))
        return items and f"{label}:{items}"

    failed, improvements = _LABELS[context.options.language_for(context.task.prompt)]
    parts = [
        *dict.fromkeys(one.feedback for one in opinions),
        listed(failed, (text for one in opinions for text in one.failed_criteria)),
        listed(improvements, (text for one in opinions for text in one.improvements)),
    ]
    lowest = 10 * min(one.score or 0 for one in opinions)
    return presentable("\n".join(filter(None, parts))) or f"The judge gave it {lowest:g} out of 10."
