"""Runs jobs through CTranslate2, one batch at a time, and answers each as soon as it ends."""

import secrets
import time
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

import ctranslate2

from reflexq.chat_server import Reply
from reflexq.local_model.batching import Job, Sampling, next_batch
from reflexq.local_model.chat_format import ChatFormat, Tokens
from reflexq.local_model.preambles import MAX_CACHED_TOKENS, Preambles

# Requests that were sent together arrive a little apart.
GATHER_SECONDS = 0.05


class Engine:
    def __init__(self, folder: Path, chat: ChatFormat) -> None:
        self._chat = chat
        self._generator = ctranslate2.Generator(str(folder), compute_type="int8")
        self._arrivals: SimpleQueue[Job] = SimpleQueue()
        self._cached: set[Tokens] = set()
        self._preambles = Preambles()
        self._usual_reply = 32.0

    def generate(self, job: Job) -> Reply:
        """Waits for the reply. Safe to call from many threads while another is in `run`."""
        self._arrivals.put(job)
        return job.reply.result()

    def run(self) -> NoReturn:
        waiting: list[Job] = []
        while True:
            waiting += self._new_jobs(wait=not waiting)
            batch = next_batch(waiting, self._usual_reply)
            waiting = [job for job in waiting if job not in batch]
            try:
                self._decode(batch)
            except Exception as error:
                for job in batch:
                    if not job.reply.done():
                        job.reply.set_exception(error)

    def _new_jobs(self, *, wait: bool) -> list[Job]:
        jobs = []
        if wait:
            jobs.append(self._arrivals.get())
            time.sleep(GATHER_SECONDS)
        while not self._arrivals.empty():
            jobs.append(self._arrivals.get())
        self._preambles.notice(job.prompt for job in jobs)
        for job in jobs:
            job.preamble = self._preambles.of(job.prompt)
        return jobs

    def _decode(self, batch: list[Job]) -> None:
        preamble = batch[0].preamble
        self._make_room_for(preamble)
        sampling = batch[0].sampling
        seed = sampling.seed if sampling else None
        ctranslate2.set_random_seed(secrets.randbits(31) if seed is None else seed % 2**31)
        self._generator.generate_batch(
            [list(job.prompt.tokens[len(preamble) :]) for job in batch],
            static_prompt=list(preamble) or None,
            include_prompt_in_result=False,
            max_length=max(job.max_tokens for job in batch),
            end_token=list(self._chat.end_ids),
            callback=lambda step: self._advance(batch[step.batch_id], step.token_id),
            **_sampling_arguments(sampling),
        )

    def _make_room_for(self, preamble: Tokens) -> None:
        """CTranslate2 keeps every preamble's state for as long as the model is loaded."""
        if sum(map(len, self._cached | {preamble})) > MAX_CACHED_TOKENS:
            self._generator.unload_model()
            self._generator.load_model()
            self._cached.clear()
        self._cached.add(preamble)

    def _advance(self, job: Job, token: int) -> bool:
        """Adds a token to the job's reply, and says whether that ended it."""
        job.output.append(token)
        ended = token in self._chat.end_ids
        text = self._chat.decode(job.output[:-1] if ended else job.output)
        stops = [text.index(stop) for stop in job.stop if stop in text]
        if not (ended or stops or len(job.output) == job.max_tokens):
            return False
        self._usual_reply += (len(job.output) - self._usual_reply) / 8
        reason = "stop" if ended or stops else "length"
        text = text[: min(stops, default=None)]
        job.reply.set_result(Reply(text, job.length, len(job.output), reason))
        return True


def _sampling_arguments(sampling: Sampling | None) -> dict[str, Any]:
    if sampling is None:
        return {"sampling_topk": 1}
    return {
        "sampling_topk": 0,
        "sampling_temperature": sampling.temperature,
        "sampling_topp": sampling.top_p,
    }
