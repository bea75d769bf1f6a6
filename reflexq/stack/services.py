"""How Redis, Chroma and Flower start, for the local stack, Procfile and Docker alike."""

import fcntl
import os
import secrets
import sys
from collections.abc import Callable
from importlib.metadata import entry_points
from pathlib import Path
from urllib.parse import unquote, urlsplit

from reflexq.pipelines.common.iri_grammar import deferring_iri_grammar
from reflexq.pipelines.errors import Blocked, InputError
from reflexq.stack.chroma_setup import discard_if_unfit, write_config
from reflexq.stack.damage import mend_if_damaged
from reflexq.stack.redis_binary import fetch_redis
from reflexq.workers.settings.environment import Settings
from reflexq.workers.settings.supervisor_socket import require_private

FLOWER_USER = "reflexq"

_SHORTEST_TOKEN = 16


def prepare_home(settings: Settings) -> None:
    for folder in (settings.home, settings.sockets, settings.home / "run", settings.home / "logs"):
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot create {folder}: {error.strerror}. Set REFLEXQ_HOME to a folder of yours."
            ) from None
    require_private(settings.sockets)


def serve_redis(settings: Settings) -> None:
    """Become a Redis server at the ledger's URL that keeps every write and evicts nothing."""
    url = urlsplit(settings.ledger_url)
    config = {"appendonly": "yes", "save": "", "maxmemory-policy": "noeviction"}
    # A replica would otherwise keep its first copy in a file, which no deletion rewrites.
    config["repl-diskless-load"] = "swapdb"
    if url.scheme == "unix":
        config |= {"port": "0", "unixsocket": url.path, "unixsocketperm": "600"}
    elif url.scheme == "redis" and url.hostname:
        config |= {"bind": url.hostname, "port": str(url.port or 6379)}
    else:
        raise InputError("REFLEXQ_REDIS_URL must be a redis:// or unix:// URL to be served here.")
    if url.password:
        config["requirepass"] = unquote(url.password)
    program = fetch_redis(settings.home)
    folder = _claim_folder(settings, "redis")
    # What a killed Redis had half rewritten would keep its text through every later deletion.
    for draft in folder.glob("temp-*"):
        draft.unlink()
    mend_if_damaged(settings, folder, program)
    os.chdir(folder)
    # On standard input, the password is in no file and in no process listing.
    reader, writer = os.pipe()
    os.write(writer, "".join(f'{k} "{_escaped(v)}"\n' for k, v in config.items()).encode())
    os.close(writer)
    os.dup2(reader, 0)
    os.execv(program, [program, "-"])


def serve_chroma(settings: Settings) -> None:
    url = urlsplit(settings.chroma_url or "")
    if url.scheme != "http" or not url.hostname:
        raise InputError("Set REFLEXQ_CHROMA_URL to the http:// address to serve Chroma at.")
    folder = _claim_folder(settings, "chroma")
    discard_if_unfit(folder)
    # By default it logs every request: some kilobytes for each trial.
    os.environ.setdefault("RUST_LOG", "warn")
    sys.argv = ["chroma", "run", str(write_config(folder, url.hostname, url.port or 80))]
    with deferring_iri_grammar():
        serve = entry_points(group="console_scripts")["chroma"].load()
    serve()


def serve_flower(settings: Settings) -> None:
    os.environ["FLOWER_BASIC_AUTH"] = f"{FLOWER_USER}:{flower_password(settings)}"
    address = [f"--address={settings.flower_address}", f"--port={settings.flower_port}"]
    celery = [sys.executable, "-P", "-m", "celery", "--app=reflexq.workers.app"]
    # By default it hides `kwargs`, which holds the task, the trial and the batch.
    columns = "--tasks_columns=name,uuid,kwargs,state,result,exception,received,runtime,worker"
    os.execv(sys.executable, [*celery, "flower", *address, columns])


SERVICES: dict[str, Callable[[Settings], None]] = {
    "redis": serve_redis,
    "chroma": serve_chroma,
    "flower": serve_flower,
}


def flower_password(settings: Settings) -> str:
    """The one that is set, else one made up on first use and kept in a private file."""
    if settings.flower_password:
        password = settings.flower_password.get_secret_value()
        if "," in password:  # Flower would read it as two logins.
            raise InputError("REFLEXQ_FLOWER_PASSWORD cannot hold a comma.")
        return password
    return _generated_secret(settings.home / "flower-password", 12)


def dashboard_token(settings: Settings) -> str:
    """The one that is set, else one generated on first use and kept in a private file."""
    if settings.dashboard_token is None:
        return _generated_secret(settings.home / "dashboard-token", 24)
    token = settings.dashboard_token.get_secret_value()
    if len(token) < _SHORTEST_TOKEN:
        raise InputError(
            f"REFLEXQ_DASHBOARD_TOKEN needs at least {_SHORTEST_TOKEN} characters. "
            "Unset it to have one made up, or use what `openssl rand -hex 16` prints."
        )
    return token


def _generated_secret(path: Path, size: int) -> str:
    path.touch(mode=0o600)
    if not path.read_text().strip():
        path.write_text(secrets.token_urlsafe(size))
    return path.read_text().strip()


def _claim_folder(settings: Settings, service: str) -> Path:
    """The service's data folder, locked for the life of the process: two servers would ruin it."""
    folder = settings.home / service
    folder.mkdir(mode=0o700, exist_ok=True)
    lock = os.open(settings.home / f"{service}.lock", os.O_CREAT | os.O_WRONLY, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Blocked(
            f"Another {service} server is using {folder}. Stop it first: with `reflexq down` if "
            f"it is the local stack's, or else where `reflexq serve {service}` was started."
        ) from None
    os.set_inheritable(lock, True)
    return folder


def _escaped(value: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in value.encode())
