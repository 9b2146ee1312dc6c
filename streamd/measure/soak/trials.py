"""A soak from end to end: find or start the server, run a plan against it, and judge the run."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from streamd.errors import StreamdError
from streamd.measure.local_daemon import local_daemon
from streamd.measure.soak.call import Destination
from streamd.measure.soak.plan import MAX_STREAMS, Limits, Plan
from streamd.measure.soak.playlist import Clip
from streamd.measure.soak.run import Run, run_plan
from streamd.measure.soak.server import await_better_model, await_second_pass, server_facts
from streamd.measure.soak.trends import Figures
from streamd.measure.soak.verdict import judge, summarise
from streamd.urls import socket_url, without_secrets

_ATTEMPTS = 2  # A trial that is not valid is repeated once.
_REVISION_DRAIN_S = 90  # A second pass may hold a segment for a minute before it gives it up.


async def find_capacity(holds: Callable[[int], Awaitable[bool]], first: int) -> int:
    """Doubles from `first` until a trial fails, then halves the gap. 0 if not even one stream holds."""
    held, failed, streams = 0, None, first
    while failed is None or failed - held > max(1, held // 50):
        if await holds(streams):
            held = streams
        else:
            failed = streams
        if held == MAX_STREAMS:
            break
        streams = min(2 * held, MAX_STREAMS) if failed is None else (held + failed) // 2
    return held


@dataclass(frozen=True)
class Soak:
    """If `target` has no URL, each trial starts a daemon with `serve_arguments`.

    `revisions` is None to ask for them if the server has a second pass. `progress` gives what shows a running plan.
    """

    target: Destination
    serve_arguments: Sequence[str]
    revisions: bool | None
    clips: Sequence[Clip]
    limits: Limits
    progress: Callable[[Plan], AbstractContextManager[Callable[[Run], None]]]

    @asynccontextmanager
    async def _server(self) -> AsyncIterator[Destination]:
        if self.target.url:
            yield self.target
            return
        async with local_daemon(self.serve_arguments) as daemon:
            address, dialect = urlsplit(daemon.url)._replace(path="").geturl(), self.target.dialect
            yield replace(self.target, url=socket_url(address, dialect.path, dialect.parameters))

    async def trial(self, plan: Plan) -> Figures:
        async with self._server() as target:
            await await_better_model(target)
            facts = await server_facts(target)
            is_offered = target.dialect.has_revisions and facts.get("refine_model")
            if is_offered if self.revisions is None else self.revisions:
                await await_second_pass(target)
                plan = replace(plan, revisions=True, drain_s=_REVISION_DRAIN_S)
                target = replace(target, url=socket_url(target.url, parameters={"revisions": "true"}))
            if plan.turns:
                target = replace(target, url=socket_url(target.url, parameters={"turns": "true"}))
            with self.progress(plan) as show:
                run = await run_plan(target, self.clips, plan, show)
        figures = summarise(run)
        return {"server": without_secrets(target.url), "server_facts": facts, **judge(figures, self.limits), **figures}

    async def search(self, plan: Plan, tell: Callable[[str], None]) -> Figures:
        """The result of the largest trial that held, or of one stream if none did."""
        results: dict[int, Figures] = {}
        trials = []

        async def holds(streams: int) -> bool:
            # With a limit set, a daemon does not turn speakers away by its own estimate, which is what is tested here.
            arguments = [*self.serve_arguments, f"--max-streams={streams + plan.deaf + plan.uploads}"]
            soak = replace(self, serve_arguments=arguments, limits=replace(self.limits, refusals_allowed=False))
            for _ in range(_ATTEMPTS):
                results[streams] = result = await soak.trial(replace(plan, streams=streams))
                p95_s, verdict = result["checks"][0]["value"], result["verdict"]
                trials.append([streams, p95_s, verdict])
                tell(f"{streams} streams: p95 {p95_s} s, {verdict}")
                if verdict != "not valid":
                    return bool(verdict == "pass")
            raise StreamdError(f"the generator cannot keep time with {streams} streams; run it on another machine")

        capacity = await find_capacity(holds, plan.streams)
        # The smallest trial that failed is what set the capacity.
        first_failure = results.get(min((streams for streams in results if streams > capacity), default=0))
        capped = bool(first_failure and first_failure["connections"]["refused"])
        return {**results[max(capacity, 1)], "capacity": capacity, "capped": capped, "trials": trials}
