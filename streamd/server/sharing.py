"""/v1/share: the links and the QR code that bring viewers to a room."""

import ipaddress
import json
import socket
from http import HTTPStatus
from urllib.parse import parse_qsl, quote, urlsplit

import psutil
import segno
from websockets import Response
from websockets.asyncio.server import ServerConnection

from streamd.server.access import Access, hostname, is_loopback
from streamd.server.protocol import room_name
from streamd.server.responses import respond
from streamd.server.service import Service

_VIRTUAL = ("docker", "br-", "veth", "virbr", "vmnet", "utun", "tun", "vEthernet")


def _lan_address() -> str | None:
    """This machine's likeliest address on the local network."""
    states = psutil.net_if_stats()
    found = [
        (name.startswith(_VIRTUAL), not address.is_private, str(address))
        for name, entries in psutil.net_if_addrs().items()
        for address in [ipaddress.IPv4Address(each.address) for each in entries if each.family == socket.AF_INET]
        if name in states and states[name].isup and not address.is_loopback and not address.is_link_local
    ]
    return min(found)[2] if found else None


def share(service: Service, access: Access, connection: ServerConnection, query: str) -> Response:
    assert connection.request
    settings, headers = service.settings, connection.request.headers
    room = room_name(dict(parse_qsl(query)).get("room", ""))
    secure = settings.tls_cert or "https" in headers.get_all("X-Forwarded-Proto")
    scheme, host = "https" if secure else "http", next(iter(headers.get_all("Host")), "localhost")[:260]
    # The speaker opens localhost, because browsers give the microphone only to secure pages. Phones cannot.
    if is_loopback(hostname(host)) and settings.host in ("0.0.0.0", "::") and (address := _lan_address()):
        host = f"{address}:{connection.local_address[1]}"
    base = (settings.public_url or f"{scheme}://{host}").rstrip("/")
    key = access.viewer_key(room)
    links = {page: f"{base}/{page}/{quote(room, safe='')}{f'?key={key}' * bool(key)}" for page in ("watch", "overlay")}
    code = segno.make(links["watch"], micro=False).svg_data_uri(border=2, light="#fff", omitsize=True)
    facts = {**links, "key": key, "qr": code, "local": is_loopback(hostname(urlsplit(base).netloc))}
    return respond(HTTPStatus.OK, json.dumps(facts), "application/json")
