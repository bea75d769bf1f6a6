"""Reads an OpenAI chat request into a job for the engine, or says what is wrong with it."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from random import Random
from typing import Annotated, Any, Literal

from jinja2 import TemplateError
from pydantic import BaseModel, ConfigDict, Field

from reflexq.local_model.chat_format import ChatFormat, Message
from reflexq.local_model.chat_server import Failure, Reply, Request, text_of
from reflexq.pipelines.common.validation import validate
from reflexq.pipelines.errors import InputError

DEFAULT_MAX_TOKENS = 512

# Below this, sampling is greedy in all but its risk of overflow.
_MIN_TEMPERATURE = 1e-3
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_NO_TOOLS = Failure(
    400,
    'The local model does not take "tools". Use tool_protocol = "text", which puts them in the '
    "prompt.",
    "unsupported_parameter",
)


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_p: float
    random: Random
    is_seeded: bool

    def draw(self, logits: Any) -> int:
        chances, tokens = (logits / self.temperature).softmax(dim=0).sort(descending=True)
        so_far = chances.cumsum(dim=0)
        nucleus = so_far[so_far - chances < self.top_p]
        return int(tokens[(nucleus < self.random.random() * nucleus[-1]).sum()])


@dataclass(eq=False)
class Job:
    """One request, from its tokens to its reply. `sampling` is None for greedy decoding."""

    prompt: list[int]
    max_tokens: int
    sampling: Sampling | None = None
    stop: tuple[str, ...] = ()
    output: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    reply: Future[Reply] = field(default_factory=Future)


class _Fields(BaseModel):
    """The fields that are honoured. Clients send many more, which are ignored."""

    model_config = ConfigDict(allow_inf_nan=False)

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    seed: int | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    stop: str | list[str] | None = None
    n: Literal[1] | None = None

    @property
    def sampling(self) -> Sampling | None:
        if self.temperature is None or self.temperature < _MIN_TEMPERATURE or self.top_p == 0:
            return None
        return Sampling(
            self.temperature, self.top_p or 1.0, Random(self.seed), self.seed is not None
        )

    @property
    def stops(self) -> tuple[str, ...]:
        return tuple(filter(None, self.stop if isinstance(self.stop, list) else [self.stop]))


def read_job(request: Request, chat: ChatFormat) -> Job | Failure:
    if request.body.get("tools"):
        return _NO_TOOLS
    try:
        fields = validate(_Fields, request.body)
        prompt = chat.encode([_message(message) for message in request.messages])
    except InputError as error:
        return Failure(400, str(error))
    except TemplateError as error:
        return Failure(400, f"The model's chat template refused the messages: {error}")
    room = chat.context_length - len(prompt)
    if room < 1:
        return _too_long(prompt, chat)
    wanted = fields.max_completion_tokens or fields.max_tokens or DEFAULT_MAX_TOKENS
    return Job(prompt, min(wanted, room), fields.sampling, fields.stops)


def _message(message: dict[str, Any]) -> Message:
    if message["role"] not in _ROLES:
        raise InputError(f'Unknown role "{message["role"]}". Known roles: {", ".join(_ROLES)}.')
    return {"role": _ROLES[message["role"]], "content": text_of(message)}


def _too_long(prompt: list[int], chat: ChatFormat) -> Failure:
    message = (
        f"This model's maximum context length is {chat.context_length} tokens, "
        f"and the messages have {len(prompt)}. Shorten them."
    )
    return Failure(400, message, "context_length_exceeded")
