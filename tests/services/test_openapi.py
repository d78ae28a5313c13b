"""Schemathesis over the whole OpenAPI document, with every door's routes."""

import asyncio
import sys
from pathlib import Path

import pytest

from tests.gateway import shop
from tests.gateway.support import running_gateway, submitted

CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance"
# Made-up ids would only ever be unknown, and made-up addresses must not be looked up.
SETTINGS = """
[dictionaries.tasks]
values = {tasks}
[dictionaries.addresses]
values = ["echo", "order", "tally", "person:editor", "channel:mail", "topic:news", "audience:staff"]
[parameters]
"path.task_id" = {{ dictionary = "tasks", probability = 0.7 }}
"body.to" = {{ dictionary = "addresses", probability = 0.7 }}
"path.person_id" = "reader"
"query.wait" = 0
[[operations]]
include-name = "DELETE /v1/people/{{person_id}}"
parameters = {{ "path.person_id" = "leaver" }}
"""


@pytest.mark.timeout(600)
async def test_schemathesis_finds_no_server_error(tmp_path, monkeypatch, caplog):
    async def no_such_host(host):
        raise OSError

    monkeypatch.setattr("reach_fabric.adapters.http.guard.look_up", no_such_host)
    async with running_gateway(shop.app) as gate, gate.client() as http:
        await gate.fabric.people.add("leaver")
        ended = [("count", 2), ("fail", "no"), ("person:editor", "Hi")]
        tasks = [(await submitted(http, *task, wait=10)).rpartition("/")[2] for task in ended]
        (tmp_path / "schemathesis.toml").write_text(SETTINGS.format(tasks=tasks))
        run = await asyncio.create_subprocess_exec(
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{gate.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {gate.operator}", "--checks", CHECKS),
            *("--phases", "coverage,fuzzing", "--max-examples", "15", "--seed", "1", "--no-color"),
            cwd=tmp_path,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        report = (await run.communicate())[0].decode()
        paths = (await http.get("/openapi.json")).json()["paths"]
    print(report)
    assert run.returncode == 0
    assert f"Tested: {sum(map(len, paths.values()))}\n" in report
    assert not [record for record in caplog.records if record.name == "uvicorn.error" and record.exc_info]
