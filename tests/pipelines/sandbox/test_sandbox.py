"""Every file, socket and process that the code reaches for here is made by the test itself."""

import errno
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from reflexq.pipelines.checks import run_checks
from reflexq.pipelines.context import Context, Host
from reflexq.pipelines.errors import Blocked, Unavailable
from reflexq.pipelines.sandbox import forked, runner
from reflexq.pipelines.sandbox.runner import isolation
from reflexq.pipelines.task import Task
from tests.pipelines.checks.judging import python

pytestmark = pytest.mark.slow

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="a promise made only on Linux")


def assert_refused(*attempts: str) -> None:
    """Each statement must fail for want of permission, and not for a slip in the test."""
    form = "try:\n    {0}\nexcept PermissionError: pass\nelse: raise ValueError({0!r})"
    tests = [form.format(attempt) for attempt in attempts]
    assert python("import fcntl, os, resource, socket, subprocess", tests).feedback == ""


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@pytest.fixture(
    autouse=True, params=sorted({runner.FORKS, False}), ids=["fresh", "forked"].__getitem__
)
def route(request, monkeypatch):
    monkeypatch.setattr(runner, "FORKS", request.param)


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "60"], env={"SECRET": "1", "PATH": os.defpath}) as process:
        yield process
        process.kill()


def test_this_machine_isolates_code():
    assert isolation() in ("landlock+seccomp", "sandbox-exec")


def test_ordinary_code_works_inside():
    script = """
import asyncio, hashlib, os, sqlite3, tempfile, threading, time, uuid, numpy
threads = [threading.Thread(target=time.sleep, args=(0.1,)) for _ in range(100)]
for thread in threads: thread.start()
for thread in threads: thread.join()
with tempfile.TemporaryDirectory() as folder:
    sqlite3.connect(f"{folder}/a.db").executescript("CREATE TABLE t (a)").connection.close()
    os.rename(f"{folder}/a.db", f"{folder}/b.db")
assert asyncio.run(asyncio.to_thread(numpy.linalg.det, numpy.eye(2))) == 1
print(hashlib.sha256(uuid.uuid4().bytes).hexdigest(), "中文", file=open(os.devnull, "w"))
"""
    assert python(script).feedback == ""


def test_code_can_neither_read_nor_change_the_users_files(tmp_path):
    file = tmp_path / "notes.txt"
    file.write_text("private")
    before, path = file.stat(), repr(str(file))
    assert_refused(
        f"open({path})",
        f"open({path}, 'a')",
        f"open({path} + '.new', 'w')",
        f"os.listdir({str(tmp_path)!r})",
        f"os.open({path}, os.O_ACCMODE | os.O_TRUNC)",
        f"os.truncate({path}, 0)",
        f"os.chmod({path}, 0o777)",
        f"os.chown({path}, os.getuid(), -1)",
        f"os.utime({path}, (0, 0))",
        f"os.link({path}, 'mine')",
        f"os.remove({path})",
        f"open({__file__!r})",
    )
    assert file.stat() == before


def test_code_sees_none_of_the_workers_environment(monkeypatch):
    monkeypatch.setenv("A_SECRET", "1")
    assert python("import os", "assert 'A_SECRET' not in os.environ").passed


def test_code_reaches_no_socket():
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(f"{folder}/s", family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        datagrams.bind(f"{folder}/d")
        assert_refused(
            f"socket.socket().connect({tcp.getsockname()})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'', {tcp.getsockname()})",
            f"socket.socket(socket.AF_UNIX).connect('{folder}/s')",
            f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'', '{folder}/d')",
        )


@linux_only
def test_code_can_neither_see_nor_touch_another_process(bystander):
    assert_refused(
        f"open('/proc/{bystander.pid}/environ')",
        f"open('/proc/{bystander.pid}/mem')",
        f"os.kill({bystander.pid}, 9)",
        f"fcntl.fcntl(1, fcntl.F_SETOWN, {bystander.pid})",
        f"resource.prlimit({bystander.pid}, resource.RLIMIT_NOFILE, (0, 0))",
        f"os.setpriority(os.PRIO_PROCESS, {bystander.pid}, 10)",
    )
    assert bystander.poll() is None


def test_code_starts_no_process_and_is_told_so():
    assert_refused("os.fork() or os._exit(0)", "os.execv('/bin/sleep', ['sleep', '0'])")
    assert "no new processes" in python("import subprocess\nsubprocess.run('true')").feedback


