"""The backend as beat has it: inside the local stack, and working to orders read from Redis."""

from pydantic import SecretStr

from reflexq.backend import Backend
from reflexq.pipelines.options import Options
from reflexq.stack.hold import Hold
from reflexq.workers.control import Control
from reflexq.workers.settings import OPENAI_URL, Settings


class _NoHold(Hold):
    """Talks to the supervisor without holding it: a hold from inside would never end."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.started = set()

    def attend(self, batch: str) -> None:
        """`reflexq up` answers for every batch."""


class BeatBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._no_hold = _NoHold(settings)

    @property
    def hold(self) -> Hold:
        return self._no_hold

    @property
    def may_work(self) -> bool:
        """A client can keep the local stack going after `reflexq up` has ended."""
        return not self.is_local or bool(self.hold.describe()["lasting"])

    def pair(self, batch: str | None, given_url: str | None = None) -> None:
        """A schedule's URL was read from the ledger, so no key is paired with it."""

    def calling(self, options: Options) -> "BeatBackend":
        """A backend for calls from this process, with a key only if one is paired with the URL."""
        url = options.base_url or self.settings.base_url or OPENAI_URL
        key = standing_key(self.settings, url)
        return BeatBackend(self.settings.model_copy(update={"api_key": key and SecretStr(key)}))


def standing_key(settings: Settings, url: str) -> str | None:
    """The key that goes to this URL for any batch: that of `reflexq up`, or else our own."""
    if settings.redis_url:
        return settings.key if url == (settings.base_url or OPENAI_URL) else None
    with Control(settings.sockets) as control:
        key: str | None = control.ask("key", batch=None, url=url)["key"]
    return key
