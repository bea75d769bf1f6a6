"""Which waiting requests are worth generating together."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from reflexq.chat_server import Reply
from reflexq.local_model.chat_format import Prompt, Tokens

MAX_BATCH_JOBS = 16
# Each token in a batch keeps its attention state: 0.4 MB in the default model.
MAX_BATCH_TOKENS = 8192


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_p: float
    seed: int | None


@dataclass(eq=False)
class Job:
    """One request, from its tokens to its reply. `sampling` is None for greedy decoding."""

    prompt: Prompt
    max_tokens: int
    sampling: Sampling | None = None
    stop: tuple[str, ...] = ()
    preamble: Tokens = ()
    """The start of the prompt, whose state is cached."""
    output: list[int] = field(default_factory=list)
    reply: Future[Reply] = field(default_factory=Future)

    @property
    def length(self) -> int:
        return len(self.prompt.tokens)


def next_batch(waiting: list[Job], usual_reply: float) -> list[Job]:
    """The oldest job, and those that finish sooner with it than after it.

    A decoding step costs little more for eight jobs than for one. But CTranslate2 reads a batch's
    prompts at once only as far as the shortest, and the rest at one token a step. So a job joins
    only if the steps that it adds are fewer than its reply would take alone.
    """
    oldest, *others = waiting
    if oldest.sampling and oldest.sampling.seed is not None:
        # A batch draws from one random stream, so company would change a seeded reply.
        return [oldest]
    batch = [oldest]
    for job in sorted(others, key=lambda job: abs(job.length - oldest.length)):
        larger = [*batch, job]
        pays = _spread(larger) - _spread(batch) < min(usual_reply, job.max_tokens)
        is_alike = (job.sampling, job.preamble) == (oldest.sampling, oldest.preamble)
        if is_alike and pays and _fits(larger):
            batch = larger
    return batch


def _spread(batch: list[Job]) -> int:
    return max(job.length for job in batch) - min(job.length for job in batch)


def _fits(batch: list[Job]) -> bool:
    tokens = sum(job.length + job.max_tokens for job in batch)
    return len(batch) <= MAX_BATCH_JOBS and tokens <= MAX_BATCH_TOKENS
