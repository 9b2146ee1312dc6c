from collections import namedtuple

import pytest
from services import free_port, redis_server
from talks import node

Fleet = namedtuple("Fleet", "one two")


@pytest.fixture(scope="module", params=["sqlite", "redis"])
async def fleet(request, tmp_path_factory):
    """One daemon with SQLite, or two that share Redis."""
    folder = tmp_path_factory.mktemp("fleet")
    if request.param == "sqlite":
        async with node(folder) as daemon:
            yield Fleet(daemon, daemon)
    else:
        with redis_server(port := free_port(), folder):
            async with node(folder / "1", port) as one, node(folder / "2", port) as two:
                yield Fleet(one, two)


@pytest.fixture(params=["sqlite", "redis"])
def redis_port(request, tmp_path):
    """It is None for SQLite."""
    if request.param == "sqlite":
        yield None
    else:
        with redis_server(port := free_port(), tmp_path):
            yield port
