import asyncio
import os
import sys
import threading

import pytest
import standardwebhooks

from reach_fabric import (
    Abilities,
    App,
    Channel,
    ConfigError,
    Delivery,
    Inbound,
    Message,
    Permanent,
    Polled,
    connect,
)
from tests.servers import http_server, smtp_server
from tests.support import make_app, until
from tests.system.processes import finished, kill, pids_of

SECRET = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0"


async def test_replicas_are_actors_with_their_resources_and_share_the_work(run):
    app, table = make_app(), os.urandom(300_000)

    @app.agent(replicas=2, concurrency=1, ray={"num_cpus": 0.25})
    class Model:
        def __call__(self, ctx, _: int) -> tuple[int, int]:
            return os.getpid(), len(table)

    async with run(app) as fabric:
        import ray

        await until(lambda: ray.cluster_resources()["CPU"] - ray.available_resources().get("CPU", 0) == 0.5)
        answers = set(await asyncio.gather(*(fabric.ask(Model, number) for number in range(20))))
        assert answers == {(pid, len(table)) for pid in await pids_of(fabric, "Model")}
        assert len(answers) == 2
        for pid, _ in answers:
            kill(pid)
        assert await fabric.ask(Model, 0) not in answers


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ray": {"num_gpus": 64}}, "needs 64 of GPU"),
        ({"ray": {"cpus": 1}}, "has no 'cpus'"),
        ({}, "no weights"),
    ],
)
async def test_an_agent_that_cannot_start_stops_the_run_with_its_cause(run, options, cause):
    app = make_app()

    @app.agent(**options)
    class Model:
        def __init__(self):
            raise OSError("no weights")

        def __call__(self, ctx, _: None) -> None: ...

    with pytest.raises(ConfigError, match=cause):
        async with run(app):
            pass


async def test_an_agent_that_cannot_be_pickled_says_how_to_mend_it(run):
    app, lock = make_app(), threading.Lock()

    @app.agent
    def locked(ctx, _: None) -> bool:
        return lock.locked()

    with pytest.raises(ConfigError, match="constructor of a class agent"):
        async with run(app):
            pass


async def test_mail_reaches_real_servers_with_fallback_and_no_secret_is_stored(run, capfd, tmp_path):
    async with http_server() as hook, smtp_server() as mail:
        channels = {
            "hook": {"type": "webhook", "url": f"{hook.url}/token-in-the-url", "secret": SECRET},
            "mail": {"type": "smtp", "host": mail.host, "port": mail.port, "sender": "bot@example.com"},
        }
        people = {
            "editor": {"addresses": {"hook": "ed", "mail": "ed@example.com"}},
            "reader": {"addresses": {"console": "reader"}},
        }
        app = make_app(people=people, channels=channels)

        @app.agent(handoff="person:editor")
        async def parse(ctx, name: str) -> None:
            raise Permanent("cannot read it")

        async with run(app) as fabric:
            hook.answer(503)
            record = await fabric.ask("person:editor", Message("first", title="News"))
            tries = [await hook.received.get() for _ in range(2)]
            assert [request.headers["webhook-id"] for request in tries] == [record.id] * 2
            assert "first" in str(standardwebhooks.Webhook(SECRET).verify(tries[1].body, tries[1].headers))

            hook.usual = 500
            handed = await fabric.submit(parse, "scan.tiff")
            notice = await mail.received.get()
            assert notice.recipients == ["ed@example.com"] and "cannot read it" in notice.text
            assert await handed.cancel()

            for _ in range(2):
                await fabric.tell("person:reader", "the same last words")
    out, err = capfd.readouterr()
    assert out.count("  | the same last words\n") == 2
    assert "channel:hook" in err
    ever_stored = "".join(path.read_text("latin-1") for path in tmp_path.rglob("*.aof"))
    assert "ed@example.com" in ever_stored
    for secret in ("token-in-the-url", SECRET[6:]):
        assert secret not in out + err + ever_stored


async def test_an_apps_own_channel_runs_in_an_actor(run):
    app = make_app(people={"ed": {"addresses": {"pager": "555"}}})

    @app.channel
    async def pager(delivery: Delivery) -> str:
        return f"{delivery.address} from {os.getpid()}"

    async with run(app) as fabric:
        record = await fabric.ask("person:ed", "hi")
        assert [record.provider_id] == [f"555 from {pid}" for pid in await pids_of(fabric, "channel:pager")]
        assert (await until(fabric.health)).keys() >= {"channel:pager", "system:router"}


async def test_an_agent_deployed_later_becomes_a_tool_with_no_restart(run):
    app, later = App("team", config={}), App("team", config={})

    @app.agent
    async def assistant(ctx, _: None) -> list:
        tools = await ctx.tools()
        return [list(tools), await tools["shout"](text="hi") if "shout" in tools else None]

    @later.agent
    async def shout(ctx, text: str) -> str:
        return text.upper()

    async with run(app) as fabric, connect(fabric.redis_url, app="team") as client:
        assert await client.ask(assistant, None) == [["assistant"], None]
        async with later.run(fabric.redis_url):
            assert await client.ask(assistant, None) == [["assistant", "shout"], "HI"]
        assert list(await client.tools()) == ["assistant"]


async def test_two_deployments_fire_a_schedule_once(run):
    app = App("clock", config={})

    @app.agent(state=list[str])
    async def tick(ctx, _: None) -> None:
        ctx.state.append(ctx.task_id)

    app.schedule(tick, cron="* * * * * *", key="k")

    async def three_more():
        return len(ids := await fabric.state(tick, "k")) >= before + 3 and ids

    async with run(app) as fabric, app.run(fabric.redis_url):
        before = len(await fabric.state(tick, "k"))
        ids = await until(three_more)
        seconds = [(await fabric.task(task_id).status()).created_at.second for task_id in ids[before:]]
    assert len(set(seconds)) == len(seconds)


async def test_a_run_joins_the_ray_at_an_address_and_leaves_it_running(shared_ray, tmp_path):
    import ray

    source = """
import asyncio, ray
from reach_fabric import App

app = App("guest", config={})

@app.agent
def node(ctx, _: None) -> str:
    return ray.get_runtime_context().get_node_id()

async def main():
    async with app.run() as fabric:
        print(await fabric.ask(node, None))

asyncio.run(main())
"""
    context = ray.get_runtime_context()
    environment = {**os.environ, "RAY_ADDRESS": context.gcs_address}
    code, out, err = await finished(sys.executable, "-c", source, cwd=tmp_path, env=environment)
    assert (code, out.strip()) == (0, context.get_node_id()), err
    assert [node["Alive"] for node in ray.nodes()] == [True]


async def test_a_channel_is_polled_with_no_public_url(run):
    app = App(
        "test", config={"channels": {"box": {"type": "Box"}}, "people": {"ed": {"addresses": {"box": "e"}}}}
    )

    @app.channel
    class Box(Channel):
        abilities = Abilities(replies=True, poll=1)

        async def send(self, delivery): ...

        async def poll(self, cursor):
            return Polled([] if cursor else [Inbound(id="1", address="e", text="hello")], "1")

    @app.agent(state=list[str], subscribes="channel:box")
    async def desk(ctx, text: str) -> None:
        ctx.state.append(text)

    async with run(app) as fabric:
        assert await until(lambda: fabric.state(desk, "ed")) == ["hello"]
