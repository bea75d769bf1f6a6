"""Continuous batching: a job joins at the next forward pass, and is answered as soon as it ends."""

from collections import deque
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NoReturn

from reflexq.local_model.chat_format import ChatFormat
from reflexq.local_model.chat_server import Reply
from reflexq.local_model.jobs import Job
from reflexq.local_model.kv_cache import Context, PrefixCache

if TYPE_CHECKING:
    from reflexq.local_model.forward import BatchedModel

MAX_JOBS = 32
MAX_RUNNING_TOKENS = 12_000
# A long prompt is processed in chunks of this size, so that it does not stall the other replies.
PREFILL_CHUNK = 192


class Engine:
    def __init__(self, batched: "BatchedModel", chat: ChatFormat) -> None:
        self._batched = batched
        self._chat = chat
        self._arrivals: SimpleQueue[Job] = SimpleQueue()
        self._waiting: deque[Job] = deque()
        self._running: dict[Context, Job] = {}
        self._cache = PrefixCache()

    def generate(self, job: Job) -> Reply:
        """Waits for the reply. Safe to call from many threads while another is in `run`."""
        self._arrivals.put(job)
        return job.reply.result()

    def run(self) -> NoReturn:
        while True:
            while not (self._arrivals.empty() and (self._running or self._waiting)):
                self._waiting.append(self._arrivals.get())
            try:
                self._admit()
                self._step()
            except Exception as error:
                for job in self._running.values():
                    job.reply.set_exception(error)
                self._running.clear()

    def _admit(self) -> None:
        """Prompts are processed one at a time, so that the next can reuse their common prefix."""
        is_prefilling = any(not job.output for job in self._running.values())
        if self._waiting and not is_prefilling and len(self._running) < MAX_JOBS:
            job = self._waiting[0]
            context = self._open(job)
            needed = self._cache.size_beyond([*self._running, context])
            if needed <= MAX_RUNNING_TOKENS or not self._running:
                self._running[context] = self._waiting.popleft()

    def _open(self, job: Job) -> Context:
        limit = len(job.prompt) + job.max_tokens
        if job.sampling and job.sampling.is_seeded:
            # A cached prefix changes the order of floating-point sums, and so could change a draw.
            return Context([], [], limit)
        return self._cache.open(job.prompt, limit, self._running)

    def _step(self) -> None:
        batch = {
            context: job.output[-1:] or job.prompt[len(context.tokens) :][:PREFILL_CHUNK]
            for context, job in self._running.items()
        }
        for context, logits in zip(batch, self._batched.forward(batch), strict=True):
            job = self._running[context]
            if len(context.tokens) >= len(job.prompt) and (reply := self._advance(job, logits)):
                self._cache.keep(context)
                self._running.pop(context).reply.set_result(reply)

    def _advance(self, job: Job, logits: Any) -> Reply | None:
        """Adds a token to the job's output. Returns the reply if that ended it."""
        job.output.append(job.sampling.draw(logits) if job.sampling else int(logits.argmax()))
        job.logprobs.append(float(logits.log_softmax(dim=0)[job.output[-1]]))
        ended = job.output[-1] in self._chat.end_ids
        text = self._chat.decode(job.output[:-1] if ended else job.output)
        stops = [text.index(stop) for stop in job.stop if stop in text]
        if not (ended or stops or len(job.output) == job.max_tokens):
            return None
        reason = "stop" if ended or stops else "length"
        tokens = [self._chat.decode([token]) for token in job.output]
        logprobs = list(zip(tokens, job.logprobs, strict=True))
        text = text[: min(stops, default=None)]
        return Reply(text, len(job.prompt), len(job.output), reason, logprobs=logprobs)
