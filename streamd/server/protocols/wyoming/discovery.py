"""Announces the Wyoming port by mDNS, which is how Home Assistant discovers a service."""

import asyncio
import logging
import re
import socket

from zeroconf import Error as ZeroconfError
from zeroconf import IPVersion, ServiceInfo
from zeroconf.asyncio import AsyncZeroconf

from streamd.errors import one_line
from streamd.server.addresses import lan_address

log = logging.getLogger(__name__)

SERVICE_TYPE = "_wyoming._tcp.local."
_MAX_MACHINE_CHARACTERS = 40


async def announce(host: str, port: int, stopping: asyncio.Event) -> None:
    """Until `stopping`, and only on the network that the port can be reached from. A failure is logged."""
    machine = re.sub(r"[^A-Za-z0-9-]", "-", socket.gethostname().partition(".")[0])[:_MAX_MACHINE_CHARACTERS]
    name = f"streamd-{machine}-{port}"
    try:
        address = lan_address() if host in ("0.0.0.0", "::") else await asyncio.to_thread(socket.gethostbyname, host)
        if address is None:
            raise OSError("this machine has no address on a local network")
        info = ServiceInfo(
            SERVICE_TYPE, f"{name}.{SERVICE_TYPE}", port, parsed_addresses=[address], server=f"{name}.local."
        )
        async with AsyncZeroconf([address], ip_version=IPVersion.V4Only) as zeroconf:
            await zeroconf.async_register_service(info, allow_name_change=True)
            await stopping.wait()
    except (OSError, RuntimeError, ZeroconfError) as error:
        log.warning("cannot announce Wyoming by mDNS (%s); give Home Assistant the address by hand", one_line(error))
