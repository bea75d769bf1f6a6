"""How a batch is run. A batch stores its options, templates included, and keeps them."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, field_validator

from reflexq.pipelines.names import check_name
from reflexq.pipelines.task import CheckSpec, Task

LOCAL = "local"
_RESAMPLING_TEMPERATURE = 0.8

Temperature = Annotated[float, Field(ge=0, le=2)]
Positive = Annotated[int, Field(ge=1, lt=2**53)]
ModelName = Annotated[str, Field(min_length=1)]
ModelRole = Literal["actor", "reflector"]
TemplateName = Literal["actor", "reflector", "contrast", "principle"]


def is_local(model: str) -> bool:
    """Whether the name asks for a model served on this machine: `local` or `local:SOURCE`."""
    return model.partition(":")[0] == LOCAL


def check_base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.username or parts.password or parts.query:
        # The URL is stored with the batch, so it must hold nothing secret. Nor may this message.
        raise ValueError("it cannot hold a login or a query. Put the key in OPENAI_API_KEY.")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f'"{url}" is not a URL such as http://localhost:8000/v1.')
    return url.rstrip("/")


BaseUrl = Annotated[str, AfterValidator(check_base_url)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class RoleOptions(_Strict):
    """What one role adds to its requests. A field left unset is not sent."""

    temperature: Temperature | None = None
    max_tokens: Positive | None = None
    stop: list[str] | None = None
    response_format: dict[str, JsonValue] | None = None
    extra: dict[str, JsonValue] = {}

    @field_validator("extra")
    @classmethod
    def _leaves_the_call_alone(cls, extra: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(extra.keys() & {"model", "messages", "stream"}):
            raise ValueError(f'it cannot set "{taken[0]}".')
        return extra


class Options(_Strict):
    """docs/options.md explains each field."""

    model: ModelName = LOCAL
    reflector_model: ModelName | None = None
    base_url: BaseUrl | None = None
    temperature: Temperature | None = None
    seed: int | None = None
    actor: RoleOptions = RoleOptions()
    reflector: RoleOptions = RoleOptions()
    templates: dict[str, str] = {}

    check: CheckSpec | list[CheckSpec] | None = None
    hidden_check: CheckSpec | list[CheckSpec] | None = None

    strategy: Literal["reflexion", "resample"] = "reflexion"
    max_trials: Annotated[int, Field(ge=1, le=100)] = 3
    max_reflections: Positive = 3

    memory: Literal["retrieved", "flat", "random", "own"] = "retrieved"
    freeze_memory: bool = False
    namespace: Annotated[str, AfterValidator(check_name)] = "default"
    examples: bool = True
    contrast: bool = True
    withhold: bool = True
    scouts: bool = True
    max_lessons: Annotated[int, Field(ge=0, le=20)] = 3
    max_examples: Annotated[int, Field(ge=0, le=20)] = 3
    max_recall_tokens: Positive = 600
    min_similarity: Annotated[float, Field(ge=-1, le=1)] = 0.4

    concurrency: Annotated[int, Field(ge=1, le=4096)] = 8
    max_batch_tokens: Positive | None = None
    call_timeout: Annotated[float, Field(gt=0)] = 600
    outage_timeout: Annotated[float, Field(ge=0)] = 180

    @property
    def recalls(self) -> bool:
        return self.memory != "own" and self.strategy != "resample"

    @property
    def shares_lessons(self) -> bool:
        return self.recalls and not self.freeze_memory

    @property
    def learns_from_fixes(self) -> bool:
        return self.shares_lessons and self.contrast

    @property
    def searches(self) -> bool:
        """Whether recall needs the embedder and Chroma."""
        return self.recalls and self.memory == "retrieved"

    @property
    def sends_scouts(self) -> bool:
        """With one task at a time, every lesson has landed before the next task starts."""
        return self.scouts and self.searches and self.shares_lessons and self.concurrency > 1

    @property
    def most_calls(self) -> int:
        """For one task, if no reply is empty."""
        if self.strategy == "resample":
            return self.max_trials
        return 2 * self.max_trials - (not self.shares_lessons)

    @property
    def models(self) -> set[str]:
        return {self.model_for("actor"), self.model_for("reflector")}

    def model_for(self, role: ModelRole) -> str:
        return (self.reflector_model if role == "reflector" else None) or self.model

    def request_for(self, role: ModelRole) -> dict[str, JsonValue]:
        """A role's chat request, short of its messages."""
        own = self.actor if role == "actor" else self.reflector
        shared = {"model": self.model_for(role), "temperature": self.temperature, "seed": self.seed}
        if self.strategy == "resample" and self.temperature is None:
            # Some servers are greedy by default, and would give the same answer every time.
            shared["temperature"] = _RESAMPLING_TEMPERATURE
        fields = shared | own.model_dump(exclude_none=True, exclude={"extra"}) | own.extra
        return {name: value for name, value in fields.items() if value is not None}

    def with_checks(self, task: Task) -> Task:
        """The task, given the batch's checks where it has none of its own."""
        return task.model_copy(
            update={
                "check": task.check or self.check,
                "hidden_check": task.hidden_check or self.hidden_check,
            }
        )
