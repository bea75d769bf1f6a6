"""Checks that are someone else's code: a function, a command or an HTTP service."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import JsonValue

from reflexq.pipelines.checks.base import MAX_FEEDBACK_CHARS, failed, presentable
from reflexq.pipelines.common.deadlines import Overdue
from reflexq.pipelines.common.validation import validate
from reflexq.pipelines.components.remote import bearer, request_json, secret
from reflexq.pipelines.context import Context
from reflexq.pipelines.errors import Blocked, InputError, Interrupted, TaskFault, Unavailable
from reflexq.pipelines.task import Task, Verdict

_NO_REASON = "The answer did not pass the check."
_VERDICT_FIELDS = ("passed", "score", "feedback", "value", "weak")
_INHERITED_VARIABLES = ("HOME", "LANG", "LC_ALL", "PATH", "TMPDIR", "TZ")
_NOT_RUNNABLE = (126, 127)


def external_verdict(
    name: str,
    judge: Callable[[Context], object],
    context: Context,
    timeout: float,
    max_concurrent: int | None,
) -> Verdict:
    """The verdict is recorded, since the check may be slow, paid for or have side effects."""

    def guarded(inner: Context) -> object:
        try:
            result = inner.bounded(f"check:{name}", partial(judge, inner), timeout, max_concurrent)
            return as_verdict(result).model_dump(mode="json")
        except (Unavailable, Blocked, TaskFault, Interrupted):
            raise
        except Overdue as error:
            raise TaskFault(f'The check "{name}" {error}.') from None
        except InputError as error:
            raise TaskFault(f'The check "{name}" gave no verdict: {error}') from None
        except Exception as error:
            raise TaskFault(f'The check "{name}" raised {type(error).__name__}: {error}') from error

    return Verdict.model_validate(context.once(guarded))


def run_command(
    name: str,
    command: list[str],
    folder: Path,
    env: list[str],
    timeout: float,
    answer: str,
    arguments: JsonValue,
    context: Context,
) -> Verdict:
    """The answer goes to standard input, and never into the command."""
    with tempfile.NamedTemporaryFile("w") as about, tempfile.TemporaryFile() as output:
        json.dump(_task_fields(context.task, arguments), about)
        about.flush()
        # The worker's other variables hold keys, and the command may well run what a model wrote.
        environment = {key: os.environ[key] for key in _INHERITED_VARIABLES if key in os.environ}
        environment |= {key: secret(key) for key in env}
        environment |= {"REFLEXQ_TASK": about.name, "IDEMPOTENCY_KEY": context.idempotency_key}
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise Blocked(f'The command of the check "{name}" cannot run: {error}') from None
        if (status := _status(process, answer, timeout)) is None:
            return failed(f"Checking the answer took more than {timeout:g} s.")
        output.seek(0)
        result = output.read(100 * MAX_FEEDBACK_CHARS).decode(errors="replace").strip()
    if status == os.EX_TEMPFAIL:
        raise Unavailable(f'The check "{name}" asks to be tried later. {presentable(result)}')
    if status in _NOT_RUNNABLE:
        raise TaskFault(f'The command of the check "{name}" cannot run: {presentable(result)}')
    return Verdict(passed=status == 0, feedback=result if status else "")


def ask_service(
    name: str,
    url: str,
    key_env: str | None,
    timeout: float,
    answer: str,
    arguments: JsonValue,
    context: Context,
) -> object:
    headers = {**bearer(key_env), "Idempotency-Key": context.idempotency_key}
    body = {**_task_fields(context.task, arguments), "answer": answer}
    who = f'the service of the check "{name}"'
    reply = request_json(who, "POST", url, timeout, json=body, headers=headers)
    if not isinstance(reply, dict):
        return reply
    return {key: reply[key] for key in _VERDICT_FIELDS if key in reply}


def _status(process: "subprocess.Popen[bytes]", answer: str, timeout: float) -> int | None:
    """The exit status, or None after a timeout. The command's children are killed too."""
    with process:
        try:
            process.communicate(answer.encode(), timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode


def _task_fields(task: Task, arguments: JsonValue) -> dict[str, JsonValue]:
    return {"id": task.id, "prompt": task.prompt, "metadata": task.metadata, "arguments": arguments}


def as_verdict(result: object) -> Verdict:
    verdict = validate(Verdict, {"passed": result} if isinstance(result, bool) else result)
    feedback = "" if verdict.passed else presentable(verdict.feedback) or _NO_REASON
    return verdict.model_copy(update={"feedback": feedback})
