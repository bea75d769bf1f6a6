"""The `python` tool: a script's output, from the sandbox."""

from typing import Annotated, ClassVar

from pydantic import Field

from reflexq.pipelines.checks.base import Seconds
from reflexq.pipelines.context import Context
from reflexq.pipelines.errors import TaskFault
from reflexq.pipelines.sandbox.limits import Limits
from reflexq.pipelines.sandbox.runner import run_isolated
from reflexq.pipelines.tools.base import Arguments, Tool, Toolbox, one_text

_HARNESS = "reflexq.pipelines.checks.python.script:run"
_DESCRIPTION = "Runs a Python script and gives what it prints. Each run starts afresh."
# Allows for the wait for a free sandbox. The sandbox enforces the script's own timeout.
_QUEUE_SECONDS = 3600


class PythonTool(Toolbox):
    runs_code: ClassVar[bool] = True

    setup: str = ""
    timeout: Seconds = 10
    memory_mb: Annotated[int, Field(ge=64, le=1 << 20)] = 1024

    def tools(self) -> list[Tool]:
        deadline = _QUEUE_SECONDS + 2 * self.timeout
        return [Tool("python", _DESCRIPTION, one_text("code"), self._run, deadline)]

    def _run(self, arguments: Arguments, context: Context) -> str:
        job = {"code": str(arguments["code"]), "setup": self.setup, "memory_mb": self.memory_mb}
        limits = Limits(cpu_seconds=self.timeout, memory_mb=self.memory_mb)
        outcome = run_isolated(
            _HARNESS, job, limits, allow_unsandboxed=context.host.allow_unsandboxed
        )
        reported = outcome.latest()
        if reported.get("setup"):
            raise TaskFault(f"The python tool's setup failed: {reported['setup']}")
        stopped = outcome.stopped and f"The code {outcome.stopped}."
        parts = [reported.get("printed", "").rstrip(), reported.get("error"), stopped]
        return "\n".join(filter(None, parts)) or "The code ran and printed nothing. Use print()."
