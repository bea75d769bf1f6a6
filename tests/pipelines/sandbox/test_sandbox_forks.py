"""Checks are forked from one server, and yet none can see or affect the next."""

import errno
import os
import secrets
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from reflexq.pipelines.errors import Unavailable
from reflexq.pipelines.sandbox import interpreter, runner
from reflexq.pipelines.sandbox.limits import Limits
from reflexq.pipelines.sandbox.runner import run_limited
from tests.pipelines.checks.judging import python
from tests.pipelines.sandbox.test_sandbox import assert_refused, has_ended, wait_for

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the fork server"),
    pytest.mark.slow,
]

WAITS_FOR_A_FILE = """
import os, time
open(f"{os.getpid()}.pid", "w").close()
while not os.path.exists("go"): time.sleep(0.01)
"""


def seen_inside(expression: str, code: str = "import os, random, sys") -> str:
    feedback = python(code, f"raise ValueError({expression})").feedback
    assert feedback.startswith("ValueError: ")
    return feedback.splitlines()[0].removeprefix("ValueError: ")


def the_server() -> psutil.Process:
    server = psutil.Process(int(seen_inside("os.getppid()")))
    assert server.ppid() == os.getpid()
    return server


def kill(server: psutil.Process) -> None:
    server.kill()
    wait_for(lambda: has_ended(server.pid))


@pytest.fixture
def running_check(tmp_path, monkeypatch):
    """A check that goes on until the block ends, and its process."""

    @contextmanager
    def running():
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        with ThreadPoolExecutor(1) as pool:
            verdict = pool.submit(python, WAITS_FOR_A_FILE, timeout=60)
            marker = wait_for(lambda: next(tmp_path.glob("*/*.pid"), None))
            try:
                yield verdict, psutil.Process(int(marker.stem))
            finally:
                if not verdict.done():
                    (marker.parent / "go").touch()

    return running


def test_each_check_has_its_own_process_and_folder_from_one_server_with_one_thread():
    seen = [
        seen_inside("os.getppid(), os.getpid(), hash(os.getcwd())").split(", ") for _ in range(3)
    ]
    servers, processes, folders = map(set, zip(*seen, strict=True))
    assert (len(servers), len(processes), len(folders)) == (1, 3, 3)
    assert the_server().num_threads() == 1


def test_what_one_check_changes_is_gone_for_the_next():
    state = (
        "math.pi, hasattr(builtins, 'left'), 'wave' in sys.modules, os.environ.get('LEFT'), "
        "os.umask(0), sys.getrecursionlimit(), signal.getsignal(signal.SIGTERM), os.listdir()"
    )
    imports = "import builtins, math, os, signal, sys"
    changes = f"""{imports}, wave
math.pi = builtins.left = 3
os.environ["LEFT"] = "1"
os.umask(0o177)
sys.setrecursionlimit(500)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
open("left", "w").close()
"""
    before = seen_inside(state, imports)
    changed = seen_inside(state, changes)
    assert all(map(str.__ne__, before.split(", "), changed.split(", ")))
    assert seen_inside(state, imports) == before


def test_one_checks_limits_do_not_bind_the_next():
    assert "memory limit" in python("x = bytes(200 << 20)", memory_mb=64).feedback
    assert python("x = bytes(200 << 20)").passed


def test_no_two_checks_draw_the_same_random_numbers():
    assert python("import random\nrandom.seed(1)").passed
    assert len({seen_inside("random.random()") for _ in range(3)}) == 3


def test_a_check_holds_no_descriptor_of_the_server_or_of_another_check(running_check):
    with running_check() as (_, other):
        held = {fd.name: os.readlink(fd) for fd in Path(f"/proc/{other.pid}/fd").iterdir()}
        opened = "import os\nopened = [n for n in range(1024) if os.path.exists(n)]"
        assert seen_inside("opened", opened) == "[0, 1, 2, 3]"
    kinds = {number: target.partition(":")[0] for number, target in held.items()}
    assert kinds == {"0": os.devnull, "1": "pipe", "2": "pipe", "3": "pipe"}


