"""HTTP responses, with the headers that keep their content from being taken for anything else."""

from collections.abc import Mapping
from http import HTTPStatus

from websockets import Headers, Response

_ALWAYS = {
    "Connection": "close",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'",
}
_BY_STATUS = {
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "5"},
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
}


def respond(status: HTTPStatus, text: str, kind: str = "text/plain", headers: Mapping[str, str] = {}) -> Response:
    body = (text + "\n" * (status != HTTPStatus.OK)).encode(errors="replace")
    described = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
    return Response(
        status, status.phrase, Headers(_ALWAYS | _BY_STATUS.get(status, {}) | described | {**headers}), body
    )
