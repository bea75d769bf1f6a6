"""Who may use the dashboard: requests need the token, a known Host and the same origin."""

import hmac
import re
from ipaddress import ip_address

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

EVERYWHERE = ("0.0.0.0", "::")

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
        "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With "no-referrer", browsers would give our own forms the origin "null".
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_HOST = re.compile(r"(?:\[(?P<ip>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::(?P<port>\d{1,5}))?")


class Access:
    """`hosts` are further names that it is reached by, with commas between them."""

    def __init__(self, token: str, address: str, hosts: str) -> None:
        self._token = token
        self._session = hmac.new(token.encode(), b"session", "sha256").hexdigest()
        named = ("localhost", "127.0.0.1", "::1", address, *hosts.split(","))
        self._hosts = {name.strip().lower() for name in named}
        self._is_everywhere = address in EVERYWHERE

    def require_own_site(self, request: Request) -> None:
        """Guards against DNS rebinding, by the Host header, and against cross-site requests."""
        name = host_of(request)
        if name not in self._hosts and not (self._is_everywhere and _is_address(name)):
            raise HTTPException(
                403, f'"{name}" is not a name of this dashboard. Add it to REFLEXQ_DASHBOARD_HOSTS.'
            )
        if _is_from_elsewhere(request):
            raise HTTPException(
                403, "This request came from another site. Put the address in the address bar."
            )

    def is_token(self, given: str) -> bool:
        return _same(given.strip(), self._token)

    def admits(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.is_token(bearer)
        # Browsers add cookies unasked, so a POST must also have an Origin header.
        has_origin = request.method != "POST" or "origin" in request.headers
        return has_origin and _same(request.cookies.get(_cookie(request), ""), self._session)

    def sign_in(self, request: Request, response: Response) -> Response:
        # A platform's router ends TLS. Whoever forges its header only restricts their own cookie.
        secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
        response.set_cookie(
            _cookie(request), self._session, httponly=True, samesite="strict", secure=secure
        )
        return response


def host_of(request: Request) -> str:
    host = _host(request)
    return host["ip"] or host["name"]


def _host(request: Request) -> re.Match[str]:
    if host := _HOST.fullmatch(request.headers.get("host", "").lower()):
        return host
    raise HTTPException(400, "The Host header is missing or malformed.")


def _cookie(request: Request) -> str:
    """Cookies ignore ports, and one machine may have several dashboards."""
    return f"reflexq-{_host(request)['port'] or 'session'}"


def _is_from_elsewhere(request: Request) -> bool:
    origin, host = request.headers.get("origin"), _host(request)[0]
    is_foreign = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
    return is_foreign or request.headers.get("sec-fetch-site") not in (None, "none", "same-origin")


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())
