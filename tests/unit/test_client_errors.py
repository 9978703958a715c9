"""The errors that real clients raise against servers on loopback. Each is imported late, as some are slow to import."""

import asyncio
import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kafkasup import DecodeError
from kafkasup.worker.core.failure import Fault
from tests.support.faults import fault_of, raised_by
from tests.support.stub_server import RESET, answering, http, refusing

ELASTIC = "X-Elastic-Product: Elasticsearch"


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("GRPC_ENABLE_FORK_SUPPORT", "0")  # Or its hooks would run in the forks of later tests.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE":
        monkeypatch.setenv(name, str(tmp_path / "none"))


def url(port):
    return f"http://127.0.0.1:{port}"


def by_requests(port, timeout=20):
    import requests

    requests.get(url(port), timeout=timeout).raise_for_status()


def by_httpx(port, timeout=20):
    import httpx

    httpx.get(url(port), timeout=timeout, verify=False).raise_for_status()


def by_async_httpx(port, timeout=20):
    import httpx

    async def get():
        async with httpx.AsyncClient(timeout=timeout, verify=False) as client:
            (await client.get(url(port))).raise_for_status()

    asyncio.run(get())


def by_aiohttp(port, timeout=20):
    import aiohttp

    async def get():
        async with aiohttp.request("GET", url(port), timeout=aiohttp.ClientTimeout(timeout)) as answer:
            answer.raise_for_status()
            await answer.read()

    asyncio.run(get())


def by_urllib(port, timeout=20):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url(port), timeout=timeout) as answer:
        answer.read()


def by_urllib3(port, timeout=20):
    import urllib3

    urllib3.request("GET", url(port), timeout=timeout, retries=urllib3.Retry(1, status_forcelist=[429, 502, 503, 504]))


def by_boto3(port, timeout=20):
    import boto3
    from botocore.config import Config

    login = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "eu-west-1"}
    config = Config(retries={"total_max_attempts": 1}, read_timeout=timeout)
    with closing(boto3.client("dynamodb", endpoint_url=url(port), config=config, **login)) as client:
        client.list_tables()


def by_elasticsearch(port, timeout=20):
    from elasticsearch import Elasticsearch

    with Elasticsearch(url(port), max_retries=0, request_timeout=timeout) as client:
        client.info()


CLIENTS = by_requests, by_httpx, by_async_httpx, by_aiohttp, by_urllib, by_urllib3, by_boto3, by_elasticsearch


def fault_at(server, client, *arguments):
    with server as port:
        return fault_of(raised_by(client, port, *arguments))


@pytest.mark.parametrize("client", CLIENTS)
def test_a_service_that_is_down_busy_or_cut_off_is_an_outage(client):
    servers = {
        "refuses": refusing(),
        "hangs up": answering(b""),
        "resets": answering(RESET),
        "stops in the body": answering(http(200, b'{"a": 1}', ELASTIC)[:-3]),
        "stops in a chunk": answering(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n{"),
        **{status: answering(http(status, b"{}", ELASTIC)) for status in (429, 502, 503, 504)},
    }
    faults = {name: fault_at(server, client) for name, server in servers.items()}
    faults["is silent"] = fault_at(answering(b"", hangs_up=False), client, 0.05)
    assert faults == dict.fromkeys(faults, Fault.SERVICE)


@pytest.mark.parametrize("client", [each for each in CLIENTS if each is not by_urllib3])
def test_other_statuses_are_no_outage(client):
    faults = {status: fault_at(answering(http(status, b"{}", ELASTIC)), client) for status in (400, 404, 422, 500)}
    assert faults == dict.fromkeys(faults, Fault.UNKNOWN)


@pytest.mark.parametrize(("status", "fault"), [(503, Fault.SERVICE), (500, Fault.UNKNOWN), (404, Fault.RECORD)])
def test_a_decoder_whose_service_fails_has_not_judged_the_record(status, fault):
    error = DecodeError()
    with answering(http(status)) as port:
        error.__cause__ = raised_by(by_httpx, port)
    assert fault_of(error) is fault


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("ThrottlingException", Fault.SERVICE),
        ("ProvisionedThroughputExceededException", Fault.SERVICE),
        ("RequestLimitExceeded", Fault.SERVICE),
        ("ValidationException", Fault.UNKNOWN),
        ("ConditionalCheckFailedException", Fault.UNKNOWN),
    ],
)
def test_aws_throttles_with_the_status_400(code, fault):
    assert fault_at(answering(http(400, json.dumps({"__type": code}).encode())), by_boto3) is fault


