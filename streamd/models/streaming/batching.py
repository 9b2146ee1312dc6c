"""Runs many streams' routines side by side, so that their requests reach the network as batches."""

from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, TypeVar

Request = TypeVar("Request")
Answer = TypeVar("Answer")
Result = TypeVar("Result")


def run_together(
    routines: Mapping[int, Generator[Request, Answer, Result]],
    serve: Callable[[list[tuple[int, Request]]], Iterable[tuple[int, Answer]]],
) -> list[Result]:
    """Each routine's result, in their order. Routines, requests and answers are known by their stream's slot.

    `serve` is given every request that is waiting, and answers at least one. The others wait for its next call.
    """
    requests: dict[int, Request] = {}
    results: dict[int, Result] = {}
    answers: Mapping[int, Any] = dict.fromkeys(routines)  # A generator is started with None.
    while answers:
        for slot, answer in answers.items():
            try:
                requests[slot] = routines[slot].send(answer)
            except StopIteration as finished:
                results[slot] = finished.value
                requests.pop(slot, None)
        answers = dict(serve(list(requests.items()))) if requests else {}
    return [results[slot] for slot in routines]
