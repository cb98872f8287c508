"""Each HTTP client must behave alike with no interception, when it is observed, and when that is played back."""

import asyncio
import gzip
import io
import ssl
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import anyio
import botocore.session
import httpx
import httpx2
import pytest
import requests
from botocore.awsrequest import AWSRequest
from botocore.httpsession import URLLib3Session
from wire_kit import BINARY, site, watching

from relevo.agents.wire import Chunk, Response

NO_CA = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _tls(ca):
    return ssl.create_default_context(cafile=ca) if ca else NO_CA


def _method(body):
    return "GET" if body is None else "POST"


def with_httpx(url, body=None, timeout=5, ca=None, on_chunk=bool):
    options = {"content": body, "timeout": timeout, "verify": _tls(ca), "follow_redirects": True}
    with httpx.stream(_method(body), url, **options) as response:
        return response.status_code, b"".join(filter(on_chunk, response.iter_bytes()))


def with_async_httpx2(url, body=None, timeout=5, ca=None, on_chunk=bool):
    async def send():
        client = httpx2.AsyncClient(timeout=timeout, verify=_tls(ca), follow_redirects=True)
        async with client, client.stream(_method(body), url, content=body) as response:
            return response.status_code, b"".join([part async for part in response.aiter_bytes() if on_chunk(part)])

    return asyncio.run(send())


def with_requests(url, body=None, timeout=5, ca=None, on_chunk=bool):
    response = requests.request(_method(body), url, data=body, timeout=(9, timeout), verify=ca or True, stream=True)
    return response.status_code, b"".join(filter(on_chunk, response.iter_content(None)))


def with_urllib(url, body=None, timeout=5, ca=None, on_chunk=bool):
    with urllib.request.urlopen(url, body, timeout, context=_tls(ca)) as response:
        data = b"".join(filter(on_chunk, iter(response.read1, b"")))
        return response.status, gzip.decompress(data) if "gzip" in url else data


def with_botocore(url, body=None, timeout=5, ca=None, on_chunk=bool):
    request = AWSRequest(_method(body), url, data=body, stream_output=True).prepare()
    response = URLLib3Session(timeout=timeout, verify=ca or True).send(request)
    return response.status_code, b"".join(filter(on_chunk, response.raw.stream(decode_content=True)))


def with_aiohttp(url, body=None, timeout=5, ca=None, on_chunk=bool):
    async def send():
        session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=timeout))
        async with session, session.request(_method(body), url, data=body, ssl=_tls(ca)) as response:
            return response.status, b"".join([part async for part in response.content.iter_any() if on_chunk(part)])

    return asyncio.run(send())


each_client = pytest.mark.parametrize(
    "fetch", [with_httpx, with_async_httpx2, with_requests, with_urllib, with_botocore, with_aiohttp]
)


def outcome(fetch, *args, **options):
    try:
        return fetch(*args, **options)
    except Exception as error:
        return type(error)


def observed_and_played(fetch, server, url, **options):
    """Checks that the three agree. Returns the observed exchanges."""
    expected = outcome(fetch, url, **options)
    with watching() as observed:
        assert outcome(fetch, url, **options) == expected
    server.seen.clear()
    with watching(*[exchange.response for exchange in observed], offline=True) as played:
        assert outcome(fetch, url, **options) == expected
    assert not server.seen
    assert [(each.request, each.response.body, each.response.ending) for each in played] == [
        (each.request, each.response.body, each.response.ending) for each in observed
    ]
    return observed