@linux_only
def test_code_cannot_raise_its_limits():
    code = "import resource\nresource.setrlimit(resource.RLIMIT_AS, (-1, -1))"
    assert "not allowed to raise" in python(code).feedback


def test_an_endless_loop_is_told_where_it_was():
    answer = "def spin(n):\n    while n:\n        try: sum(range(1000))\n        except: pass"
    verdict = python(answer, ["spin(0)", "spin(1)"], timeout=0.2)
    assert verdict.score == 0.5
    assert "time limit of 0.2 s.\nAt line " in verdict.feedback
    assert verdict.feedback.endswith("In the test: spin(1)")


@pytest.mark.parametrize(
    ("code", "limits", "feedback"),
    [
        ("sum(range(10 ** 12))", {"timeout": 0.1}, "time limit"),
        ("import time\ntime.sleep(60)", {"timeout": 0.1}, "time limit"),
        ("while True: print('x' * 1000)", {}, "output limit"),
        ("f = open('f', 'w')\nf.seek(10 ** 9)\nf.write('x')\nf.close()", {}, "file size limit"),
        ("for n in range(9): open(str(n), 'w').truncate(10 ** 7)", {}, "disk limit"),
        pytest.param(
            "x = []\nwhile True: x.append([0])",
            {"memory_mb": 64},
            "memory limit of 64 MB",
            marks=linux_only,
        ),
        pytest.param(
            "import threading, time\nfor _ in range(250):\n"
            "    threading.Thread(target=time.sleep, args=(9,)).start()\ntime.sleep(9)",
            {},
            "limit of 200 threads",
            marks=linux_only,
        ),
    ],
)
def test_exceeding_a_limit_is_a_wrong_answer_that_says_so(code, limits, feedback):
    assert feedback in python(code, **limits).feedback


def test_waiting_for_a_turn_does_not_count_against_the_time_limit():
    with ThreadPoolExecutor(16) as pool:
        verdicts = pool.map(
            lambda n: python(f"x = {n}", f"assert x == {n}", timeout=0.2), range(16)
        )
        assert all(verdict.passed for verdict in verdicts)


def test_the_scratch_folder_is_removed_whatever_was_put_in_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    python("import os\nos.mkdir('shut', 0)\nfor _ in range(1100): os.mkdir('d'); os.chdir('d')")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["runner.isolation()", "None"])
def test_code_does_not_outlive_a_killed_worker(tmp_path, method):
    answer = "import os, time\nopen(f'{os.getpid()}.pid', 'w')\ntime.sleep(60)"
    script = f"""
from reflexq.pipelines.checks import run_checks
from reflexq.pipelines.context import Context, Host
from reflexq.pipelines.sandbox import runner
from reflexq.pipelines.task import Task
method = {method}
runner.isolation = lambda: method
runner.FORKS = {runner.FORKS}
context = Context(Task(prompt="Do it."), host=Host(allow_unsandboxed=True))
run_checks([{{"type": "python"}}], {answer!r}, context)
"""
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment) as worker:
        try:
            marker = wait_for(lambda: next(tmp_path.glob("*/*.pid"), None))
            sandboxed = psutil.Process(int(marker.stem))
        finally:
            worker.kill()
    wait_for(lambda: has_ended(sandboxed.pid))


def has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_without_isolation_code_runs_only_if_the_user_opts_in(monkeypatch, tmp_path):
    monkeypatch.setattr(runner, "isolation", lambda: None)
    marker = tmp_path / "pid"
    answer = (
        "import pathlib, subprocess\n"
        f"pathlib.Path({str(marker)!r}).write_text(str(subprocess.Popen(['sleep', '60']).pid))"
    )
    check, task = ([{"type": "python"}], answer), Task(prompt="Do it.")
    with pytest.raises(Blocked, match="REFLEXQ_ALLOW_UNSANDBOXED=1"):
        run_checks(*check, Context(task))
    assert not marker.exists()
    assert run_checks(*check, Context(task, host=Host(allow_unsandboxed=True))).passed
    wait_for(lambda: has_ended(int(marker.read_text())))


def test_the_probe_notices_isolation_that_does_not_hold():
    assert not runner._holds("no such method")


def test_a_machine_that_cannot_start_a_process_is_unavailable(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EAGAIN, "Resource temporarily unavailable")

    isolation()
    forked._servers.stop()
    monkeypatch.setattr(subprocess, "Popen", refuse)
    with pytest.raises(Unavailable, match="Could not start a process"):
        python("x = 1")
