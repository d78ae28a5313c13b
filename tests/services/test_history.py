"""The archive on a real S3 server, in ClickHouse, and under a killed actor."""

import asyncio
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from reach_fabric import ReachError
from reach_fabric.adapters.history import archiver as archiver_module
from reach_fabric.adapters.history import upkeep
from reach_fabric.adapters.history.checkup import check_history
from reach_fabric.adapters.history.service import HISTORY
from reach_fabric.fabric.history.archive import Archive
from reach_fabric.fabric.history.files import Files, file_system
from reach_fabric.fabric.history.rows import Row
from reach_fabric.fabric.store.archive import progress_of, tombstone
from reach_fabric.protocols.history import HistorySettings
from tests.history.conftest import bare_app, history_app
from tests.servers import closed_port
from tests.support import until

KEY, SECRET = "test-key", "test-secret"
PORTS = ("master.port", "volume.port", "filer.port", "s3.port")


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    program, folder = shutil.which("weed"), tmp_path_factory.mktemp("s3")
    assert program, "weed is not on PATH: run `make test-system`"
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    with ExitStack() as held:
        ports = {name + more: held.enter_context(closed_port()) for name in PORTS for more in ("", ".grpc")}
    options = ports | {
        "ip": "127.0.0.1",
        "dir": folder,
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
    }
    options |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 8, "volume.max": 50}
    options |= {f"{part}.localSocket": folder / f"{part}.sock" for part in ("filer", "s3")}
    words = [program, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(words, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            yield ports["s3.port"]
        finally:
            server.kill()


@pytest.fixture
async def endpoint(seaweed, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    given = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "EC2_METADATA_DISABLED": "true"}
    for name, value in (
        given | dict.fromkeys(["CONFIG_FILE", "SHARED_CREDENTIALS_FILE"], os.devnull)
    ).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", seaweed)) == 0

    await until(listens, 90)
    yield f"http://127.0.0.1:{seaweed}"
    file_system.cache_clear()


async def make_bucket(endpoint, name):
    await asyncio.to_thread(file_system("s3", endpoint).mkdir, name)


async def test_rows_are_written_merged_and_erased_on_s3(fleet, endpoint, monkeypatch):
    await make_bucket(endpoint, "rows")
    monkeypatch.setattr(archiver_module, "LARGEST_BATCH", 1)
    async with bare_app(fleet, url="s3://rows/prod/", endpoint=endpoint) as bare:
        ids, archive = await bare.ask(9), bare.archive
        await (await bare.archiver()).flush()
        assert [(part.first, part.last) for part in archive.parts()] == [(0, 7), (8, 8)]
        assert len(archive.stored()) == 10
        assert sorted(row["task_id"] for row in await bare.fabric.history.query("FROM history")) == sorted(
            ids
        )

        archive.add([Row(1000, "task", "done", name, person=name) for name in ("ann", "bo")])
        upkeep.erase(archive, bare.store.link.prefix, {tombstone(bare.store, "ann"): 2000})
        assert bare.query("SELECT DISTINCT person FROM history ORDER BY 1") == [
            {"person": "bo"},
            {"person": None},
        ]
        assert (len(archive.stored()), bare.task_ids()) == (3, sorted(ids))

        await (await bare.archiver()).flush()
        assert len(archive.stored()) == 2, "the day in 1970 is past the retention"


async def test_any_file_can_be_kept_on_s3(endpoint, tmp_path):
    await make_bucket(endpoint, "files")
    files, local = Files("s3://files/app", endpoint), tmp_path / "local"
    local.write_text("words")
    files.put(local, "audiences/one")
    assert {name: stat.size for name, stat in files.list("audiences").items()} == {"audiences/one": 5}
    files.get("audiences/one", local)
    files.remove("audiences/one", "audiences/none")
    assert (local.read_text(), files.exists("audiences/one"), files.list("audiences")) == ("words", False, {})


async def test_doctor_names_a_missing_bucket(endpoint):
    settings = {"url": "s3://late", "endpoint": endpoint}
    (finding,) = await check_history(None, "test", HistorySettings(**settings))
    assert (finding.status, "no such bucket" in finding.message) == ("problem", True)
    await make_bucket(endpoint, "late")
    assert (await check_history(None, "test", HistorySettings(**settings)))[0].status == "ok"


async def test_wrong_credentials_are_reported_and_lose_nothing(fleet, endpoint, monkeypatch):
    await make_bucket(endpoint, "locked")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    async with (
        bare_app(fleet, url="s3://locked", endpoint=endpoint) as bare,
        HISTORY.serve(bare.fabric._session, []),
    ):
        ids = await bare.ask(2)
        with pytest.raises(ReachError, match="stays in Redis: PermissionError") as raised:
            await bare.fabric.history.flush()
        assert "wrong-secret" not in str(raised.value)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        file_system.cache_clear()
        await bare.fabric.history.flush()
        assert bare.task_ids() == sorted(ids)


async def test_the_documented_clickhouse_view_has_each_row_once(fleet, tmp_path, monkeypatch):
    from chdb.session import Session

    monkeypatch.setattr(archiver_module, "LARGEST_BATCH", 1)
    async with bare_app(fleet, url=str(tmp_path / "files")) as bare:
        ids = await bare.ask(10)
        await (await bare.archiver()).flush()
    newest = bare.archive.parts()[-1]
    shutil.copy(*(bare.archive.files.url(part.name) for part in (newest, newest._replace(version=1))))
    page = (Path(__file__).parents[2] / "docs" / "history.md").read_text()
    view = re.search(r"```sql\n(.*?)```", page, re.DOTALL)[1].replace(
        ".reach/files/APP", bare.archive.files.root
    )
    with Session() as clickhouse:
        clickhouse.query(view)
        found = clickhouse.query("SELECT task_id FROM history WHERE event = 'done' ORDER BY task_id", "TSV")
        assert str(found).split() == sorted(ids)


async def test_each_task_is_archived_once_although_the_archiver_is_killed_in_a_batch(tmp_path):
    app, ids, killed = history_app(history={"every": 1}, limits={"lease": 3}), [], set()

    def archivers():
        actors = [p for p in psutil.Process().children(recursive=True) if p.pid not in killed]
        return [p.pid for p in actors if p.is_running() and "ServiceActor" in " ".join(p.cmdline())]

    async with app.run(data_dir=tmp_path) as fabric:

        async def has_begun_a_batch():
            return (await progress_of(fabric._session.store)).is_urgent or not (
                await fabric.history.status()
            ).waiting

        for _ in range(2):
            tasks = await asyncio.gather(*(fabric.submit("planner", 0) for _ in range(100)))
            await asyncio.gather(*(task.result() for task in tasks))
            ids += [task.id for task in tasks]
            await until(has_begun_a_batch, 60)
            (pid,) = await until(archivers)
            killed.add(pid)
            os.kill(pid, signal.SIGKILL)
        await fabric.history.flush()
        last = await fabric.submit("planner", 0)
        await last.result()
    query = "SELECT root_id, count(*), sum(cost) FROM history GROUP BY ALL ORDER BY ALL"
    found = Archive(Files(str(tmp_path / "files" / "test"))).read(lambda db: db.execute(query).fetchall())
    assert found == [(task_id, 2, 0.5) for task_id in sorted([*ids, last.id])]
