import ssl
import subprocess

import httpx
import pytest
from serving import FIRST, daemon_here, spoken
from starlette.datastructures import Headers
from support import END, converse, cut, need, pcm, transcript
from websockets import InvalidStatus

from streamd import Settings, StreamdError
from streamd.measure.local_daemon import local_daemon
from streamd.measure.scrape import http_get
from streamd.server.access import Access, Needs


def refusal(headers, query="", **settings):
    found = Access(Settings(**settings)).check(Headers(headers), query, Needs.TOKEN)
    return found and found.reason


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({"Host": "localhost:8765"}, None),
        ({"Host": "[::1]:8765"}, None),
        ({"Host": "127.0.0.1:8765", "Origin": "http://127.0.0.1:8765"}, None),
        ({"Host": "127.0.0.1:8765", "Origin": "http://127.0.0.1:3000"}, "origin"),
        ({"Host": "127.0.0.1:8765", "Origin": "null"}, "origin"),
        ({"Host": "other.test:8765", "Origin": "http://other.test:8765"}, "host"),
        ({"Host": "localhost.other.test"}, "host"),
        ({"Host": "[:"}, "host"),
    ],
)
def test_a_page_elsewhere_cannot_use_a_local_daemon(headers, reason):
    assert refusal(headers) == reason


def test_listed_origins_and_hosts_are_let_in():
    headers = {"Host": "box.test:1", "Origin": "https://app.test"}
    assert refusal(headers, allowed_origins=["https://app.test/"], allowed_hosts=["box.test"]) is None


@pytest.mark.parametrize(
    "headers",
    [
        {"Authorization": "Token sesame"},
        {"Authorization": "bearer sesame"},
        {"Sec-WebSocket-Protocol": "token, sesame"},
        {"Sec-WebSocket-Protocol": "realtime, openai-insecure-api-key.sesame"},
    ],
)
def test_each_protocols_way_to_send_the_token(headers):
    assert (refusal(headers, token="sesame"), refusal(headers, token="other")) == (None, "token")


@pytest.mark.parametrize("token", ["sesame", None])
def test_the_metrics_token_opens_metrics_and_nothing_else(token):
    def opened(query):
        return {needs for needs in Needs if not access.check(Headers(), query, needs)}

    access = Access(Settings(token=token, metrics_token="gauge"))
    assert opened("token=gauge") - opened("") == {Needs.METRICS_TOKEN}
    assert not token or opened("token=sesame") == set(Needs)


def test_another_address_needs_a_token_or_an_opt_out():
    with pytest.raises(StreamdError, match="STREAMD_TOKEN"):
        refusal({}, host="0.0.0.0")
    assert refusal({}, host="0.0.0.0", allow_anonymous=True) is None
    assert refusal({}, "token=%C3%A9", host="0.0.0.0", token="right") == "token"


async def test_a_foreign_origin_is_refused_at_the_handshake(scripted_daemon):
    with pytest.raises(InvalidStatus) as caught:
        await converse(scripted_daemon.url, [END], origin="https://other.test")
    assert caught.value.response.status_code == 403
    assert b"allowed_origins" in caught.value.response.body


async def test_a_page_on_a_listed_site_may_call_every_route_and_read_why_it_was_refused(tmp_path):
    calls = ["GET /v1/models", "GET /v1/models/a/b", "POST /v1/listen", "POST /v1/audio/translations", "GET /v1/share"]
    calls += ["GET /v1/rooms/a.srt", "PATCH /v1/rooms/a/segments/0", "DELETE /v1/rooms/a", "POST /v1/rooms/a/key"]
    async with (
        daemon_here(tmp_path, token="sesame", allowed_origins=["https://app.test"]) as daemon,
        httpx.AsyncClient(base_url=daemon.http, headers={"Origin": "https://app.test"}, trust_env=False) as page,
    ):
        for method, path in map(str.split, calls):
            asks = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": "authorization"}
            leave = await page.options(path, headers=asks)
            assert (leave.status_code, leave.headers["Access-Control-Allow-Headers"]) == (200, "authorization")
            denied = await page.options(path, headers={**asks, "Origin": "https://other.test"})
            assert denied.is_error and "Access-Control-Allow-Origin" not in denied.headers
            refused = await page.request(method, path)
            assert (refused.status_code, refused.headers["Access-Control-Allow-Origin"]) == (401, "https://app.test")
            exposed = refused.headers["Access-Control-Expose-Headers"].lower().split(", ")
            assert {"dg-error", "dg-request-id", "retry-after"} <= set(exposed)


async def test_tls_and_a_token_that_reaches_no_log(tmp_path, monkeypatch):
    need("openssl")
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", cert)
    tls = ssl.create_default_context(cafile=cert)
    variables = {"STREAMD_TOKEN": "sesame", "STREAMD_METRICS_TOKEN": "gauge", "STREAMD_LOG_LEVEL": "debug"}
    async with local_daemon(["--model", "scripted", "--tls-cert", cert, "--tls-key", key], variables) as daemon:
        assert (await converse(f"{daemon.url}?token=sesame", [END], ssl=tls))[1] == 1000
        assert (await converse(daemon.url, [END], ssl=tls, additional_headers={"Authorization": "Bearer sesame"}))[
            1
        ] == 1000
        messages, _ = await converse(f"{daemon.url}?token=sesame", [*cut(pcm(spoken(FIRST, 60)), 640), END], ssl=tls)
        assert transcript(messages) == FIRST
        assert (await converse(f"{daemon.url}?token=sesame", [bytes((16 << 20) + 1)], ssl=tls))[1] == 1009
        with pytest.raises(InvalidStatus, match="401"):
            await converse(f"{daemon.url}?token=sesame2", [END], ssl=tls)
        assert [(await http_get(daemon.url, path))[0] for path in ("/readyz", "/metrics")] == [200, 401]
        assert (await http_get(f"{daemon.url}?token=sesame", "/metrics"))[0] == 200
        assert [(await http_get(daemon.url, path, "gauge"))[0] for path in ("/metrics", "/v1/models")] == [200, 401]
    assert daemon.log
    assert not any(word in "".join(daemon.log) for word in ("sesame", "Traceback"))
