"""The `reach` command, and the life of what `app.run` starts."""

import asyncio
import json
import os
import signal
import stat
import sys
from pathlib import Path

import psutil
import pytest

from reach_fabric import App, ConfigError
from reach_fabric.actors import private_redis
from tests.support import until
from tests.system.processes import REACH, finished, hosts_used_by, is_running, started

NEWSROOM = """
import asyncio
from pathlib import Path
from reach_fabric import App, Context, Permanent

app = App("newsroom")

@app.agent
async def backup(ctx: Context, text: str) -> str:
    raise Permanent("not [bold]me\\x1b[2J")

@app.agent(handoff=backup, attempts=2)
async def shout(ctx: Context, text: str) -> str:
    ctx.progress("shouting")
    while text == "wait" and not Path("go on").exists():
        await asyncio.sleep(0.01)
    if text == "fail":
        raise OSError("hoarse")
    return text.upper()

@app.agent
async def planner(ctx: Context, texts: list[str]) -> list[str]:
    return [await ctx.ask(shout, text) for text in texts]
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    # Longer than a socket's path may be.
    folder = tmp_path / ("a project " * 10)
    folder.mkdir()
    (folder / "newsroom.py").write_text(NEWSROOM)
    (folder / "reach.yaml").write_text("limits: {backoff: 0.01}\n")
    monkeypatch.chdir(folder)
    return folder


async def test_run_ask_status_and_trace(project):
    async with started(REACH, "run", "newsroom:app", start_new_session=True) as server:
        assert b"newsroom is running" in await server.stdout.readline()
        code, out, err = await finished(REACH, "ask", "shout", "hello there")
        assert (code, out) == (0, "HELLO THERE\n") and "shout progress: shouting" in err
        assert (await finished(REACH, "ask", "shout", "1e3"))[:2] == (0, "1E3\n")
        code, out, _ = await finished(REACH, "ask", "planner", "-", "--json", stdin='["a", "b"]')
        assert json.loads(out)["result"] == ["A", "B"]

        code, out, _ = await finished(REACH, "ask", "planner", '["a", "fail"]', "--json")
        failure = json.loads(out)
        assert (code, [cause["address"] for cause in failure["causes"]]) == (
            1,
            ["planner", "backup", "shout"],
        )
        for arguments, cause in [
            (["shuot", "a"], "Did you mean 'shout'"),
            (["planner", '["a",'], "not valid JSON"),
        ]:
            code, _, err = await finished(REACH, "ask", *arguments)
            assert code == 2 and cause in err and "Traceback" not in err

        _, out, _ = await finished(REACH, "status")
        assert "Failures to review: 1." in out and failure["task_id"] in out
        os.killpg(server.pid, signal.SIGTERM)
        assert await server.wait() == 0

    code, out, _ = await finished(REACH, "trace", failure["task_id"], env={**os.environ, "COLUMNS": "200"})
    for line in ("shout done", "retry after attempt 1: OSError: hoarse", "handoff from shout to backup"):
        assert line in out
    assert "not [bold]me\\x1b[2J" in out
    code, _, err = await finished(REACH, "ask", "shout", "a")
    assert code == 2 and "no app is running" in err


async def test_a_run_is_private_leaves_nothing_after_a_kill_and_is_resumed_by_the_next(project, tmp_path):
    (home := tmp_path / "home").mkdir()
    async with started(
        REACH, "run", "newsroom.py", "--json", env={**os.environ, "HOME": str(home)}
    ) as server:
        socket_path = json.loads(await server.stdout.readline())["redis_url"].removeprefix("unix://")
        code, out, _ = await finished(REACH, "ask", "planner", '["a", "wait"]', "--timeout", "0.5", "--json")
        assert code == 3

        processes = psutil.Process(server.pid).children(recursive=True)
        assert hosts_used_by(processes) == {"127.0.0.1"}
        assert not [process for process in processes if "dashboard.py" in " ".join(process.cmdline())]
        assert [stat.S_IMODE(Path(path).stat().st_mode) for path in (socket_path, ".reach/redis")] == [
            0o600,
            0o700,
        ]
        assert not list(home.iterdir())

        code, _, err = await finished(REACH, "run", "newsroom:app")
        assert code == 2 and f"in use by another run (process {server.pid})" in err
        server.kill()
        await until(lambda: not any(map(is_running, processes)), timeout=15)

    (project / "go on").touch()
    source = f"""
import asyncio
from newsroom import app

async def main():
    async with app.run() as fabric:
        print(await fabric.task({json.loads(out)["task_id"]!r}).result(timeout=5))
        await fabric.tell("shout", "later", delay=600)

asyncio.run(main())
"""
    code, out, err = await finished(sys.executable, "-c", source)
    assert (code, out) == (0, "['A', 'WAIT']\n"), err
    assert "1 unfinished tasks are stored" in err


@pytest.mark.parametrize(
    ("reference", "config", "cause"),
    [
        ("newsroom:ap", "", "Did you mean 'app'"),
        ("newsrom:app", "", "no module 'newsrom'"),
        ("newsroom:app", "chanels: {}", "Did you mean 'channels'"),
    ],
)
async def test_a_run_that_cannot_start_names_the_cause(project, reference, config, cause):
    (project / "reach.yaml").write_text(config)
    code, _, err = await finished(REACH, "run", reference)
    assert code == 2 and cause in err and "Traceback" not in err


@pytest.mark.parametrize(
    ("tool", "command"), [("apt-get", "apt-get install redis-server"), ("brew", "brew install redis")]
)
async def test_with_no_redis_installed_the_message_has_this_systems_command(
    tmp_path, monkeypatch, tool, command
):
    (tmp_path / tool).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(private_redis.sys, "executable", str(tmp_path / "python"))
    with pytest.raises(ConfigError, match=command):
        async with App("test", config={}).run(data_dir=tmp_path):
            await asyncio.sleep(0)
