import asyncio
import json

from typer.testing import CliRunner

from reach_fabric.cli.main import cli
from tests.audiences.conftest import add_people


async def test_the_command_counts_asks_sends_and_steers(fabric):
    async def campaign(*words, answer=None):
        arguments = ["campaign", *words, "--redis", fabric.redis_url, "--app", "test"]
        return await asyncio.to_thread(CliRunner().invoke, cli, arguments, answer)

    await add_people(fabric, 3, tags=["vip"])
    assert json.loads((await campaign("count", "vip", "--json")).stdout) == {"members": 3}
    typo = await campaign("send", "not vipp", "Hi", "--yes")
    assert typo.exit_code == 2 and "Did you mean 'vip'" in typo.stderr
    declined = await campaign("send", "vip", "Hi", answer="n\n")
    assert "Send it to 3 people?" in declined.stderr and await fabric.campaigns.list() == []

    later = await campaign("send", "vip", "[b]Hi", "--delay", "600", "--yes", "--no-follow", "--json")
    id = json.loads(later.stdout)["id"]
    await fabric.settle()
    assert (await campaign("pause", id)).stdout == "paused: 0 of 3 sent\n"
    assert json.loads((await campaign("cancel", id, "--json")).stdout)["changed"]
    assert (await campaign("status", id, "--follow")).exit_code == 1
    rerun = await campaign("rerun", id)
    assert rerun.exit_code == 0 and rerun.stdout.endswith("done: 3 of 3 sent\n")
    assert [sent.text for sent in fabric.sent] == ["[b]Hi"] * 3
    assert (await campaign("list")).stdout.count("[b]Hi") == 2

    whole = await campaign("send", "vip", '{"text": "Hello", "title": "News"}', "--intent", "offers", "--yes")
    assert whole.exit_code == 0
    assert {(s.message.title, s.text, s.message.intent) for s in fabric.sent[3:]} == {
        ("News", "Hello", "offers")
    }
    cut_short = await campaign("send", "vip", '{"text": "Hello"', "--yes")
    assert cut_short.exit_code == 2 and "--text" in cut_short.stderr
