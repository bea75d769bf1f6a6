"""What is written down about a task: its trials so far, and in the end its result."""

from typing import Generic, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, SerializeAsAny
from typing_extensions import TypeVar

from reflexq.pipelines.common.html_tables import html_table
from reflexq.pipelines.common.names import Role

_SHOWN = 50

Value = TypeVar("Value", default=JsonValue)
"""What a result holds: JSON or, for a batch with an `output_type`, an instance of that."""

Status = Literal["passed", "failed", "answered", "error", "cancelled", "pending", "waiting"]
ENDED: tuple[Status, ...] = ("passed", "failed", "answered", "error")
StopReason = Literal[
    "passed",
    "answered",
    "wrong_label",
    "max_trials",
    "no_progress",
    "repeated_answer",
    "max_task_tokens",
    "max_task_seconds",
    "rejected",
    "overturned",
    "error",
    "cancelled",
]
Reviewed = Literal["confirmed", "corrected"]
Access = Literal["shared", "read_only", "private"]
Halt = Literal["max_steps", "circling", "budget"]
WeakReason = Literal["no_tests", "self_written_tests", "critic", "timeout"]
FieldOutcome = Literal["right", "wrong", "missing", "extra"]
"""An `extra` field has a value in the answer, and none in the reference."""
LeftOut = Literal["system", "passage", "functions", "room"]
"""Why a similar task's example is not shown: it was solved under other instructions, it is about
a passage or functions that this task lacks, or it does not fit in `max_recall_tokens`."""
Aid = Literal["examples", "lessons", "history", "reflection"]
"""What a trial is given only for as long as it pays. `history` is a retry's view of the last answer
and its feedback."""


