"""What a process learns from its environment. docs/reference.md is made from it."""

import hashlib
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from reflexq.memory.index.embedder import DEFAULT_EMBEDDER
from reflexq.pipelines.errors import InputError, nearest
from reflexq.pipelines.models.routes import BaseUrl
from reflexq.pipelines.options import Options
from reflexq.pipelines.plugins.loading import is_file

OPENAI_URL = "https://api.openai.com/v1"

# Socket paths end near 104 bytes, and Redis's goes into URLs that libraries unquote differently.
_PLAIN_PATH = re.compile(r"[\w./-]{1,80}", re.ASCII)
# Kubernetes sets such variables for every service whose name starts with ours.
_SERVICE_LINK = re.compile(r".*(SERVICE_(HOST|PORT)|PORT_\d+_|PORT=tcp://)")


def _starting_with(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        if not url.startswith(schemes):
            raise ValueError(f"it must start with {' or '.join(schemes)}")
        return url

    return AfterValidator(check)


def sendable(key: str) -> str:
    """Refuses a malformed key early: an HTTP library would quote it, escaped, in an error."""
    text = key.strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("it holds a line break or a character that no key has. Copy it again.")
    return text


def _sendable(key: SecretStr) -> SecretStr:
    return SecretStr(sendable(key.get_secret_value()))


def _unguessable(key: SecretStr) -> SecretStr:
    if len(key.get_secret_value()) < 32:
        raise ValueError("it needs at least 32 characters. Use what `openssl rand -hex 32` prints.")
    return key


def _absolute(path: Path) -> Path:
    return path.expanduser().resolve()


def _absolute_if_folder(name: str) -> str:
    return str(_absolute(Path(name))) if Path(name).expanduser().is_dir() else name


def _plugin_names(given: object) -> list[str]:
    names = given if isinstance(given, list | tuple) else str(given).split(",")
    stripped = (name for name in (str(name).strip() for name in names) if name)
    return [str(_absolute(Path(name))) if is_file(name) else name for name in stripped]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="REFLEXQ_", env_ignore_empty=True, frozen=True)

    home: Annotated[Path, AfterValidator(_absolute)] = Path("~/.reflexq")
    """Data, logs and converted models."""
    redis_url: Annotated[str, _starting_with("redis://", "rediss://", "unix://")] | None = Field(
        default=None, repr=False
    )
    """`redis://`, `rediss://` or `unix://`. Without it, the local stack is used."""
    chroma_url: Annotated[str, _starting_with("http://", "https://")] | None = None
    """With a Redis of your own, actors need it for `--memory retrieved`."""
    config: Annotated[Path, AfterValidator(_absolute)] | None = None
    """A file of [endpoints, prices and daily budgets](endpoints.md) for every batch."""
    embedder: Annotated[str, AfterValidator(_absolute_if_folder)] = DEFAULT_EMBEDDER
    """A hub name, a folder or `ENDPOINT:MODEL`. See [how to change it](memory.md#the-embedder)."""
    plugins: Annotated[list[str], NoDecode, BeforeValidator(_plugin_names)] = []
    """[Your own components](extending.md), with commas between them."""
    allow_unsandboxed: bool = False
    """Run generated code where there is no [isolation](security.md#the-sandbox)."""
    code_key: Annotated[SecretStr, AfterValidator(_unguessable)] | None = None
    """32 characters or more. A deployment's workers run the [functions](security.md#functions) of
    clients that have the same one."""
    lease_seconds: Annotated[float, Field(ge=1)] = 15
    """How long a frozen or cut-off worker keeps its steps."""
    flower_address: str = "127.0.0.1"
    """Where Flower listens."""
    flower_port: Annotated[int, Field(ge=1, le=65535)] = 5555
    """Its port."""
    flower_password: SecretStr | None = None
    """For the user `reflexq`. Else one is made up, and kept in `REFLEXQ_HOME/flower-password`."""
    dashboard_address: str = "127.0.0.1"
    """Where the [dashboard](monitoring.md#access) listens."""
    dashboard_port: Annotated[int, Field(ge=0, le=65535)] = 5556
    """Its port. 0 picks a free one."""
    dashboard_token: Annotated[SecretStr, AfterValidator(_sendable)] | None = None
    """16 characters or more. Else one is made up, and kept in `REFLEXQ_HOME/dashboard-token`."""
    dashboard_hosts: str = ""
    """Further host names that it answers to, with commas between them."""
    api_key: Annotated[SecretStr, AfterValidator(_sendable)] | None = Field(
        default=None, validation_alias="OPENAI_API_KEY"
    )
    """Sent only to [the URL that it is paired with](security.md#keys)."""
    base_url: BaseUrl | None = Field(default=None, validation_alias="OPENAI_BASE_URL")
    """The default for `--base-url`."""

    @property
    def key(self) -> str | None:
        return (self.api_key.get_secret_value() or None) if self.api_key else None

    @property
    def models(self) -> Path:
        return self.home / "models"

    @cached_property
    def files(self) -> Path:
        """A worker's cached copies of batches' attachments."""
        return self.home / "files"

    def heartbeat(self, process: str) -> Path:
        """A file that a worker role or beat touches every few seconds, for health checks."""
        return self.home / "run" / f"{process}.alive"

    @cached_property
    def sockets(self) -> Path:
        """The folder of the local stack's sockets, which only this user may enter."""
        folder = self.home / "run"
        if _PLAIN_PATH.fullmatch(str(folder)):
            return folder
        digest = hashlib.sha256(os.fsencode(self.home)).hexdigest()[:12]
        return Path("/tmp") / f"reflexq-{os.getuid()}-{digest}"

    @property
    def ledger_url(self) -> str:
        return self.redis_url or f"unix://{self.sockets / 'redis.sock'}"


def _check_variables() -> None:
    """Refuses a misspelt REFLEXQ_ variable. One unlike any setting may be the user's `key_env`."""
    known = {
        name: str(field.validation_alias or f"REFLEXQ_{name.upper()}")
        for name, field in Settings.model_fields.items()
    }
    for variable, value in os.environ.items():
        prefix, _, name = variable.lower().partition("_")
        is_ours = value and prefix == "reflexq" and not _SERVICE_LINK.match(f"{variable}={value}")
        if not is_ours or variable.upper() in known.values():
            continue
        if name in Options.model_fields and name not in known:
            raise InputError(f'{variable} is not read. Give "{name}" as an option, or in --config.')
        if close := nearest(name, known, likeness=0.73):
            raise InputError(f'{variable} is not read. Did you mean "{known[close[0]]}"?')


def load_settings(**given: object) -> Settings:
    """Settings from the environment, overridden by those given that are not None."""
    _check_variables()
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        # The value is left out, since it may hold a password.
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        variable = name if name.isupper() else f"REFLEXQ_{name.upper()}"
        raise InputError(f"{variable}: {fault['msg'].removeprefix('Value error, ')}") from None
