"""Where a model's calls go, and how many may go there."""

import re
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator

from reflexq.pipelines.common.validation import Positive, Strict
from reflexq.pipelines.models.providers import PROVIDERS, Kind

_SECRET_HEADER = re.compile("auth|key|token|secret|cookie|password", re.IGNORECASE)


def check_base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.query.startswith("api-version="):
        raise ValueError("it cannot hold a query. Give api_version in its [endpoints.NAME] table.")
    if parts.username or parts.password or parts.query:
        # The URL is stored with the batch, so it must hold nothing secret. Nor may this message.
        raise ValueError("it cannot hold a login or a query. Put the key in OPENAI_API_KEY.")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f'"{url}" is not a URL such as http://localhost:8000/v1.')
    return url.rstrip("/")


def _check_variable(name: str) -> str:
    # The error leaves the value out, since a common mistake is to give the key itself.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,63}", name):
        raise ValueError("give the name of the variable that holds the key, such as MY_API_KEY.")
    return name


BaseUrl = Annotated[str, AfterValidator(check_base_url)]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]


class Limits(Strict):
    """What one endpoint will take, from all workers together."""

    max_in_flight: Positive | None = None
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None
    context_tokens: Positive | None = None


class EndpointOptions(Limits):
    """One `[endpoints.NAME]` table. It is stored with the batch, and so holds no key."""

    kind: Kind = "gateway"
    base_url: BaseUrl | None = None
    key_env: Annotated[str, AfterValidator(_check_variable)] | None = None
    key_header: HeaderName | None = None
    headers: dict[HeaderName, Annotated[str, Field(pattern=r"^[ -~]*$")]] = {}
    api_version: Annotated[str, Field(pattern=r"^[A-Za-z0-9.-]+$")] | None = None

    @field_validator("headers")
    @classmethod
    def _not_secret(cls, headers: dict[str, str]) -> dict[str, str]:
        if secret := next(filter(_SECRET_HEADER.search, headers), None):
            raise ValueError(f'they are stored, so give "{secret}" as key_header, with a key_env.')
        return headers

    def with_defaults(self) -> Self:
        """A provider's usual key goes by default only to the provider's own address."""
        provider = PROVIDERS[self.kind]
        url = self.base_url or provider.url
        key_env = self.key_env or (provider.key_env if provider.url in (None, url) else None)
        return self.model_copy(update={"base_url": url, "key_env": key_env})


class Route(NamedTuple):
    model: str
    """The model's name at that endpoint."""
    endpoint: EndpointOptions


def with_kinds(tables: object) -> object:
    """An endpoint that is named after a kind is of that kind."""
    if not isinstance(tables, dict):
        return tables
    return {
        name: {"kind": name, **table} if name in PROVIDERS and isinstance(table, dict) else table
        for name, table in tables.items()
    }


def check_endpoints(endpoints: dict[str, EndpointOptions]) -> dict[str, EndpointOptions]:
    endpoints = {name: endpoint.with_defaults() for name, endpoint in endpoints.items()}
    first_at: dict[str, str] = {}
    for name, endpoint in endpoints.items():
        if name == "local" or not re.fullmatch(r"[\w.-]+", name):
            raise ValueError(f'"{name}" cannot name an endpoint. Give a word other than "local".')
        if endpoint.base_url is None:
            raise ValueError(f'"{name}" needs a base_url.')
        if (other := first_at.setdefault(endpoint.base_url, name)) != name:
            raise ValueError(f'"{other}" and "{name}" have one URL, which can have only one key.')
    return endpoints