class Record(BaseModel):
    """Those that every step reads have default factories, since a plain default is deep-copied."""

    model_config = ConfigDict(frozen=True)

    def replacing(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class ModelUsage(Record):
    """Model calls and their tokens, as the endpoint counted them."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """In dollars, if every call has a price."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Usage(ModelUsage):
    """Model calls, their tokens and their cost: in all, and for each model."""

    by_model: dict[str, ModelUsage] = {}
    """By the name that the user gave. It adds up to the whole, or is empty if some of the calls
    were stored without their model."""


class Example(Record):
    """Another task, and the answer that passed it."""

    task: str
    answer: str


class Reason(Record):
    """Why a lesson or an example was recalled."""

    by: Literal["task", "failure", "pinned", "newest", "random"]
    similarity: float | None = None


class Action(Record):
    """One step of an agent's trajectory."""

    thought: str = ""
    tool: str
    input: str
    observation: str


class Opinion(Record):
    """What one judge said. One that abstained has neither `passed` nor `score`."""

    judge: str
    passed: bool | None = None
    score: float | None = None
    """From 0 to 1."""
    feedback: str = ""
    failed_criteria: list[str] = []
    improvements: list[str] = []


class Review(Record):
    """What a person decided at the gate, or what was decided when none came in time."""

    decision: Literal["approved", "edited", "rejected", "upheld"]
    comment: str = ""
    timed_out: bool = False
    checks_passed: bool
    """What the checks had said of the answer that was reviewed."""


class Draw(Record):
    """A random choice of whether to use an aid."""

    used: bool = True
    matched: bool = False
    """It is in the sample where the aid is used as often as not, which measures its effect."""


class Plan(Record):
    """What the batch chose to follow a trial, as far as the run's limits allow."""

    stop: StopReason | None = None
    reflects: bool = True
    retry: Literal["revise", "resample", "escalate"] = "revise"
    draws: dict[Aid, Draw] = {}
    """The next trial's outcome is evidence on these."""


class Version(Record):
    value: JsonValue
    role: Role
    trial: int


class Entry(Record):
    """One key of a workspace."""

    access: Access
    owner: Role
    versions: list[Version] = []


class Trial(Record):
    """One attempt. The actor, the evaluator and the reflector each fill in their part."""

    answer: str
    said: str | None = None
    """The model's own words, if `answer` is the label that was taken for them."""
    is_label: bool = False
    """The answer is one of a closed set of labels, which the references of similar tasks form."""
    voted: bool = False
    """The model gave no label, so the answer is the one that most of those tasks have."""
    escalated: bool = False
    """The model named by `escalate_to` gave the answer."""
    confidence: float | None = None
    """The chance that the answer is right, judged without this task's reference."""
    doubtful: bool | None = None
    """The confidence is among the lowest. None if the memory has no calibration to go by."""
    signals: list[float] = Field(default_factory=list)
    """What the confidence was worked out from."""
    calibrated_on: int = 0
    """How many labelled rows that rests on."""
    cut_off: bool = False
    """The answer ended at the token limit."""
    refused: bool = False
    """The endpoint marked the answer as a refusal."""
    shortened: bool = False
    """The prompt was too long for the model, and gave up its lessons and perhaps its history."""
    tokens: int = 0
    """What the actor's calls took. The rest of a task's usage is the judges' and reflector's."""
    actions: list[Action] = Field(default_factory=list)
    halted: Halt | None = None
    """Why the agent was told to stop using tools and answer."""
    lessons: list[str] = Field(default_factory=list)
    """Ids of the shared lessons that the actor was shown."""
    examples: list[str] = Field(default_factory=list)
    """Ids of the worked examples that it was shown."""
    withheld: list[str] = Field(default_factory=list)
    """Ids of what was recalled but held out at random, to measure its effect."""
    why: dict[str, Reason] = Field(default_factory=dict)
    """For each id of those three."""
    all_withheld: bool = False
    measured: list[str] = Field(default_factory=list)
    """Ids of what this trial helps to measure, whether shown or held out."""
    measures_recall: bool = False
    """The same for recall as a whole."""
    draws: dict[Aid, Draw] = Field(default_factory=dict)
    """For a first trial, whether it was shown the examples and the new lessons that were found."""
    recall_error: str | None = None
    """Why the trial went ahead without recall, which only version 0.1.0 allowed."""
    examples_left_out: dict[LeftOut, int] = Field(default_factory=dict)
    """For a first trial, how many examples would have been shown but for each reason."""
    self_taught: bool = False
    """It recalled a lesson that this task or its twin taught earlier, and so measures nothing."""

    passed: bool | None = None
    unchecked: bool = False
    """The task has no check, so `passed` stays None unless a person decides."""
    score: float | None = None
    feedback: str | None = None
    value: JsonValue = None
    weak: bool = False
    """The pass rests on too little to be evidence for a lesson."""
    weak_reason: WeakReason | None = None
    form_only: bool = False
    """The pass shows that the answer has the right form, and nothing of its content."""
    fields: dict[str, FieldOutcome] = Field(default_factory=dict)
    """How each field came out under a `fields` check."""
    opinions: list[Opinion] = Field(default_factory=list)
    split: bool = False
    """The judges of a panel disagreed."""
    review: Review | None = None
    overturned: bool = False
    """A recheck has changed its verdict."""

    plan: Plan | None = None
    reflection: str | None = None
    reflector_tokens: int = 0
    learned: list[str] = Field(default_factory=list)
    """Ids of the shared lessons drawn from this trial."""

    @property
    def is_evaluated(self) -> bool:
        return self.passed is not None or self.unchecked

    @property
    def is_unverified(self) -> bool:
        """Nothing has shown the answer's content to be right or wrong."""
        return self.unchecked or self.weak or self.form_only

    @property
    def decision(self) -> Literal["approved", "edited", "rejected"] | None:
        """What a person decided at the gate. A timeout decides nothing."""
        review = self.review
        if review is None or review.timed_out or review.decision == "upheld":
            return None
        return review.decision


class Run(Record):
    """One task's history."""

    trials: list[Trial] = Field(default_factory=list)
    hidden_passed: bool | None = None
    hidden_fields: dict[str, FieldOutcome] = Field(default_factory=dict)
    """Counts only while `hidden_passed` is set."""
    hidden_error: str | None = None
    error: str | None = None
    workspace: dict[str, Entry] = Field(default_factory=dict)
    tokens: int = 0
    seconds: float = 0
    """Spent in its steps, and not in waiting for them or for a person."""
    retries: int = 0
    earlier_trials: int = 0
    """Those from before it failed and was retried. They count towards no limit."""
    closed: bool = False
    """It had ended before it was rechecked, and so gets no more trials."""
    prompts: dict[int, list[str]] = Field(default_factory=dict)
    """Each trial's, as prompts/storage.py packs it."""
    superseded: list[str] = Field(default_factory=list)
    """Texts that a prompt quotes, and that its trials no longer hold."""
    former: Trial | None = None
    """The best trial from before the task was answered again."""

    @property
    def passed_in(self) -> int | None:
        """The number of the first trial that passed."""
        return next((number for number, one in enumerate(self.trials, 1) if one.passed), None)

    @property
    def best(self) -> Trial | None:
        """The evaluated trial with the highest score; among equals, the latest."""
        evaluated = [trial for trial in reversed(self.trials) if trial.is_evaluated]
        return max(evaluated, key=lambda one: (bool(one.passed), one.score or 0), default=None)

    @property
    def plan(self) -> Plan:
        """What is to follow the latest trial."""
        return self.trials[-1].plan or Plan() if self.trials else Plan()

    def up_to_best(self) -> Self:
        best = self.best
        last = max(place for place, trial in enumerate(self.trials) if trial is best)
        return self.replacing(trials=self.trials[: last + 1])

    def with_trial(self, trial: Trial) -> Self:
        return self.replacing(trials=[*self.trials, trial])

    def amending(self, **changes: object) -> Self:
        """This run with its latest trial changed."""
        return self.replacing(trials=[*self.trials[:-1], self.trials[-1].replacing(**changes)])


class Result(Record, Generic[Value]):
    """How a task ended, or how far it is. The answer and its figures are the best trial's."""

    id: str
    status: Status
    answer: str | None
    value: SerializeAsAny[Value]
    score: float | None
    confidence: float | None
    """The chance that the answer is right, judged without a reference. None if nothing says."""
    doubtful: bool
    """It is among the least confident, or is unlike all that the memory knows."""
    model: str | None
    """The one that gave the answer. None if a person wrote it."""
    weak_reason: WeakReason | None
    """What a pass rests on, if that is less than a real check."""
    hidden_passed: bool | None
    hidden_error: str | None
    """Why the hidden check gave no verdict."""
    stop_reason: StopReason | None
    error: str | None
    metadata: dict[str, JsonValue]
    trials: list[Trial]
    workspace: dict[str, Entry]
    usage: Usage
    reviewed: Reviewed | None = None
    """What a person made of the model's answer. If `corrected`, then `answer` is theirs."""
    model_answer: str | None = None
    previous_answer: str | None = None
    """What the model had said before the task was answered again."""
    revision: str = ""
    """Changes whenever the answer does, and with each action of a person's."""

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def outcome(self) -> str:
        """The status, which judges the model's answer, with what a person then made of that."""
        return f"{self.status}, {self.reviewed} by a person" if self.reviewed else self.status

    def _repr_html_(self) -> str:
        rows = (
            (number, one.passed, one.answer, one.confidence, one.feedback, one.reflection)
            for number, one in enumerate(self.trials, 1)
        )
        headings = ("Trial", "Passed", "Answer", "Confidence", "Feedback", "Reflection")
        return html_table(headings, rows, f"Task {self.id}: {self.error or self.outcome}")


class Results(list[Result[Value]]):
    """A list that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        rows = (
            (
                one.id,
                one.outcome,
                len(one.trials),
                one.score,
                one.confidence,
                one.model,
                one.usage.tokens,
                one.answer if one.reviewed else one.error or one.answer,
            )
            for one in self[:_SHOWN]
        )
        more = f"The first {_SHOWN} of {len(self):,} results" if len(self) > _SHOWN else ""
        headings = ("Task", "Status", "Trials", "Score", "Confidence", "Model", "Tokens", "Answer")
        return html_table(headings, rows, more)
