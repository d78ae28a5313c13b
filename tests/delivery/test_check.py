"""`reach channels check`, with no app running."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from reach_fabric.cli.main import cli
from tests.servers import Reply, http_server

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"


@pytest.fixture
async def hook(tmp_path, monkeypatch):
    async with http_server() as server:
        channels = {
            "hook": {"type": "webhook", "url": server.url, "secret": SECRET},
            "out": {"type": "console"},
        }
        server.config = {"channels": channels, "people": {"ann": {"addresses": {"hook": "a1"}}}}
        (tmp_path / "reach.yaml").write_text(json.dumps(server.config))
        monkeypatch.chdir(tmp_path)
        yield server


def check(*arguments):
    return asyncio.to_thread(CliRunner().invoke, cli, ["channels", "check", *arguments])


async def test_it_sends_one_message_and_prints_the_latency(hook):
    result = await check("hook", "--to", "person:ann")
    assert result.exit_code == 0 and result.stdout.startswith("hook took the message in ")
    assert (await hook.received.get()).json["data"]["address"] == "a1" and hook.received.empty()
    trial = json.loads((await check("out", "--json")).stdout)
    assert trial["ok"] and 0 < trial["seconds"] < 5


async def test_it_prints_the_providers_reason_without_a_secret(hook):
    hook.answer(Reply(400, body=f"bad key {SECRET}"))
    result = await check("hook", "--json")
    trial = json.loads(result.stdout)
    assert (result.exit_code, trial["kind"]) == (1, "transient") and "bad key ***" in trial["reason"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["hok"], "hook"),
        (["hook", "--to", "person:bo"], "no address on hook"),
        (["hook", "--probe"], "only by sending"),
        (["hook", "--config", "test.yaml"], "test environment"),
    ],
)
async def test_a_mistake_is_named_and_sends_nothing(hook, tmp_path, arguments, said):
    (tmp_path / "test.yaml").write_text(json.dumps(hook.config | {"environment": "test"}))
    result = await check(*arguments, "--json")
    assert result.exit_code == 2 and said in json.loads(result.stdout)["message"] and hook.received.empty()
