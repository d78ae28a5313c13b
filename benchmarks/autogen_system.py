"""The same two agents on AutoGen's gRPC runtime, which stores nothing: a host, and a worker for each."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any

import uvloop
from autogen_core import AgentId, MessageContext, RoutedAgent, rpc, try_get_known_serializers_for_type
from autogen_ext.runtimes.grpc import GrpcWorkerAgentRuntime, GrpcWorkerAgentRuntimeHost
from pydantic import BaseModel

from benchmarks.load import Call, Payload, free_port, merge, parts, process_group, until_listening


class Note(BaseModel):
    payload: dict[str, Any]


async def _ask(sender: Any, agent: str, payload: Payload) -> Payload:
    return (await sender.send_message(Note(payload=payload), AgentId(agent, "default"))).payload


class Echo(RoutedAgent):
    @rpc
    async def run(self, message: Note, ctx: MessageContext) -> Note:
        return message


class Planner(RoutedAgent):
    @rpc
    async def run(self, message: Note, ctx: MessageContext) -> Note:
        answers = await asyncio.gather(*(_ask(self, "echo", part) for part in parts(message.payload)))
        return Note(payload=merge(message.payload, answers))


AGENTS = {"echo": Echo, "planner": Planner}


async def _joined(port: int) -> GrpcWorkerAgentRuntime:
    await until_listening(port)
    runtime = GrpcWorkerAgentRuntime(f"127.0.0.1:{port}")
    runtime.add_message_serializer(try_get_known_serializers_for_type(Note))
    await runtime.start()
    return runtime


async def _serve(role: str, port: int) -> None:
    if role == "host":
        running = GrpcWorkerAgentRuntimeHost(f"127.0.0.1:{port}")
        running.start()
    else:
        running = await _joined(port)
        await AGENTS[role].register(running, role, lambda: AGENTS[role](role))
    await running.stop_when_signal()


@asynccontextmanager
async def calls(_: str) -> AsyncIterator[dict[str, Call]]:
    port = free_port()
    with ExitStack() as stack:
        for role in ("host", *AGENTS):
            stack.enter_context(process_group([sys.executable, "-m", __name__, role, str(port)]))
        runtime = await _joined(port)
        # A message to an agent that is not yet registered is dropped with no answer.
        for agent in AGENTS:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(_ask(runtime, agent, {}), 1)
                    break
        yield {
            "ask": lambda _, payload: _ask(runtime, "echo", payload),
            "tree": lambda _, payload: _ask(runtime, "planner", payload),
        }
        await runtime.stop()


if __name__ == "__main__":
    uvloop.run(_serve(sys.argv[1], int(sys.argv[2])))