@pytest.mark.parametrize(("status", "fault"), [(429, Fault.SERVICE), (400, Fault.UNKNOWN)])
def test_elasticsearch_throttles_single_documents_of_a_bulk(status, fault):
    from elasticsearch import Elasticsearch, helpers

    def index(port):
        with Elasticsearch(url(port)) as client:
            helpers.bulk(client, [{"_index": "orders", "n": 1}])

    body = json.dumps({"errors": True, "items": [{"index": {"status": status}}]}).encode()
    assert fault_at(answering(http(200, body, ELASTIC)), index) is fault


def by_grpc(port, request=b""):
    import grpc

    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        channel.unary_unary("/bank/Pay")(request, timeout=20)


def by_async_grpc(port, request=b""):
    import grpc

    async def call():
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            await channel.unary_unary("/bank/Pay")(request, timeout=20)

    asyncio.run(call())


@pytest.mark.parametrize("client", [by_grpc, by_async_grpc])
def test_grpc_goes_by_its_status(client):
    import grpc

    def pay(request, context):
        context.abort(grpc.StatusCode[request.decode()], "No.")

    handler = grpc.method_handlers_generic_handler("bank", {"Pay": grpc.unary_unary_rpc_method_handler(pay)})
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [handler], options=[("grpc.max_receive_message_length", 100)])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        expected = dict.fromkeys([b"UNAVAILABLE", b"RESOURCE_EXHAUSTED", b"DEADLINE_EXCEEDED"], Fault.SERVICE)
        expected |= dict.fromkeys([b"INVALID_ARGUMENT", b"INTERNAL", b"too large" * 100], Fault.UNKNOWN)
        try:
            assert {request: fault_of(raised_by(client, port, request)) for request in expected} == expected
        finally:
            server.stop(None).wait()
    assert fault_at(refusing(), client) is Fault.SERVICE


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        *((each, Fault.SERVICE) for each in ("READONLY", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN", "LOADING")),
        ("WRONGTYPE", Fault.UNKNOWN),
    ],
)
def test_redis_in_a_failover_is_an_outage(answer, fault):
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    def reply(request):
        return f"-{answer} No.\r\n".encode() if b"INCRBY" in request else b"+OK\r\n" * request.count(b"*")

    def count(port):
        with redis.Redis("127.0.0.1", port, protocol=2, socket_timeout=20, retry=Retry(NoBackoff(), 0)) as client:
            client.incr("n")

    with answering(reply, hangs_up=False) as port:
        error = raised_by(count, port)
    assert "No." in str(error)
    assert fault_of(error) is fault


def test_mongodb_with_no_server_is_an_outage():
    import pymongo

    def insert(port):
        with pymongo.MongoClient("127.0.0.1", port, serverSelectionTimeoutMS=20) as client:
            client.shop.orders.insert_one({})

    assert fault_at(refusing(), insert) is Fault.SERVICE
    conflict = pymongo.errors.OperationFailure("", 112, {"errorLabels": ["TransientTransactionError"]})
    assert fault_of(conflict) is Fault.SERVICE
    assert fault_of(pymongo.errors.DuplicateKeyError("", 11000)) is Fault.UNKNOWN


@pytest.mark.parametrize(("state", "name"), [("57P03", "CannotConnectNowError"), ("53300", "TooManyConnectionsError")])
def test_a_postgres_that_turns_asyncpg_away_is_an_outage(state, name):
    import asyncpg

    def connect(port):
        asyncio.run(asyncpg.connect(host="127.0.0.1", port=port, user="bank", password="dummy", ssl=False))

    fields = f"SFATAL\0C{state}\0MNo.\0\0".encode()
    with answering(b"E" + (len(fields) + 4).to_bytes(4) + fields) as port:
        error = raised_by(connect, port)
    assert (type(error).__name__, fault_of(error)) == (name, Fault.SERVICE)
