"""Asks through A2A, beside a server that is the official SDK alone.

The bare server echoes in its own process, keeps its tasks in memory and checks no token.
"""

import asyncio
import json
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.load import Call, Payload, free_port, scratch
from benchmarks.over_http import Post, poster
from benchmarks.results import Effort, note_calls
from reach_fabric import App, Context
from reach_fabric.adapters.a2a import sdk

CALLERS = 64
HEADERS = {"a2a-version": "1.0"}


async def send(post: Post, url: str, payload: Payload, context: str | None = None) -> Payload:
    """What is too large for protobuf comes back as JSON in a text part."""
    message = {"messageId": str(payload["id"]), "role": "ROLE_USER", "parts": [{"data": payload}]}
    params = {"message": message | ({"contextId": context} if context else {})}
    answer = await post(url, {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})
    if "error" in answer:
        raise RuntimeError(answer["error"]["message"])
    [part] = answer["result"]["task"]["artifacts"][0]["parts"]
    return part["data"] if "data" in part else json.loads(part["text"])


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
        command = sys.executable, "-m", "benchmarks.a2a", str(listener.fileno())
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
            async with poster(authorization=f"Bearer {token}", **HEADERS) as post:
                calls = {
                    "SendMessage to the bare server": lambda _, payload: send(post, bare, payload),
                    "SendMessage to an agent": lambda _, payload: send(post, ours, payload),
                    "An ask of the bare server": lambda _, payload: fabric.ask("bare", payload),
                }
                # The first request of each loads the SDK.
                await asyncio.gather(*(call(0, {"id": 0}) for call in calls.values()))
                yield calls


async def measure(effort: Effort) -> None:
    with scratch() as folder:
        async with _calls(folder) as calls:
            await note_calls("A2A beside the SDK alone", calls, CALLERS, effort)


if __name__ == "__main__":
    _serve_bare(int(sys.argv[1]))
