"""Which account is at the other end of a TCP connection within this machine. Only Linux can tell."""

import asyncio
import ipaddress
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import NamedTuple, Self

# These are from sock_diag(7) and netlink(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_HEADER = struct.Struct("=IHHII")  # nlmsghdr
_REQUEST = struct.Struct("=BBxxI")  # inet_diag_req_v2, up to its socket id
_SOCKET_ID = struct.Struct("!HH16s16sIQ")  # inet_diag_sockid
_ANSWER = struct.Struct("=xB62xII")  # The state, the uid and the inode in an inet_diag_msg.
_ANY_STATE, _NO_COOKIE = 2**32 - 1, 2**64 - 1
_TCP_LISTEN = 10
_ANSWER_BYTES = 4_096

_TABLES = Path("/proc/net")
_TABLE_READS = 3  # The kernel may skip a row when other sockets close during a read.
_UID_COLUMN, _INODE_COLUMN = 7, 9


class Endpoint(NamedTuple):
    address: IPv4Address | IPv6Address
    port: int

    @classmethod
    def of(cls, name: tuple[str, int]) -> Self:
        address = ipaddress.ip_address(name[0])
        return cls(getattr(address, "ipv4_mapped", None) or address, name[1])


class Accounts:
    """Asks sock_diag, whose cost does not grow with the number of sockets, or else searches the tables in /proc."""

    def __init__(self) -> None:
        self._has_sock_diag = _has_sock_diag()
        self._searching = asyncio.Lock()  # Searches take turns, so that they hold one thread at most.

    async def uid_of(self, client: tuple[str, int], server: tuple[str, int]) -> int | None:
        """None if there is no telling, as for a client on another machine, or one that has closed its socket."""
        ends = Endpoint.of(client), Endpoint.of(server)
        with suppress(OSError):
            if self._has_sock_diag:
                return _ask_sock_diag(*ends)
            async with self._searching:
                return await asyncio.to_thread(_search_tables, *ends)
        return None


def _has_sock_diag() -> bool:
    """A kernel without it can answer as if a socket did not exist, so it is asked about one that does."""
    with suppress(OSError), socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
        client.connect(server.getsockname())
        return _ask_sock_diag(Endpoint.of(client.getsockname()), Endpoint.of(server.getsockname())) is not None
    return False


def _ask_sock_diag(client: Endpoint, server: Endpoint) -> int | None:
    if sys.platform != "linux":
        return None
    family = socket.AF_INET if client.address.version == 4 else socket.AF_INET6
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ANY_STATE)
    request += _SOCKET_ID.pack(client.port, server.port, client.address.packed, server.address.packed, 0, _NO_COOKIE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + request)
        answer = kernel.recv(_ANSWER_BYTES, socket.MSG_DONTWAIT)  # The kernel answers before `send` returns.
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A closed socket has no inode, and its uid can read as root's. For one that is gone, the kernel answers with
    # whatever listens on its port.
    return int(uid) if inode and state != _TCP_LISTEN else None


def _search_tables(client: Endpoint, server: Endpoint) -> int | None:
    for _ in range(_TABLE_READS):
        for table, ends in _rows_to_find(client, server):
            with suppress(FileNotFoundError), table.open() as rows:
                if row := next((row.split() for row in rows if ends in row), None):
                    return int(row[_UID_COLUMN]) if int(row[_INODE_COLUMN]) else None
    return None


def _rows_to_find(client: Endpoint, server: Endpoint) -> Iterator[tuple[Path, str]]:
    """An IPv6 socket can reach an IPv4 address, and is then listed with that address mapped."""

    def written(end: Endpoint, prefix: bytes) -> str:
        words = struct.iter_unpack("=I", prefix + end.address.packed)
        return "".join(f"{word:08X}" for (word,) in words) + f":{end.port:04X}"

    mapped = IPv6Address("::ffff:0:0").packed[:12]
    for table, prefix in [("tcp", b""), ("tcp6", mapped)] if client.address.version == 4 else [("tcp6", b"")]:
        yield _TABLES / table, f": {written(client, prefix)} {written(server, prefix)} "
