"""The tools of an MCP server. A worker keeps one connection to it, and makes another if it dies."""

import asyncio
import json
import re
import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from reflexq.pipelines.components.remote import bearer, secret
from reflexq.pipelines.context import Context
from reflexq.pipelines.errors import Blocked, Unavailable
from reflexq.pipelines.tools.base import Arguments, Tool

_CONNECTING_SECONDS = 60
_REFUSALS = (401, 403, 404, 408, 429)
_MOST_PAGES = 100


class McpServer:
    def __init__(
        self, name: str, address: str | list[str], folder: Path, env: list[str], key_env: str | None
    ) -> None:
        self._name, self._address, self._folder = name, address, folder
        self._env, self._key_env = env, key_env
        self._lock = threading.Lock()
        self._connection: _Connection | None = None
        self._refusal = (0.0, 0)
        """The time and status of the latest HTTP request that the server refused."""

    def tools(self, only: list[str] | None, timeout: float, slots: int | None) -> list[Tool]:
        listed = self._connected().tools
        if missing := sorted(set(only or ()) - {tool.name for tool in listed}):
            raise Blocked(f'The MCP server "{self._name}" has no tool "{missing[0]}".')
        return [
            Tool(
                # MCP allows dots and longer names, and model APIs do not.
                re.sub(r"[^A-Za-z0-9_-]", "_", tool.name)[:64],
                tool.description or "",
                tool.input_schema,
                partial(self._call, tool.name, 2 * timeout),
                timeout,
                slots,
                self._name,
            )
            for tool in listed
            if only is None or tool.name in only
        ]

    def _call(self, name: str, timeout: float, arguments: Arguments, context: Context) -> str:
        from mcp import MCPError
        from mcp.types import CONNECTION_CLOSED

        connection, meta = self._connected(), {"reflexq/idempotency-key": context.idempotency_key}
        started = time.monotonic()
        try:
            call = connection.client.call_tool(name, arguments, timeout, meta=meta)
            result = asyncio.run_coroutine_threadsafe(call, self._loop).result()
        except Exception as error:
            status = self._refused_since(started)
            if isinstance(error, MCPError) and error.code != CONNECTION_CLOSED and not status:
                return f"Error: {error}"
            connection.task.cancel()
            fate = f"answered {status}" if status else "has gone away"
            raise Unavailable(f'The MCP server "{self._name}" {fate}.') from error
        return ("Error: " if result.is_error else "") + _text_of(result)

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """The SDK is asynchronous, so each server has an event loop in a thread of its own."""
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        return loop

    def _connected(self) -> "_Connection":
        with self._lock:
            if self._connection is None or self._connection.task.done():
                client, started = self._client(), time.monotonic()
                try:
                    self._connection = _Connection(client, self._loop)
                except Exception as error:
                    cause = self._refused_since(started) or type(_innermost(error)).__name__
                    if cause in (401, 403, 404):
                        said = f'The MCP server "{self._name}" answered {cause}.'
                        raise Blocked(f"{said} Check its address and its key.") from error
                    raise Unavailable(
                        f'Cannot reach the MCP server "{self._name}": {cause}.'
                    ) from error
            return self._connection

    async def _record_refusal(self, response: Any) -> None:
        """The SDK reports an HTTP error as if the tool had failed, so the status is kept here."""
        status = response.status_code
        if response.request.method == "POST" and (status in _REFUSALS or status >= 500):
            self._refusal = (time.monotonic(), status)

    def _refused_since(self, moment: float) -> int | None:
        when, status = self._refusal
        return status if when >= moment else None

    def _client(self) -> Any:
        try:
            import httpx2
            from mcp import Client, StdioServerParameters
            from mcp.client.streamable_http import streamable_http_client
        except ImportError:
            raise Blocked("MCP tools need the SDK on the workers: pip install 'mcp>=2'") from None
        if isinstance(self._address, str):
            headers, hooks = bearer(self._key_env), {"response": [self._record_refusal]}
            http = httpx2.AsyncClient(headers=headers, timeout=None, event_hooks=hooks)
            return Client(streamable_http_client(self._address, http_client=http))
        command, *arguments = self._address
        env = {name: secret(name) for name in self._env}
        return Client(
            StdioServerParameters(command=command, args=arguments, env=env, cwd=self._folder)
        )


class _Connection:
    """Open until its `task` ends. The SDK's context must be left by the task that entered it."""

    def __init__(self, client: Any, loop: asyncio.AbstractEventLoop) -> None:
        self.client = client
        listed: Future[list[Any]] = Future()
        self.task = asyncio.run_coroutine_threadsafe(self._stay_open(listed), loop)
        if not wait([listed, self.task], _CONNECTING_SECONDS, FIRST_COMPLETED).done:
            self.task.cancel()
            raise TimeoutError
        self.tools = (listed if listed.done() else self.task).result()

    async def _stay_open(self, listed: Future[list[Any]]) -> Any:
        async with self.client:
            tools, cursor = [], None
            for _ in range(_MOST_PAGES):
                page = await self.client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    break
            listed.set_result(tools)
            await asyncio.Event().wait()


def _text_of(result: Any) -> str:
    """Structured content is shown only where there is no text, which usually repeats it."""
    texts = [getattr(getattr(part, "resource", part), "text", None) for part in result.content]
    lines = [
        _placeholder(part) if text is None else text
        for part, text in zip(result.content, texts, strict=True)
    ]
    if result.structured_content is not None and not any(texts):
        lines.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(lines)


def _placeholder(part: Any) -> str:
    return f"(a link to {part.uri})" if part.type == "resource_link" else f"({part.type} left out)"


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
