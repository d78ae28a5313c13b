"""`reach deploy` and the commands that steer what it leaves running."""

import asyncio
import json
import os
import re
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from reach_fabric import connect
from reach_fabric.actors import keeper
from tests.servers import closed_port, http_server
from tests.support import until, until_state
from tests.system.processes import REACH, finished, hosts_used_by, is_running, kill, pids_of

pytestmark = pytest.mark.timeout(240)

SHOP = """
import asyncio, os
from pathlib import Path
from pydantic import BaseModel
from reach_fabric import App, Context, Question
from version import VERSION

app = App("shop")

class Basket(BaseModel):
    items: list[int] = []

@app.agent(state=Basket, replicas=2)
async def basket(ctx: Context[Basket], item: int) -> int:
    ctx.state.items.append(item)
    return VERSION

@app.agent
async def pack(ctx: Context, gate: str) -> list[int]:
    while not Path(gate).exists():
        await asyncio.sleep(0.01)
    return [VERSION, ctx.attempt]

@app.agent
async def order(ctx: Context, gate: str) -> list[int]:
    first = await ctx.ask(basket, 0, key="order")
    return [first, *await ctx.ask(pack, gate), VERSION, ctx.attempt]

@app.agent
async def approve(ctx: Context, text: str) -> list[object]:
    answer = await ctx.ask("person:ed", Question(text, choices=["yes", "no"]))
    return [answer.choice, VERSION]

@app.agent
async def setting(ctx: Context, name: str) -> str | None:
    return os.environ.get(name)
"""


class Project:
    def __init__(self, folder):
        self.folder, self.data = folder, folder / ".reach"
        self.write(SHOP, 1)

    def write(self, source, version=1):
        (self.folder / "shop.py").write_text(source)
        (self.folder / "version.py").write_text(f"VERSION = {version}\n")

    async def reach(self, *arguments, **variables):
        # Python would take a cached module for its source if that changed within the second.
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **variables}
        return await finished(REACH, *arguments, cwd=self.folder, env=environment)

    async def does(self, *arguments, **variables):
        code, out, err = await self.reach(*arguments, "--json", **variables)
        assert code == 0, out + err
        return json.loads(out)

    async def refuses(self, *arguments):
        code, _, err = await self.reach(*arguments)
        assert code == 2, err
        return " ".join(err.split())

    def connect(self):
        return connect((self.data / "redis.url").read_text())

    def processes(self):
        keepers = [psutil.Process(keeper.find(self.data, kept).keeper) for kept in keeper.KEPT]
        return [process for top in keepers for process in (top, *top.children(recursive=True))]


@pytest.fixture
def project(tmp_path):
    yield (project := Project(tmp_path))
    for kept in keeper.KEPT:
        keeper.end(project.data, kept)


async def test_a_second_deploy_rolls_over_with_nothing_lost_and_a_stop_leaves_nothing(project):
    (project.folder / "secrets.env").write_text('\ufeffexport COLOUR = "dark red"\r\n\r\n# a note\r\n')
    first = await project.does("deploy", "shop:app", "--env-file", "secrets.env")
    async with project.connect() as fabric:
        assert await fabric.ask("setting", "COLOUR") == "dark red"
        assert not list(Path(first["logs"]).parent.rglob("secrets.env"))
        waiting = await fabric.submit("order", "gate")
        await until_state(waiting, "waiting")
        old = [psutil.Process(host.pid) for queue in (await fabric.overview()).queues for host in queue.hosts]

        project.write(SHOP, 2)
        deploying, versions = asyncio.create_task(project.does("deploy", "shop.py")), []
        while not deploying.done() or versions[-1] == 1:
            versions.append(await fabric.ask("basket", len(versions), key="load"))
        await deploying
        assert await fabric.state("basket", "load") == {"items": list(range(len(versions)))}
        assert versions[0] == 1

        # The handler that was working ends on the old code, and the one that waited goes on in the new.
        await until(lambda: sum(map(is_running, old)) == 1)
        (project.folder / "gate").touch()
        assert await waiting.result() == [1, 1, 1, 2, 1]
        assert await fabric.state("basket", "order") == {"items": [0]}
        await until(lambda: not any(map(is_running, old)))
        later = await fabric.submit("setting", "COLOUR", delay=3600)

    processes = project.processes()
    assert hosts_used_by(processes) == {"127.0.0.1"}
    assert await project.does("stop") == {"apps": ["shop"], "services": ["ray", "redis"]}
    await until(lambda: not any(map(is_running, processes)))
    assert (await project.does("status", later.id))["waiting_for"][0]["kind"] == "timer"


