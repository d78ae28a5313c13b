"""What an earlier version stored opens whole, and what a later one stored is left alone."""

import json
import shutil
from pathlib import Path

import pytest

from reach_fabric import ReachError
from reach_fabric.fabric.store.script import FORMAT
from reach_fabric.fabric.store.server import ask_once
from tests.fixtures.app import LONG, app
from tests.support import failure_of

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
async def test_a_kept_data_folder_opens_and_its_tasks_go_on(run, tmp_path, version):
    folder = shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "data")
    facts = json.loads((folder / "facts.json").read_text())
    async with run(app) as fabric:

        def task(name):
            return fabric.task(facts[name])

        assert await task("done").result() == ["one"]
        assert [failed.id for failed in await fabric.review()] == [facts["failed"]]
        assert "it broke" in str(await failure_of(task("failed").result()))

        assert [wait.kind for wait in (await task("two").status()).waiting_for] == ["pause"]
        await fabric.resume()
        assert await task("three").result() == ["one", "two", "three"]

        ann = await fabric.people.find("crm:42")
        assert (ann.id, ann.timezone) == ("ann", "Asia/Shanghai")
        assert (await fabric.ask("person:ann", {"text": "Sale", "intent": "offers"})).status == "dropped"
        assert [item.message.plain for item in (await fabric.inbox.page("ann")).messages] == ["Grüße 👋"]

        (question,) = await fabric.replies.open("ed")
        assert await fabric.replies.open(None) == [question]
        await fabric.replies.answer("ed", question.code, "yes")
        assert await task("asking").result() == "yes"
        assert len((await fabric.inbox.page("ed")).messages) == 1

        await fabric._session.store.advance(LONG * 1000)
        assert await task("delayed").result() == ["late"]
        assert await task("waiting").result() == [facts["pid"], ["before"], ["before", "after"]]
        assert (await anext(task("waiting").events())).text == "begun"


async def test_data_of_a_later_format_is_refused(run):
    async with run(app) as fabric:
        await ask_once(fabric.redis_url, "SET", "reach:{kept}:format", str(FORMAT + 1))
    with pytest.raises(ReachError, match=f"format {FORMAT + 1}"):
        async with run(app):
            pytest.fail("it started")
