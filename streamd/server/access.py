"""Who may use the daemon: the token, viewers' keys, and the checks that keep other accounts and sites out."""

import hmac
import ipaddress
import os
import socket
import ssl
import sys
from collections.abc import Sequence
from enum import Enum, auto
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from websockets import Subprotocol

from streamd.config import Settings
from streamd.errors import SettingsError, one_line
from streamd.server.accounts import Accounts

_SCHEMES = ("bearer", "token")
_ROOT_UID = 0


class Needs(Enum):
    """What opens a route. The daemon's token opens every one."""

    NOTHING = auto()
    TOKEN = auto()
    ROOM_KEY = auto()
    METRICS_TOKEN = auto()


class Refusal(NamedTuple):
    status: HTTPStatus
    reason: str  # This is a label in the metrics.
    message: str


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def hostname(authority: str) -> str:
    try:
        return (urlsplit(f"//{authority}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _among(secret: bytes, offered: Sequence[str]) -> bool:
    return any(hmac.compare_digest(each.encode(errors="replace"), secret) for each in offered)


def _offered_tokens(headers: Headers, query: str) -> list[str]:
    schemes = [value.partition(" ") for value in headers.getlist("Authorization")]
    offered = [token.strip() for scheme, _, token in schemes if scheme.lower() in _SCHEMES]
    # A browser can set no header on a WebSocket but this one.
    protocols = [each.strip() for value in headers.getlist("Sec-WebSocket-Protocol") for each in value.split(",")]
    offered += [each.removeprefix("openai-insecure-api-key.") for each in protocols]
    return offered + [value for name, value in parse_qsl(query) if name == "token"]


def select_subprotocol(_: object, offered: Sequence[Subprotocol]) -> Subprotocol | None:
    """A browser that sends its token as a subprotocol needs the one beside it named in the answer."""
    return next((each for each in offered if each in (*_SCHEMES, "realtime")), None)


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        if settings.tls_key:
            raise SettingsError("tls_key needs tls_cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise SettingsError(
            f"cannot use {settings.tls_cert} for TLS; tls_cert and tls_key must be a matching pair of PEM files "
            f"with no passphrase ({one_line(error)})"
        ) from error
    return context


class Access:
    def __init__(self, settings: Settings) -> None:
        self._token = settings.secret.encode() if settings.secret else None
        self._metrics_token = settings.metrics_token.get_secret_value().encode() if settings.metrics_token else None
        if not (self._token or settings.allow_anonymous or is_loopback(settings.host)):
            raise SettingsError(
                f"other machines could reach {settings.host}: set STREAMD_TOKEN, or pass --allow-anonymous"
            )
        self.origins = {origin.lower().rstrip("/") for origin in settings.allowed_origins}
        self._hosts = {"localhost", settings.host.lower(), *(hostname(host) for host in settings.allowed_hosts)}
        if not is_loopback(settings.host):
            self._hosts.add(socket.gethostname().lower())
        is_private = sys.platform == "linux" and not (self._token or settings.allow_anonymous)
        self._accounts = Accounts() if is_private else None

    async def check_account(self, request: HTTPConnection) -> Refusal | None:
        """With no token, rooms are for the daemon's own user and root, who could read their file anyway."""
        if self._accounts is None:
            return None
        client, server = request.scope["client"], request.scope["server"]
        uid = await self._accounts.uid_of(client, server) if client and server else None
        if uid in (os.geteuid(), _ROOT_UID):
            return None
        cause = "it cannot tell which account this is" if uid is None else "this is another account"
        message = f"a daemon with no token opens rooms only to its own user, and {cause}; set a token in STREAMD_TOKEN"
        return Refusal(HTTPStatus.FORBIDDEN, "account", message)

    def viewer_key(self, room: str, salt: str) -> str:
        """Empty where there is no token. No name holds a line break, so no other room and salt give this key."""
        subject = f"viewer:{room}\n{salt}" if salt else f"viewer:{room}"
        return hmac.digest(self._token, subject.encode(), "sha256")[:16].hex() if self._token else ""

    def has_viewer_key(self, offered: Sequence[str], room: str, salt: str) -> bool:
        return bool(self._token) and _among(self.viewer_key(room, salt).encode(), offered)

    def check(self, headers: Headers, query: str, needs: Needs) -> Refusal | None:
        """A refusal with the status 401 is the only one that a viewer's key can overcome."""
        hosts = [host.lower() for host in headers.getlist("Host")]
        # A page can point its own name at this machine. It cannot do that with an address, nor guess a token.
        if not self._token and not all(name in self._hosts or _address(name) for name in map(hostname, hosts)):
            return Refusal(HTTPStatus.FORBIDDEN, "host", "this Host is not allowed; add it to allowed_hosts")
        own = {f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts}
        if not {origin.lower() for origin in headers.getlist("Origin")} <= own | self.origins:
            return Refusal(HTTPStatus.FORBIDDEN, "origin", "this Origin is not allowed; add it to allowed_origins")
        if not self._opens(headers, query, needs):
            message = "the token is missing or wrong; send 'Authorization: Bearer TOKEN' or ?token=TOKEN"
            return Refusal(HTTPStatus.UNAUTHORIZED, "token", message)
        return None

    def _opens(self, headers: Headers, query: str, needs: Needs) -> bool:
        accepted = [self._token] if self._token else []
        if needs is Needs.METRICS_TOKEN and self._metrics_token:
            accepted.append(self._metrics_token)
        if needs is Needs.NOTHING or not accepted:
            return True
        offered = _offered_tokens(headers, query)
        return any(_among(secret, offered) for secret in accepted)
