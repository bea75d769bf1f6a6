"""The openai SDK as its manual sets it up for concurrency: on aiohttp, here under uvloop."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)

import openai
import uvloop

from peers.workload import Case, Runner

Ask = Callable[[str, str], Awaitable[str]]
Solve = Callable[[Case], Awaitable[bool]]


@asynccontextmanager
async def model_at(url: str) -> AsyncIterator[Ask]:
    http = openai.DefaultAioHttpClient()
    async with openai.AsyncOpenAI(base_url=url, api_key="none", http_client=http) as client:

        async def ask(model: str, text: str) -> str:
            reply = await client.chat.completions.create(
                model=model, messages=[{"role": "user", "content": text}]
            )
            return reply.choices[0].message.content or ""

        yield ask


@contextmanager
def on_one_loop(
    solver: AbstractAsyncContextManager[Solve], begin: Callable[[], Awaitable[None]] | None = None
) -> Iterator[Runner]:
    """`begin` is called at the start of each batch."""
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as loop:
        held = AsyncExitStack()
        solve = loop.run(held.enter_async_context(solver))

        async def run(cases: Sequence[Case], concurrency: int) -> int:
            if begin:
                await begin()
            unsolved = iter(cases)

            async def lane() -> int:
                return sum([await solve(case) for case in unsolved])

            return sum(await asyncio.gather(*(lane() for _ in range(concurrency))))

        try:
            yield lambda cases, concurrency: loop.run(run(cases, concurrency))
        finally:
            loop.run(held.aclose())
