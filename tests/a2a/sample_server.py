"""A server built on the official SDK as its samples are: an executor, the default handler and uvicorn."""

import asyncio
import socket
from contextlib import asynccontextmanager

import uvicorn
from a2a import types
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.responses import Response

from tests.support import until


class Sample(AgentExecutor):
    """The first word of a message says what to do."""

    def __init__(self):
        self.messages, self.headers = [], []
        self.go_on = asyncio.Event()
        self.cancelled = asyncio.Queue()
        self.failures = self.subscriptions = 0
        self.outage = None
        """The status that every request gets."""

    async def execute(self, context, event_queue):
        self.messages.append(context.message)
        self.headers.append(context.call_context.state["headers"])
        text = context.get_user_input()
        if text == "hello":
            return await event_queue.enqueue_event(new_text_message("Hello World"))
        if text == "hesitant":
            await self.go_on.wait()
            self.go_on, text = asyncio.Event(), "slow"
        task = context.current_task
        if task is None:
            task = new_task_from_user_message(context.message)
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)

        def saying(words):
            return updater.new_agent_message([types.Part(text=words)])

        if text == "book":
            return await updater.requires_input(saying("Where to?"))
        if text == "Paris":
            return await updater.requires_input(saying("When?"))
        if text == "reject":
            return await updater.reject(saying(f"not with {self.headers[-1].get('authorization')}"))
        if text == "flaky" and self.failures:
            self.failures -= 1
            return await updater.failed(saying("the model is busy"))
        if text == "slow":
            await updater.start_work(saying("thinking"))
            await updater.add_artifact([types.Part(text="one ")], "story")
            await self.go_on.wait()
            await updater.add_artifact([types.Part(text="two")], "story", append=True, last_chunk=True)
        elif text == "file":
            await updater.add_artifact([types.Part(raw=b"\xff\xfe", filename="a.bin")], name="scan")
        elif text == "huge":
            await updater.add_artifact([types.Part(text="x" * 100_000)])
        elif context.message.parts[0].HasField("data"):
            await updater.add_artifact([context.message.parts[0]])
        else:
            await updater.add_artifact([types.Part(text=text.upper())])
        return await updater.complete()

    async def cancel(self, context, event_queue):
        self.cancelled.put_nowait(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@asynccontextmanager
async def sample_server(binding="JSONRPC", streaming=True, card_url=None, port=0):
    sample, listener = Sample(), socket.create_server(("127.0.0.1", port))
    sample.port = listener.getsockname()[1]
    sample.url = f"http://127.0.0.1:{sample.port}"
    card = types.AgentCard(
        name="sample",
        description="Does as it is told.",
        version="1",
        supported_interfaces=[
            types.AgentInterface(url=card_url or sample.url, protocol_binding=binding, protocol_version="1.0")
        ],
        capabilities=types.AgentCapabilities(streaming=streaming),
        skills=[types.AgentSkill(id="all", name="all", description="Everything.", tags=["test"])],
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
    )

    class Handler(DefaultRequestHandler):
        async def on_subscribe_to_task(self, params, context):
            async for event in super().on_subscribe_to_task(params, context):
                yield event
                sample.subscriptions += 1

    handler = Handler(agent_executor=sample, task_store=InMemoryTaskStore(), agent_card=card)
    routes = [
        *create_agent_card_routes(card),
        *create_jsonrpc_routes(handler, "/"),
        *create_rest_routes(handler),
    ]
    app = Starlette(routes=routes)

    async def unless_out(scope, receive, send):
        await (Response(status_code=sample.outage) if sample.outage else app)(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(unless_out, interface="asgi3", lifespan="off", log_config=None))
    server.config.load()
    server.lifespan = server.config.lifespan_class(server.config)
    await server.startup([listener])

    def cut_connections():
        for connection in list(server.server_state.connections):
            connection.transport.abort()

    sample.cut_connections = cut_connections
    try:
        yield sample
    finally:
        server.servers[0].close()
        cut_connections()
        await until(lambda: not server.server_state.tasks)
        await handler.aclose()
