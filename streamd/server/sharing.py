"""The key, the links and the QR code that bring viewers to a room."""

import re
import socket
from urllib.parse import quote, urlsplit

import segno
from starlette.requests import Request
from starlette.responses import Response

from streamd.server.access import Access, hostname, is_loopback
from streamd.server.addresses import Machine, this_machine
from streamd.server.protocols.native.request import room_name
from streamd.server.responses import respond_json
from streamd.server.service import Service

_EVERY_ADDRESS = {"0.0.0.0": socket.AF_INET, "::": socket.AF_INET6}
_MAX_HOST_CHARACTERS = 260
_REMEDY = "Set public_url to the address at which viewers reach the daemon."


def address_for_viewers(asked: str, arrived_at: tuple[str, int], machine: Machine) -> tuple[str, str | None]:
    """For a speaker who opened `asked`, a name that only their own machine can use. Returns a host and any warning."""
    address, port = arrived_at
    asked_port = re.search(r":(\d+)$", asked)
    is_forwarded = not is_loopback(address) or (asked_port and asked_port[1] != str(port))
    interface = next(iter(machine.interfaces), None)
    if is_forwarded or (machine.in_container and not (interface and interface.is_hardware)):
        return asked, f"In a container, or behind a forwarded port, the daemon cannot tell its own address. {_REMEDY}"
    if interface is None:
        return asked, "This machine has no network address on which the daemon listens. For IPv4, use --host 0.0.0.0."
    if ":" in interface.address:
        return f"[{interface.address}]:{port}", "This link needs IPv6. If a phone cannot open it, use --host 0.0.0.0."
    doubt = f"The daemon is in a container, so check that a phone can open this link. {_REMEDY}"
    return f"{interface.address}:{port}", doubt if machine.in_container else None


def _is_local(host: str) -> bool:
    return is_loopback(hostname(host)) or hostname(host) in _EVERY_ADDRESS


async def share(service: Service, access: Access, request: Request) -> Response:
    return await _links(service, access, request, room_name(request.query_params.get("room", "")))


async def renew_key(service: Service, access: Access, request: Request) -> Response:
    room = request.path_params["room"]
    await service.rooms.renew_key(room)
    return await _links(service, access, request, room)


async def _links(service: Service, access: Access, request: Request, room: str) -> Response:
    settings, headers = service.settings, request.headers
    scheme = "https" if settings.tls_cert or "https" in headers.getlist("X-Forwarded-Proto") else "http"
    host, warning = headers.get("Host", "localhost")[:_MAX_HOST_CHARACTERS], None
    # The speaker opens localhost, because browsers give the microphone only to secure pages. Phones cannot.
    if not settings.public_url and _is_local(host) and (family := _EVERY_ADDRESS.get(settings.host)):
        host, warning = address_for_viewers(host, request.scope["server"], this_machine(family))
    base = (settings.public_url or f"{scheme}://{host}").rstrip("/")
    key = access.viewer_key(room, await service.rooms.key_salt(room)) if settings.secret else ""
    query = f"?key={key}" if key else ""
    links = {page: f"{base}/{page}/{quote(room, safe='')}{query}" for page in ("watch", "overlay")}
    code = segno.make(links["watch"], micro=False).svg_data_uri(border=2, light="#fff", omitsize=True)
    facts = {**links, "key": key, "qr": code, "local": _is_local(urlsplit(base).netloc)}
    return respond_json(facts | {"warning": warning} if warning else facts)
