"""A2A in both directions on real actors, which are killed."""

from contextlib import suppress

import httpx
import psutil
import pytest
from a2a import types
from a2a.client import A2AClientError

from benchmarks.load import free_port
from reach_fabric import App, Context
from tests.a2a.sample_server import sample_server
from tests.a2a.support import client_of, gist, responses, saying
from tests.gateway.support import RunningGateway
from tests.servers import HANG, http_server
from tests.support import events_of, until
from tests.system.processes import kill, pids_of


async def kill_actor(fabric, address):
    (pid,) = await until(lambda: pids_of(fabric, address), timeout=60)
    kill(pid)


def kill_gateway(port):
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if any(link.status == "LISTEN" and link.laddr.port == port for link in process.net_connections()):
                return kill(process.pid)
    raise AssertionError("no process of this test listens on the gateway's port")


async def is_ready(http):
    with suppress(httpx.TransportError):
        return (await http.get("/readyz")).is_success
    return False


async def test_the_official_client_goes_on_when_the_gateway_the_agent_and_the_pusher_die(tmp_path):
    port = free_port()
    app = App("served", config={"gateway": {"port": port, "allow_urls": ["127.0.0.1"]}})

    @app.agent
    async def travel(ctx: Context, wish: str) -> str:
        ctx.emit("planning")
        return f"{wish} to {(await ctx.ask_caller('Where to?')).text}"

    async with http_server() as hook, app.run(data_dir=tmp_path) as fabric:
        gate = RunningGateway(fabric, port, "")
        async with gate.client(await gate.token("partner")) as http:
            hook.answer(HANG)
            client = await client_of(http, "travel")
            push = {"task_push_notification_config": {"url": hook.url, "token": "knock"}}
            first = await responses(client, "a trip", configuration=push)
            assert gist(first[-1]) == ("input_required", "Where to?")
            subscription = types.SubscribeToTaskRequest(id=(task_id := first[0].task.id))

            cut_off = await hook.received.get()
            await kill_actor(fabric, "system:a2a")
            await kill_actor(fabric, "travel")
            with pytest.raises(A2AClientError):
                async for response in client.subscribe(subscription):
                    if response.HasField("task"):
                        kill_gateway(port)
            assert (await hook.received.get()).json == cut_off.json
            await until(lambda: is_ready(http), timeout=60)

            other = await client_of(http, "travel", "HTTP+JSON", streaming=False)
            stream = client.subscribe(subscription)
            assert gist(await anext(stream)) == ("input_required", "Where to?")
            done = (await anext(other.send_message(saying("Oslo", task_id=task_id)))).task
            assert [gist(response) async for response in stream][-2:] == [
                ("result", "a trip to Oslo"),
                ("completed", ""),
            ]
            assert [message.parts[0].text for message in done.history] == ["a trip", "Where to?", "Oslo"]
            assert [task.id for task in (await other.list_tasks(types.ListTasksRequest())).tasks] == [task_id]
            while (pushed := await hook.received.get()).json["task"]["status"][
                "state"
            ] != "TASK_STATE_COMPLETED":
                pass
            assert pushed.headers["x-a2a-notification-token"] == "knock"
            assert (await fabric.task(task_id).status()).attempt == 2


async def test_a_remote_task_is_followed_and_cancelled_although_its_actor_dies(tmp_path):
    async def begin():
        task = await fabric.submit("remote", "slow")

        async def is_noted():
            return (await task.tree()).children

        await until(is_noted, timeout=60)
        await kill_actor(fabric, "remote")
        return task

    async with sample_server() as sample:
        app = App("calling", config={"a2a": {"remote": {"url": sample.url}}})
        async with app.run(data_dir=tmp_path) as fabric:
            task = await begin()
            await until(lambda: sample.subscriptions, timeout=60)
            sample.go_on.set()
            assert await task.result() == "one two"
            assert [event.data["reason"] for event in await events_of(task) if event.kind == "retry"] == [
                "crashed"
            ]
            assert len(sample.messages) == 1

            async def is_healthy():
                health = (await fabric.health()).get("remote")
                return health and health.up and health.success_rate

            await until(is_healthy, timeout=60)
            sample.go_on.clear()
            await (await begin()).cancel()
            assert await sample.cancelled.get() == sample.messages[1].task_id