async def test_a_deploy_that_would_strand_work_or_cannot_start_changes_nothing(project):
    await project.does("deploy", "shop:app")
    async with project.connect() as fabric:
        await fabric.ask("basket", 1, key="ann")
        later = await fabric.submit("setting", "HOME", delay=3600)
        pids = await pids_of(fabric, "basket")

        changed = SHOP.replace("items: list[int] = []", "items: list[int] = []\n    owner: str = ''")
        project.write(
            changed.replace("list[int] = []", "dict[str, int] = {}").replace("name: str", "name: int")
        )
        refusal = await project.refuses("deploy", "shop:app")
        assert "for the key 'ann'" in refusal and f"unfinished task {later.id}" in refusal

        project.write(without_setting := changed.partition("@app.agent\nasync def setting")[0])
        assert "setting is not in the new version, and has 1" in await project.refuses("deploy", "shop:app")

        broken = (
            "@app.agent\nclass Model:\n    def __init__(self): 1 / 0\n    def __call__(self, ctx, x): ..."
        )
        project.write(changed + broken, 2)
        assert "ZeroDivisionError" in await project.refuses("deploy", "shop:app")
        assert await fabric.ask("basket", 2, key="ann") == 1
        assert sorted(await pids_of(fabric, "basket")) == sorted(pids)

        await later.cancel()
        project.write(without_setting, 3)
        both = await asyncio.gather(*(project.reach("deploy", "shop:app") for _ in range(2)))
        assert sorted(code for code, _, _ in both) == [0, 2]
        assert any("another deploy" in err for _, _, err in both)

        async def only_the_new_run():
            hosts = {queue.address: len(queue.hosts) for queue in (await fabric.overview()).queues}
            return "setting" not in hosts and hosts["basket"] == 2

        await until(only_the_new_run)
        assert await fabric.ask("basket", 3, key="ann") == 3
        assert await fabric.state("basket", "ann") == {"items": [1, 2, 3], "owner": ""}


async def test_losing_all_of_ray_loses_nothing(project):
    await project.does("deploy", "shop:app")
    async with project.connect() as fabric:
        task = await fabric.submit("order", "gate")
        await until_state(task, "waiting")
        top = psutil.Process(keeper.find(project.data, "ray").keeper)
        for process in (lost := [top, *top.children(recursive=True)]):
            kill(process.pid)
        await until(lambda: not any(map(is_running, lost)))
        meanwhile = await fabric.submit("basket", 1, key="order")
        (project.folder / "gate").touch()
        await project.does("deploy", "shop:app")
        assert (await task.result(), await meanwhile.result()) == ([1, 1, 2, 1, 2], 1)
        assert await fabric.state("basket", "order") == {"items": [0, 1]}


async def test_pause_scale_and_reload(project, tmp_path):
    config = tmp_path / "reach.yaml"
    config.write_text("channels: {first: {type: console}}")
    await project.does("deploy", "shop:app", REACH_JAEGER_URL="http://localhost:1234")
    async with project.connect() as fabric:
        assert await project.does("pause", "setting") == {"paused": ["setting"]}
        task = await fabric.submit("setting", "UNSET")
        assert [wait.kind for wait in (await task.status()).waiting_for] == ["pause"]
        assert await project.does("resume") == {"paused": []}
        assert await task.result() is None

        assert (await project.does("scale", "basket", "3"))["running"] == 3
        assert "Did you mean 'basket'" in await project.refuses("scale", "baskit", "3")
        assert (await project.does("scale", "basket", "default"))["running"] == 2

        pids = sorted(await pids_of(fabric, "basket"))
        config.write_text("channels: {second: {type: consol}}")
        assert "Did you mean 'console'" in await project.refuses("reload", "shop:app")
        config.write_text("channels: {second: {type: console}}\nlimits: {hops: 7}")
        await project.does("reload", "shop:app")
        assert (await fabric.ask("channel:second", "hello")).channel == "second"
        await until(lambda: fabric._session.limits.hops == 7)
        assert fabric._session.settings.trace_ui == "http://localhost:1234"

        async def first_is_gone():
            return "channel:first" not in [queue.address for queue in (await fabric.overview()).queues]

        await until(first_is_gone)
        assert sorted(await pids_of(fabric, "basket")) == pids


async def test_a_link_is_served_after_a_reload_and_answers_its_question_after_a_deploy(project):
    with closed_port() as port:
        public_url = f"http://127.0.0.1:{port}"

    async def is_served():
        with suppress(httpx.TransportError):
            return await browser.get(public_url)

    async with http_server() as hook, httpx.AsyncClient(trust_env=False) as browser:
        config = {
            "channels": {"hook": {"type": "webhook", "url": hook.url, "secret": "whsec_" + "a" * 32}},
            "people": {"ed": {"addresses": {"hook": "ed"}}},
        }
        (project.folder / "reach.yaml").write_text(json.dumps(config))
        await project.does("deploy", "shop:app")
        config["callbacks"] = {"public_url": public_url, "port": port}
        (project.folder / "reach.yaml").write_text(json.dumps(config))
        await project.does("reload", "shop:app")
        await until(is_served)

        async with project.connect() as fabric:
            task = await fabric.submit("approve", "Ship it?")
            link = re.search(rf"{public_url}/a/[\w-]+", (await hook.received.get()).body.decode())[0]
            old = set(await pids_of(fabric, "approve"))
            project.write(SHOP, 2)
            await project.does("deploy", "shop:app")

            async def only_the_new_run():
                return not old & set(await pids_of(fabric, "approve")) and await is_served()

            await until(only_the_new_run)
            page = (await browser.get(link)).text
            form = {"proof": re.search(r'name="proof" value="(.*?)"', page)[1], "choice": "0"}
            assert "Ship it?" in page and (await browser.post(link, data=form)).status_code < 400
            assert await task.result() == ["yes", 2]
            assert hook.received.empty()
