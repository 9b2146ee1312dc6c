"""What a daemon's metrics say about it. Another kind of server has none, and is measured all the same."""

import asyncio

from streamd.errors import ServerError
from streamd.measure.scrape import metric_samples, scrape
from streamd.measure.soak.call import Destination

_SECOND_PASS = "streamd_second_pass"
_REFINED = "streamd_second_pass_segments_total:"
_POLL_S = 0.5
_LONGEST_LOAD_S = 1_800  # The larger model may have to be downloaded.


async def metrics_of(target: Destination) -> dict[str, float]:
    return await scrape(target.url, target.metrics_token or target.token)


async def server_facts(target: Destination) -> dict[str, str]:
    """The labels of `streamd_info`, such as the version and the models."""
    samples = await metric_samples(target.url, target.metrics_token or target.token)
    return next((each.labels for each in samples if each.name == "streamd_info"), {})


async def await_second_pass(target: Destination) -> None:
    """A daemon is ready before its larger model is, and a soak must not time that model's loading."""
    for _ in range(round(_LONGEST_LOAD_S / _POLL_S)):
        metrics = await metrics_of(target)
        if metrics.get(f"{_SECOND_PASS}:absent"):
            raise ServerError("the daemon has no second pass, or its larger model failed; see its log")
        if not metrics.get(f"{_SECOND_PASS}:loading"):
            return
        await asyncio.sleep(_POLL_S)
    raise ServerError(f"the daemon's larger model did not load in {_LONGEST_LOAD_S // 60} minutes")


async def await_better_model(target: Destination) -> None:
    """Nor must it time the first model where a better one is about to take over."""
    for _ in range(round(_LONGEST_LOAD_S / _POLL_S)):
        if not (await metrics_of(target)).get("streamd_better_model:loading"):
            return
        await asyncio.sleep(_POLL_S)


def second_pass_outcomes(before: dict[str, float], after: dict[str, float]) -> dict[str, int]:
    """How many segments had each outcome between two scrapes."""
    counts = {name: round(count - before.get(name, 0)) for name, count in after.items() if name.startswith(_REFINED)}
    return {name.removeprefix(_REFINED): count for name, count in counts.items()}
