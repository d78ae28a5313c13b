"""Large requests, slow readers, an outage and a stop."""

import asyncio
import json
import socket

from reach_fabric import App, Context
from reach_fabric.adapters import serving
from reach_fabric.fabric.store import link
from reach_fabric.fabric.store.server import ask_once
from reach_fabric.fabric.store.store import Store
from tests.gateway.support import refusal, running_gateway, send, submitted
from tests.support import until

EVENTS, EVENT_SIZE = 400, 100_000

app = App("limits", config={"gateway": {"body": "100KB"}})


@app.agent
async def echo(ctx: Context, payload: object) -> object:
    return payload


@app.agent
async def flood(ctx: Context, _: None) -> None:
    for number in range(EVENTS):
        ctx.emit({"number": number, "text": "x" * EVENT_SIZE})
        await asyncio.sleep(0)


async def raw_request(gate, head, *, buffer=None):
    connection = socket.socket()
    if buffer:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer)
    connection.connect(("127.0.0.1", gate.port))
    reader, writer = await asyncio.open_connection(sock=connection)
    writer.write(head.replace("\n", f"\r\nauthorization: Bearer {gate.operator}\r\n", 1).encode())
    return reader, writer


async def test_what_is_too_large_or_too_deep_is_refused_before_it_is_read(monkeypatch):
    async def endless():
        for _ in range(200):
            yield b" " * 1000

    async with running_gateway(app) as gate, gate.client() as http, gate.client("") as stranger:
        assert refusal(await http.post("/v1/tasks", content=endless())) == (413, "too_large")
        assert refusal(await stranger.post("/v1/session", content=b" " * 5000)) == (413, "too_large")
        for path, kind in (("/v1/tasks", "application/json"), ("/mcp", "text/csv")):
            for body in (b" " + b"[" * 200, b'["' + b"x" * 70_000 + b'",' + b"[" * 200):
                assert refusal(await http.post(path, content=body, headers={"content-type": kind})) == (
                    400,
                    "too_deep",
                )
        assert (await send(http, "echo", "[" * 200, wait=10)).json()["result"] == "[" * 200

        monkeypatch.setattr(serving, "_HEAD_PATIENCE", 0.2)
        for head, status in (
            ("POST /v1/tasks HTTP/1.1\ncontent-length: 9999999999\r\n\r\n", b"413"),
            ("GET /healthz HTTP/1.1\nlong: " + "x" * 70_000, b"400"),
            ("GET /healthz HTTP/1.1\nunfinished", b""),
        ):
            reader, writer = await raw_request(gate, head)
            assert (await reader.readline())[9:12] == status
            writer.close()


async def test_one_tokens_open_requests_hold_bounded_memory():
    async with running_gateway(app) as gate, gate.client(await gate.token("bulky")) as http:
        asks = [asyncio.create_task(send(http, "echo", "x" * 99_000, delay=600, wait=60)) for _ in range(9)]
        assert refusal(await next(asyncio.as_completed(asks))) == (429, "too_many_requests")
        await until(lambda: len(gate.fabric._session.outcomes) == 8)
        for task_id in list(gate.fabric._session.outcomes):
            await gate.fabric.task(task_id).cancel()
        await asyncio.wait(asks)
        assert (await send(http, "echo", "x" * 99_000)).status_code == 202


async def test_a_slow_reader_delays_nobody_holds_a_few_pages_and_misses_nothing(monkeypatch):
    fetched, read_events = [], Store.read_events

    async def counting(*arguments):
        page = await read_events(*arguments)
        fetched.extend(cursor for cursor, _ in page.events)
        return page

    monkeypatch.setattr(Store, "read_events", counting)
    async with running_gateway(app) as gate, gate.client() as http:
        task = await submitted(http, "flood")
        reader, writer = await raw_request(gate, f"GET {task}/events HTTP/1.1\n\r\n", buffer=65536)
        assert (await http.get(f"{task}/result?wait=60")).json()["state"] == "done"
        # Each is a round trip to Redis, in which a stream that ran ahead would fetch another page.
        for number in range(50):
            assert (await send(http, "echo", number, wait=10)).json()["result"] == number
        # One page is a megabyte, and the kernel's buffers take a few more.
        assert 0 < len(fetched) * EVENT_SIZE < 8 * 2**20

        received = bytearray()
        while not received.endswith(b"0\r\n\r\n"):
            received += await reader.read(2**20)
        writer.close()
        events = [json.loads(line) for line in received.split(b"\r\n") if line.startswith(b"{")]
        assert [event["data"]["number"] for event in events[:-1]] == list(range(EVENTS))


async def test_a_stop_answers_those_who_wait_and_cuts_streams(caplog):
    async with running_gateway(app) as gate:
        http = gate.client()
        waiting = asyncio.create_task(send(http, "echo", delay=600, wait=200))
        (task_id,) = await until(lambda: list(gate.fabric._session.outcomes))
        await gate.fabric.task(task_id).status()
        reader, writer = await raw_request(gate, f"GET /v1/tasks/{task_id}/events HTTP/1.1\n\r\n")
        await reader.readuntil(b"\r\n\r\n")
    assert (await waiting).json() == {"id": task_id, "state": "open"}
    assert await reader.read() == b""
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
    writer.close()
    await http.aclose()


async def test_with_redis_silent_it_is_alive_but_not_ready(monkeypatch):
    async with running_gateway(app) as gate, gate.client() as http:
        monkeypatch.setattr(link, "PATIENCE", 0.1)
        await ask_once(gate.fabric.redis_url, "CLIENT", "PAUSE", "5000", "WRITE")
        assert [(await http.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        monkeypatch.undo()
        await ask_once(gate.fabric.redis_url, "CLIENT", "UNPAUSE")
        assert (await http.get("/readyz")).status_code == 200