def test_a_check_can_touch_neither_the_server_nor_another_check(running_check):
    server = the_server()
    with running_check() as (verdict, other):
        for pid in (server.pid, other.pid):
            assert_refused(
                f"os.kill({pid}, 9)",
                f"open('/proc/{pid}/mem', 'r+b')",
                f"os.listdir('/proc/{pid}/fd')",
                f"resource.prlimit({pid}, resource.RLIMIT_NOFILE, (0, 0))",
            )
        assert_refused(f"os.listdir({other.cwd()!r})")
    assert verdict.result().passed
    assert the_server() == server


def test_the_server_keeps_nothing_of_a_task_or_of_the_workers_keys(monkeypatch):
    key, text = secrets.token_hex(16), secrets.token_hex(16)
    kill(the_server())
    monkeypatch.setenv("OPENAI_API_KEY", key)
    server = the_server()
    descriptors = server.num_fds()
    assert text in python(f"print({text!r})", f"raise ValueError({text!r})", text).feedback
    memory = writable_memory_of(server.pid)
    assert b"PYTHONHASHSEED=0" in memory
    assert (key.encode() in memory, text.encode() in memory) == (False, False)
    wait_for(lambda: server.num_fds() <= descriptors and not server.children())


def writable_memory_of(pid: int) -> bytes:
    regions = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    spans = [[int(end, 16) for end in span.split("-")] for span, mode, *_ in regions if "w" in mode]
    with open(f"/proc/{pid}/mem", "rb") as memory:
        return b"".join(os.pread(memory.fileno(), end - start, start) for start, end in spans)


def test_a_forked_check_finds_what_a_new_interpreter_would(monkeypatch):
    code = "import gc, os, signal, sys\nsys.stdout.reconfigure(encoding='utf-8')"
    state = (
        "sorted(os.environ), os.environ['HOME'] == os.getcwd(), sys.argv, sys.stdin.read(), "
        "hash('a'), gc.isenabled(), signal.getsignal(signal.SIGCHLD), signal.set_wakeup_fd(-1)"
    )
    forked = seen_inside(state, code)
    monkeypatch.setattr(runner, "FORKS", False)
    assert seen_inside("os.getppid()") == str(os.getpid())
    assert seen_inside(state, code) == forked


def test_a_server_that_dies_takes_its_checks_with_it_blames_no_answer_and_is_restarted(
    running_check,
):
    server = the_server()
    with running_check() as (verdict, process):
        server.kill()
        with pytest.raises(Unavailable, match="fork server has ended"):
            verdict.result()
        wait_for(lambda: has_ended(process.pid))
    assert the_server() != server


def test_a_server_that_cannot_start_says_why():
    with pytest.raises(Unavailable, match=r"No module named 'reflexq\.pipelines\.absent'"):
        run_limited("reflexq.pipelines.absent:run", {}, Limits())


def test_a_server_that_cannot_fork_is_unavailable_and_stays_up(monkeypatch):
    def start(*arguments):
        *python, boot, mode, entry, control = command(*arguments)
        refuse = f"import os, runpy, sys\ndef fork(): raise OSError({errno.EAGAIN}, '')\n"
        run = "os.fork = fork\ndel sys.argv[0]\nrunpy.run_path(sys.argv[0], run_name='__main__')"
        return [*python, "-c", refuse + run, boot, mode, entry, control]

    kill(the_server())
    command, others = interpreter.command, set(psutil.Process().children())
    monkeypatch.setattr(interpreter, "command", start)
    for _ in range(2):
        with pytest.raises(Unavailable, match=r"Could not start a process.*temporarily"):
            python("x = 1")
    [server] = set(psutil.Process().children()) - others
    kill(server)


def test_the_server_outlives_the_thread_that_started_it():
    kill(the_server())
    with ThreadPoolExecutor(1) as pool:
        server = pool.submit(the_server).result()
    assert the_server() == server


def test_the_server_dies_with_its_worker_even_if_the_worker_has_forked():
    script = """
import os, sys
from tests.pipelines.sandbox.test_sandbox_forks import the_server
server = the_server().pid
if os.fork():
    print(server, flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    root = Path(__file__).parents[3]
    with subprocess.Popen([sys.executable, "-c", script], cwd=root, **pipes) as worker:
        server = int(worker.stdout.readline())
        assert not has_ended(server)
        worker.kill()
        wait_for(lambda: has_ended(server))
