import gc
import os
import re
import secrets
import signal
import sys
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from reflexq import Client
from reflexq.backend import Backend
from reflexq.stack.redis_binary import fetch_redis
from reflexq.workers.queues import ROLES
from reflexq.workers.settings.environment import load_settings
from tests.support import CACHE, ROOT

_QUICK = "not server and not slow"
_SLOW_FILE = re.compile(r"^pytestmark = .*\bmark\.slow\b", re.MULTILINE)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A background job ignores Ctrl-C, and nohup a hang-up. The commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# Without cached bytecode, each of the hundreds of processes that tests start compiles the package.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# By default, the collector would walk the objects of every imported library again and again.
gc.set_threshold(50_000, 20, 100)


def pytest_ignore_collect(collection_path, config):
    """Merely importing the slow files loads torch, which takes longer than most tests do."""
    if config.option.markexpr == _QUICK and collection_path.suffix == ".py":
        return bool(_SLOW_FILE.search(collection_path.read_text("utf-8"))) or None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "redis_on_path" in item.fixturenames:
            item.add_marker(pytest.mark.server)
    # The tests that ask for more time go first, so that none runs on alone at the end.
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test sees the developer's keys, servers or lessons."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("OPENAI_", "ANTHROPIC_", "REFLEXQ_", "OTEL_", "FORCE_COLOR")):
                patch.delenv(name)
        patch.setenv("REFLEXQ_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("REFLEXQ_PLUGINS", str(ROOT / "tests" / "pipelines" / "plugins" / "plugin.py"))
        patch.setenv("REFLEXQ_DASHBOARD_PORT", "0")
        patch.setenv("COLUMNS", "200")
        yield


@pytest.fixture(scope="session")
def redis_on_path():
    """Fetched once for all runs, so that each test's fresh home does not fetch it again."""
    folder = os.path.dirname(fetch_redis(CACHE))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", folder, prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def stack(_isolated, redis_on_path):
    """Real Redis, Chroma and workers, shared by the tests that do them no harm."""
    with closing(Backend(load_settings(), lasting=True)) as backend:
        backend.hold.start("redis")
        backend.hold.start("chroma", *ROLES)
        yield backend


@pytest.fixture
def client(stack):
    with Client() as client:
        yield client


@pytest.fixture
def fresh_home(redis_on_path, tmp_path, monkeypatch):
    """A home with no stack running, and leases short enough to wait out."""
    home = tmp_path / "home"
    monkeypatch.setenv("REFLEXQ_HOME", str(home))
    monkeypatch.setenv("REFLEXQ_LEASE_SECONDS", "4")
    return home


@pytest.fixture
def name():
    """A batch id or namespace that no other test uses."""
    return f"test-{secrets.token_hex(4)}"
