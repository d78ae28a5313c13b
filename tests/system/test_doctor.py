"""`reach doctor`: each check passes where all is well, and fails where it is not."""

import asyncio
import json
import os
import shutil
import socket
import sys
import time
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from reach_fabric.actors import checkup as ray_checkup
from reach_fabric.actors.checkup import judge_membership, judge_node, judge_token
from reach_fabric.actors.private_redis import private_redis
from reach_fabric.cli.checkup import examine
from reach_fabric.fabric.store import checkup
from reach_fabric.fabric.store.script import FUNCTION
from tests.servers import HOST, closed_port, http_server
from tests.store.fleet import SYNCED
from tests.store.load import hosted, logging_app, under_load
from tests.support import until
from tests.system.processes import finished

FIT = [*SYNCED, "--maxmemory", "100mb"]
COMMAND = "import typer, reach_fabric.cli.doctor as cli; typer.run(cli.doctor)"


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    """Gives what is not well, as "status: message" by check."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    # A join looks up no route to the outside.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**40))

    async def run(redis=None, app=None, ray=None, data_dir=None):
        capsys.readouterr()
        code = await examine(app, redis, ray, data_dir, None, True)
        printed = capsys.readouterr()
        assert "hunter2" not in printed.out + printed.err
        checks = json.loads(printed.out)["checks"]
        run.checked = [check["check"] for check in checks]
        assert code == any(check["status"] == "problem" for check in checks)
        return {c["check"]: f"{c['status']}: {c['message']}" for c in checks if c["status"] != "ok"}

    return run


def only(found, check, status, text):
    assert list(found) == [check], found
    assert found[check].startswith(status) and text in found[check], found


async def test_the_command_prints_a_line_for_each_check_and_starts_nothing(tmp_path):
    code, out, _ = await finished(sys.executable, "-c", COMMAND, cwd=tmp_path)
    assert (code, len(out.splitlines()), list(tmp_path.iterdir())) == (0, 6, [])
    with closed_port() as port:
        code, out, _ = await finished(sys.executable, "-c", COMMAND, "--redis", f"redis://{HOST}:{port}")
    assert code == 1 and any(line.startswith("problem redis") for line in out.splitlines())


async def test_a_running_private_redis_is_found_and_fit(doctor, tmp_path):
    async with private_redis(tmp_path / ".reach"):
        assert await doctor() == {}
    assert {"redis permissions", "redis durability", "clock"} <= set(doctor.checked)


@pytest.mark.parametrize(
    ("arguments", "check", "status", "text"),
    [
        ([*FIT, "--maxmemory-policy", "allkeys-lru"], "eviction", "problem", "noeviction"),
        (["--maxmemory", "100mb"], "durability", "problem", "appendfsync always"),
        ([*FIT, "--user", "default", "on", "nopass", "+@all", "-multi"], "permissions", "warning", "MULTI"),
        (SYNCED, "memory", "warning", "Set maxmemory"),
        (
            [*FIT, "--user", "default", "on", "nopass", "~*", "&*", "+@all", "-zadd"],
            "permissions",
            "problem",
            "ZADD",
        ),
        ([*FIT, "--user", "default", "on", "nopass", "~*", "+@all"], "permissions", "problem", "SUBSCRIBE"),
        ([*FIT, "--user", "default", "on", "nopass", "~x", "&*", "+@all"], "permissions", "problem", "MSET"),
        (
            [*FIT, "--user", "default", "on", "nopass", "+@all", "-function"],
            "permissions",
            "problem",
            "SETUSER",
        ),
    ],
)
async def test_a_wrong_setting_is_named_with_its_cure(doctor, fleet, arguments, check, status, text):
    redis = await fleet.server(*arguments)
    only(await doctor(redis.url), f"redis {check}", status, text)
    assert await redis.ask("DBSIZE") == 0


async def test_the_permissions_that_it_suggests_are_enough(doctor, fleet):
    redis = await fleet.server(*FIT)
    rules = checkup._ACL_CURE.split("`")[1].replace("NAME", "me on >hunter2")
    await redis.ask(*rules.split())
    url = redis.url.replace("//", "//me:hunter2@")
    assert await doctor(url) == {}
    async with hosted(logging_app(), url) as fabric, under_load(fabric, keys=1):
        pass
    only(await doctor(url.replace("hunter2", "hunter2x")), "redis", "problem", "refuses the login")


async def test_the_apps_settings_count(doctor, fleet, tmp_path):
    redis = await fleet.server("--maxmemory", "100mb")
    (tmp_path / "reach.yaml").write_text("durability: relaxed")
    only(await doctor(redis.url), "redis durability", "warning", "a crash can lose")
    await redis.ask("SETRANGE", "ballast", 20 * 2**20, "x")
    used = int((await redis.ask("INFO", "memory")).split(b"used_memory:")[1].split()[0])
    for share, verdict in [(0.68, "warning"), (0.9, "problem")]:
        (tmp_path / "reach.yaml").write_text(f"limits: {{memory: {int(used / share)}}}")
        assert (await doctor(redis.url))["redis memory"].startswith(verdict)


async def test_an_old_redis(doctor):
    async def answer(reader, writer):
        await reader.read(100)
        info = b"redis_version:6.2.14\r\nrole:master\r\n"
        writer.write(b"$%d\r\n%s\r\n" % (len(info), info))
        writer.close()

    async with await asyncio.start_server(answer, HOST, 0) as old:
        only(
            await doctor(f"redis://{HOST}:{old.sockets[0].getsockname()[1]}"),
            "redis version",
            "problem",
            "7.0",
        )


async def test_a_redis_beyond_loopback_needs_a_password(doctor, fleet, monkeypatch):
    monkeypatch.setattr(checkup, "is_loopback", lambda host: False)
    only(await doctor((await fleet.server(*FIT)).url), "redis password", "problem", "requirepass")
    assert await doctor((await fleet.server(*FIT, password="hunter2")).url) == {}


async def test_sentinels_and_replicas(doctor, fleet):
    primary = await fleet.server(*FIT)
    replica = await fleet.replica(primary)
    url = await fleet.sentinels(primary, 1)
    assert await doctor(url) == {}
    short = url.replace(f"{HOST}:{fleet.watchers[0].port},", "")
    only(await doctor(short), "redis failover", "warning", "2 of 3")
    await primary.ask("CONFIG", "SET", "appendonly", "no")
    only(await doctor(url), "redis durability", "warning", "keeps no log")
    await primary.ask("CONFIG", "SET", "appendonly", "yes")
    await replica.ask("REPLICAOF", HOST, fleet.enter_context(closed_port()))
    await primary.until_info("connected_slaves:0")
    only(await doctor(url), "redis durability", "problem", "no work is accepted")
    replica.kill()

    async def is_missed():
        return "no replica could take over" in (await doctor(url)).get("redis failover", "")

    await until(is_missed)


@pytest.mark.parametrize(("shift", "status", "text"), [(3, "warning", "ahead"), (-60, "problem", "behind")])
async def test_a_clock_that_is_off(doctor, fleet, monkeypatch, shift, status, text):
    monkeypatch.setattr(checkup, "time", lambda: time.time() + shift)
    only(await doctor((await fleet.server(*FIT)).url), "clock", status, text)


async def test_no_server_an_old_one_and_a_broken_one(doctor, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    only(await doctor(), "redis server", "problem", "Install one")
    (program := tmp_path / "redis-server").touch(0o700)
    only(await doctor(), "redis server", "problem", "does not run")
    program.write_text("#!/bin/sh\necho Redis server v=6.2.14 sha=0\n")
    only(await doctor(), "redis server", "problem", "version 6.2.14")


async def test_a_data_folder_that_cannot_be_used(doctor, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    only(await doctor(data_dir=tmp_path / "file" / "data"), "data folder", "problem", "--data-dir")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
    only(await doctor(), "data folder", "warning", "0.0 GiB free")


async def test_the_config_and_the_app(doctor, tmp_path):
    (tmp_path / "reach.yaml").write_text("channels: {hook: {type: webhook, url: nowhere}}")
    only(await doctor(), "config", "problem", "hook")
    (tmp_path / "reach.yaml").write_text("channels: {pager: {type: beep}}")
    only(await doctor(), "config", "problem", "reach doctor MODULE:APP")
    source = (
        "from reach_fabric import App\napp = App('a')\nprint(1)\n@app.channel\nasync def beep(delivery): ..."
    )
    (tmp_path / "beeping.py").write_text(source)
    assert await doctor(app="beeping:app") == {}
    (tmp_path / "raising.py").write_text("1 / 0")
    only(await doctor(app="raising:app"), "config", "problem", "ZeroDivisionError")


@pytest.mark.parametrize(
    ("signal", "exporter", "variable"),
    [
        ("traces", "otlp", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"),
        ("traces", "zipkin_json", "OTEL_EXPORTER_ZIPKIN_ENDPOINT"),
        ("metrics", "otlp", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"),
    ],
)
async def test_an_exporter_must_be_installed_and_heard(doctor, monkeypatch, signal, exporter, variable):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3")
    monkeypatch.setenv(f"OTEL_{signal.upper()}_EXPORTER", exporter)
    async with http_server() as collector:
        monkeypatch.setenv(variable, collector.url.replace("//", "//me:hunter2@") + "?key=hunter2")
        assert await doctor() == {}
        collector.usual = 401
        only(await doctor(), signal, "problem", f"{collector.url} answers 401")
    with closed_port() as port:
        monkeypatch.setenv(variable, f"http://{HOST}:{port}/?key=hunter2")
        only(await doctor(), signal, "problem", "Start the collector")
    monkeypatch.setenv(f"OTEL_{signal.upper()}_EXPORTER", "carrier_pigeon")
    only(await doctor(), signal, "problem", "not installed")


async def test_a_ray_that_never_answers(doctor, monkeypatch):
    monkeypatch.setattr(ray_checkup, "JOIN_PATIENCE", 3)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)
    with socket.create_server((HOST, 0)) as silent:
        only(await doctor(ray=f"{HOST}:{silent.getsockname()[1]}"), "ray", "problem", "does not answer")


async def test_a_real_ray_with_its_token_and_its_way_to_redis(shared_ray, doctor, fleet, monkeypatch):
    import ray

    address, redis = ray.get_runtime_context().gcs_address, await fleet.server(*FIT)
    assert await doctor(redis.url, ray=address) == {}
    assert {"ray token", "ray nodes", f"node {HOST}", f"clock of {HOST}"} <= set(doctor.checked)
    with closed_port() as port:
        assert "from there, Redis at" in (await doctor(f"redis://{HOST}:{port}", ray=address))[f"node {HOST}"]
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.environ["RAY_AUTH_TOKEN"][::-1])
    only(await doctor(ray=address), "ray", "problem", "RAY_AUTH_TOKEN")


WELL = {"version": version("reach-fabric"), "function": FUNCTION, "ahead": 0}


@pytest.mark.parametrize(
    ("report", "text"),
    [
        ({"error": "No package metadata"}, "is not installed"),
        ({**WELL, "version": "0.0.1"}, "of version 0.0.1"),
        ({**WELL, "function": "other"}, "another build"),
        ({**WELL, "ahead": 9}, "9.0 s ahead"),
    ],
)
def test_a_node_that_differs(report, text):
    finding = judge_node("worker", report)[-1]
    assert finding.status == "problem" and text in finding.message


def test_nodes_that_died_or_want_no_token():
    def node(host, death=0):
        return {"NodeManagerAddress": host, "Alive": not death, "DeathReason": death}

    assert judge_membership([node("back", 2), node("back"), node("scaled down", 4)]).status == "ok"
    assert "but lost died" in judge_membership([node("head"), node("lost", 2)]).message
    assert [judge_token(hosts).status for hosts in ([], [HOST], [HOST, "worker"])] == [
        "ok",
        "warning",
        "problem",
    ]
