"""Asks through A2A, beside a server that is the official SDK alone: `python -m benchmarks.a2a`.

The bare server echoes in its own process, keeps its tasks in memory and checks no token.
"""

import argparse
import asyncio
import os
import socket
import statistics
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import uvloop

from benchmarks.load import Call, Payload, drive, free_port
from benchmarks.over_http import poster
from reach_fabric import App, Context
from reach_fabric.adapters.a2a import sdk

CALLERS = 64


def _serve_bare(descriptor: int) -> None:
    sdk.load()
    import uvicorn
    from a2a import types
    from a2a.helpers import new_task_from_user_message
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
    from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
    from starlette.applications import Starlette

    class Echo(AgentExecutor):
        async def execute(self, context, event_queue):
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
            updater = TaskUpdater(event_queue, context.task_id, context.context_id)
            await updater.add_artifact(list(context.message.parts), last_chunk=True)
            await updater.complete()

        async def cancel(self, context, event_queue):
            await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    listener = socket.socket(fileno=descriptor)
    interface = types.AgentInterface(
        url=_url_of(listener), protocol_binding="JSONRPC", protocol_version="1.0"
    )
    about, modes = {"name": "echo", "description": "Echoes."}, ["application/json"]
    card = types.AgentCard(
        **about,
        version="1",
        supported_interfaces=[interface],
        capabilities={"streaming": True},
        default_input_modes=modes,
        default_output_modes=modes,
        skills=[{**about, "id": "echo", "tags": ["echo"]}],
    )
    handler = DefaultRequestHandler(agent_executor=Echo(), task_store=InMemoryTaskStore(), agent_card=card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _url_of(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


@asynccontextmanager
async def _bare() -> AsyncIterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = sys.executable, "-m", "benchmarks.a2a", "--bare", str(listener.fileno())
        process = await asyncio.create_subprocess_exec(*command, pass_fds=[listener.fileno()])
        try:
            yield _url_of(listener)
        finally:
            process.kill()
            await process.wait()


@asynccontextmanager
async def _calls(folder: Path) -> AsyncIterator[dict[str, Call]]:
    port = free_port()
    ours = f"http://127.0.0.1:{port}/a2a/echo"
    async with _bare() as bare:
        app = App("bench", config={"gateway": {"port": port}, "a2a": {"bare": {"url": bare, "replicas": 1}}})

        @app.agent
        async def echo(ctx: Context, payload: Payload) -> Payload:
            return payload

        async with app.run(None, "local", folder) as fabric:
            token = (folder / "token").read_text().strip()
            async with poster(**{"authorization": f"Bearer {token}", "a2a-version": "1.0"}) as post:

                def sending_to(url: str) -> Call:
                    async def call(_: int, payload: Payload) -> Payload:
                        message = {
                            "messageId": str(payload["id"]),
                            "role": "ROLE_USER",
                            "parts": [{"data": payload}],
                        }
                        request = {
                            "jsonrpc": "2.0",
                            "id": 1,
                            "method": "SendMessage",
                            "params": {"message": message},
                        }
                        return (await post(url, request))["result"]["task"]["artifacts"][0]["parts"][0][
                            "data"
                        ]

                    return call

                calls = {
                    "SendMessage to the bare server": sending_to(bare),
                    "SendMessage to an agent": sending_to(ours),
                    "an ask of the bare server": lambda _, payload: fabric.ask("bare", payload),
                }
                # The first request of each loads the SDK.
                await asyncio.gather(*(call(0, {"id": 0}) for call in calls.values()))
                yield calls


async def measure(folder: Path, seconds: float, rounds: int) -> None:
    async with _calls(folder) as calls:
        found: dict[str, list[tuple[float, float]]] = {name: [] for name in calls}
        for _ in range(rounds):
            for name, call in calls.items():
                alone, together = await drive(call, 1, seconds), await drive(call, CALLERS, seconds)
                found[name].append((together.rate, alone.median_ms))
    print(f"{'':32}{f'asks/s, {CALLERS} callers':>20}{'ms, one caller':>16}")
    for name, figures in found.items():
        rate, latency = map(statistics.median, zip(*figures, strict=True))
        print(f"{name:32}{rate:20,.0f}{latency:16.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--bare", type=int, metavar="FD", help="be the bare server, on this socket")
    arguments = parser.parse_args()
    if arguments.bare is not None:
        return _serve_bare(arguments.bare)
    os.environ.pop("REACH_REDIS_URL", None)
    # Not under /tmp, which may be in memory, where a disk sync costs nothing.
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as folder:
        return uvloop.run(measure(Path(folder).absolute(), arguments.seconds, arguments.rounds))


if __name__ == "__main__":
    main()
