"""`reach drill`, as a process of its own."""

import asyncio
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import until
from tests.system.processes import REACH, finished, is_running, started

pytestmark = pytest.mark.timeout(300)

APP = """
from pathlib import Path
from pydantic import BaseModel
from reach_fabric import App, Message, Verdict

config = {
    "channels": {"hook": {"type": "webhook", "url": "${UNSET_URL}"}},
    "people": {"ed": {"addresses": {"hook": "ed", "pager": "ed"}}},
}
app = App("shop", config=config)

class Basket(BaseModel):
    items: list[str] = []

@app.channel
async def pager(delivery):
    Path(__file__).with_name("touched").touch()

@app.gate
def no_secrets(outgoing):
    return Verdict.drop("secret") if outgoing.message.plain == "secret" else None

@app.agent(state=Basket, subscribes="topic:sales")
def basket(ctx, item: str) -> None:
    if item == "scheduled":
        Path(__file__).with_name("touched").touch()
    ctx.state = Basket(items=[*ctx.state.items[-3:], item])
    ctx.tell("person:ed", "secret")
    ctx.tell("person:ed", Message(item, channels=["pager"]))

@app.agent
async def sell(ctx, item: str) -> None:
    assert not [name for name in await ctx.tools() if "audit" in name]
    if item == "nothing":
        raise ConnectionError("out of stock")
    if item == "later":
        await ctx.sleep(86400)
    ctx.tell("topic:sales", item, key="all")

app.schedule(basket, "scheduled", cron="* * * * *", key="k")
"""

HANGING_APP = """
import asyncio
from reach_fabric import App

app = App("stuck", config={})

@app.agent
async def hang(ctx, number: int) -> None:
    await asyncio.Event().wait()
"""

WITHOUT_THE_FENCE = """
from reach_fabric.fabric.store import script

fence = "if not task then return 'fenced' end"
assert script.LIBRARY.count(fence) == 1
script.LIBRARY = script.LIBRARY.replace(fence, '''
  if not task then
    task = load_task(id)
    if outcome.kind == 'done' then apply.done(task, outcome, edit_queue(addresses.queue_name(task.to))) end
    return 0
  end''')

from reach_fabric.drill import faults
faults.KINDS = faults._DECK = (faults.PAUSE_ACTOR,)

from reach_fabric.cli.main import main
main()
"""


async def drill(*arguments, command=(REACH,), **options):
    code, out, err = await finished(*command, "drill", "--json", "--seed", 1, *arguments, **options)
    assert out, err
    return code, json.loads(out), err


def wrongs(report):
    return [report["audit"][kind]["count"] for kind in ("lost", "repeated", "out_of_order")]


async def test_a_short_drill_passes_and_ignores_the_users_services():
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        address = "{}:{}".format(*theirs.getsockname())
        environment = {
            "REACH_REDIS_URL": f"redis://{address}",
            "RAY_ADDRESS": address,
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}",
        }
        code, report, _ = await drill("--tasks", 6000, "--faults", 4, env={**os.environ, **environment})
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()
    assert (code, wrongs(report), report["audit"]["failed"]["count"]) == (0, [0, 0, 0], 0), report["audit"]
    assert report["audit"]["tasks"] >= 6000
    assert report["audit"]["sends"] > 0
    assert [row["actors_back"]["worst"] > 0 for row in report["recovery"].values()] == [True] * 4
    assert any(row["work_caught_up"] for row in report["recovery"].values())
    assert report["memory"]["redis_after_trimming"] < max(s["redis"] for s in report["memory"]["samples"])


async def test_with_the_fence_off_a_drill_fails():
    command = sys.executable, "-c", WITHOUT_THE_FENCE
    code, report, _ = await drill("--tasks", 6000, "--faults", 3, command=command)
    assert report["audit"]["late_outcomes"] > 0
    assert (code, report["passed"]) == (1, False)
    assert report["audit"]["repeated"]["count"] > 0


async def test_a_users_app_is_drilled_with_no_real_channel_and_no_schedule(tmp_path):
    (tmp_path / "shop.py").write_text(APP)
    (tmp_path / "samples.jsonl").write_text('{"agent": "sell", "payload": "nothing", "key": "k"}\n')
    samples = "--samples", "samples.jsonl", "--sample", 'sell="tea"', "--sample", 'sell="later"'
    code, report, err = await drill("shop:app", "--tasks", 24, "--faults", 1, *samples, cwd=tmp_path)
    found = report["audit"]
    assert (code, wrongs(report), found["unfinished"], report["gave_up"]) == (0, [0, 0, 0], 0, None), found
    assert {example["detail"] for example in found["failed"]["examples"]} == {"ConnectionError: out of stock"}
    assert 0 < found["sends"] == 24 - found["failed"]["count"]
    assert "really run" in err
    assert {path.name for path in tmp_path.iterdir()} <= {"shop.py", "samples.jsonl", "__pycache__"}


async def test_a_drill_that_hangs_ends_and_reports_what_is_lost(tmp_path):
    (tmp_path / "stuck.py").write_text(HANGING_APP)
    arguments = "stuck.py", "--tasks", 5, "--faults", 0, "--patience", 3
    code, out, _ = await finished(REACH, "drill", *arguments, cwd=tmp_path)
    words = " ".join(out.split())
    assert code == 1
    assert "lost 5" in words and "it is still running" in words and "no task ended for 3 seconds" in words


async def test_ctrl_c_during_a_pause_leaves_nothing_behind():
    def is_stopped(process):
        with suppress(psutil.Error):
            return process.status() == psutil.STATUS_STOPPED

    async with started(REACH, "drill", "--faults", 40, start_new_session=True) as process:
        descendants = psutil.Process(process.pid).children
        while not any(map(is_stopped, family := descendants(recursive=True))):
            assert process.returncode is None
            await asyncio.sleep(0.1)
        redis = next(child for child in descendants() if "redis" in child.name() or "valkey" in child.name())
        folder = Path(redis.cwd()).parent
        os.killpg(process.pid, signal.SIGINT)
        await process.communicate()
    assert process.returncode == 130
    assert folder.name.startswith("reach-drill-") and not folder.exists()
    await until(lambda: not any(map(is_running, family)))