@each_client
@pytest.mark.parametrize(
    "path, status, body, ending",
    [
        ("binary", 200, BINARY, "clean"),
        ("gzip", 200, b"plain words", "clean"),
        ("empty", 204, b"", "clean"),
        ("unframed", 200, b"until the end", "clean"),
        ("drop", None, b"", "broken"),
        ("break", 200, b"data: 1\n\n", "broken"),
        ("hang", None, b"", "silence"),
        ("stall", 200, b"data: 1\n\n", "silence"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_played_response_reads_as_the_real_one(fetch, path, status, body, ending):
    timeout = 0.15 if ending == "silence" else 5
    with site() as server:
        *_, exchange = observed_and_played(fetch, server, f"{server.url}/{path}?a=1", timeout=timeout)
    assert (exchange.request.url, exchange.request.timeout) == (f"{server.url}/{path}?a=1", timeout)
    assert (exchange.response.status, exchange.response.body, exchange.response.ending) == (status, body, ending)


@each_client
def test_a_refused_connection_is_played_as_one(fetch):
    with site() as server:
        pass
    [exchange] = observed_and_played(fetch, server, server.url + "/echo")
    assert exchange.response.ending == "refused"


@pytest.mark.parametrize("fetch", [with_httpx, with_requests, with_urllib, with_aiohttp])
def test_each_hop_of_a_redirect_is_an_exchange(fetch):
    with site() as server:
        exchanges = observed_and_played(fetch, server, server.url + "/redirect")
    assert [exchange.response.status for exchange in exchanges] == [302, 200]


def test_zstd_is_undone():
    with site() as server:
        [exchange] = observed_and_played(with_httpx, server, server.url + "/zstd")
    assert exchange.response.body == b"plain words"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("tls") / "site.pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=site"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", path, "-out", path]
    subprocess.run(command.split() + options, check=True, capture_output=True)
    return path


@each_client
def test_https_is_seen_and_still_verified(fetch, certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with site(tls) as server:
        [exchange] = observed_and_played(fetch, server, server.url + "/echo", body=b"\xffhi", ca=certificate)
        untrusted = outcome(fetch, server.url + "/echo")
        with watching():
            assert outcome(fetch, server.url + "/echo") == untrusted
    assert issubclass(untrusted, Exception) and not server.seen
    assert (exchange.request.url, exchange.request.body) == (server.url + "/echo", b"\xffhi")
    assert exchange.response.body == b"got \xffhi"


@each_client
def test_a_chunk_reaches_the_program_before_the_next_is_sent(fetch):
    with site() as server, watching() as exchanges:
        _, body = fetch(server.url + "/events", timeout=2, on_chunk=lambda _: server.go_on.set() or True)
    assert body == b"data: 1\n\ndata: 2\n\n"
    assert [chunk.data for chunk in exchanges[0].response.chunks] == [b"data: 1\n\n", b"data: 2\n\n"]


def test_a_kept_connection_carries_real_and_answered_requests_in_turn():
    answer = Response(200, chunks=(Chunk(0, b"played"),))
    with site() as server, watching(None, answer, None, None) as exchanges, requests.Session() as session:
        texts = [session.post(server.url + "/echo", data=iter([b"0\r\n\r\n", b"b"])).content for _ in range(4)]
    assert texts == [b"got 0\r\n\r\nb", b"played", b"got 0\r\n\r\nb", b"got 0\r\n\r\nb"]
    assert [exchange.response.body for exchange in exchanges] == texts
    assert {exchange.request.body for exchange in exchanges} == {b"0\r\n\r\nb"}


def test_an_upload_that_expects_100_continue_is_seen_whole():
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}
    with site() as server, watching(Response(200)) as exchanges:
        s3 = botocore.session.Session().create_client("s3", endpoint_url=server.url, **keys)
        s3.put_object(Bucket="b", Key="k", Body=io.BytesIO(b"content"))
    assert exchanges[0].request.body == b"content" and not server.seen


def test_a_compressed_request_is_seen_plain():
    with watching(Response(200)) as exchanges:
        httpx.post("http://127.0.0.1:1", content=gzip.compress(b"words"), headers={"content-encoding": "gzip"})
    assert exchanges[0].request.body == b"words"


@pytest.mark.anyio
async def test_a_cancelled_request_ends_in_silence():
    with watching(Response(ending="silence"), offline=True) as exchanges, anyio.move_on_after(0.01):
        await httpx.AsyncClient(timeout=None).get("http://127.0.0.1:1")
    assert exchanges[0].response.status is None and exchanges[0].response.ending == "silence"


def test_a_request_is_traced_through_tasks_and_pools_to_the_users_lines():
    def get():
        httpx.get("http://127.0.0.1:1")

    async def in_anyio():
        await anyio.to_thread.run_sync(get)

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        await asyncio.gather(asyncio.to_thread(get), asyncio.to_thread(httpx.get, "http://127.0.0.1:1"))
        await asyncio.create_task(in_anyio())

    with watching(*[Response(200)] * 3, root=Path(__file__).parent, offline=True) as exchanges:
        asyncio.run(main())
    origins = [exchange.origin for exchange in exchanges]
    here = "test_a_request_is_traced_through_tasks_and_pools_to_the_users_lines"
    assert [[frame.function for frame in origin.stack if frame.file == "test_clients.py"] for origin in origins] == [
        ["get", "main", here],
        ["main", here],
        ["get", "in_anyio", "main", here],
    ]
    assert [origin.depth for origin in origins] == [1, 0, 1]
    assert {origin.lineage[0] for origin in origins} == {1}
    assert len({origin.lineage[1] for origin in origins}) == len({origin.lineage[2] for origin in origins}) == 3


def test_a_client_is_patched_when_it_is_imported_and_not_before():
    program = """
import sys
from relevo.agents.wire import Response, intercept

class Teapot:
    def answer(self, exchange): return Response(418)
    def ended(self, exchange): pass

with intercept(Teapot(), offline=True):
    print({"httpx", "httpx2", "aiohttp", "urllib3"} & set(sys.modules))
    import httpx, requests
    print(httpx.get("https://127.0.0.1:1").status_code, requests.get("https://127.0.0.1:1").status_code)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["set()", "418", "418"]
