"""One person, through every door and feature. Then all of Redis and the data folder is searched for them."""

import json
import re
from pathlib import Path
from urllib.parse import urlencode

import duckdb
import httpx
import pytest
from redis.asyncio import Redis

from reach_fabric import App, Message, Question
from reach_fabric.adapters.callbacks.server import serve_callbacks
from reach_fabric.fabric.store.upkeep import ChannelStore
from tests.gateway.support import running_gateway, submitted
from tests.people.conftest import app_with
from tests.people.test_erasure import ID, MARK, PROFILE, keys_that_hold
from tests.servers import closed_port
from tests.support import until

SUBMIT, REFUSED = "reach:{test}:submit", "reach:{test}:refused"


def files_that_hold(word, folder):
    def text_of(file):
        if file.suffix == ".parquet":
            return repr(duckdb.execute("FROM read_parquet(?)", [str(file)]).fetchall())
        return repr(file.read_bytes())

    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return sorted({"/".join(file.relative_to(folder).parts[:3]) for file in files if word in text_of(file)})


async def refuse(redis, *tasks):
    async def are_taken():
        return not await redis.xlen(SUBMIT)

    for task in tasks:
        await redis.xadd(SUBMIT, {"task": task})
    await until(are_taken)


async def test_export_has_all_of_it_and_erasing_leaves_none():
    with closed_port() as port:
        callbacks = {"public_url": f"http://127.0.0.1:{port}", "port": port}
    offer = {
        "text": "For {{ name }}",
        "action": {"label": "Shop", "url": "https://example.com"},
        "track": True,
    }
    config = {
        "channels": {
            "mail": {"type": "smtp", "host": "127.0.0.1", "sender": "bot@example.com"},
            "chat": {"type": "console", "abilities": {"replies": True, "receipts": "read"}},
        },
        "people": {ID: PROFILE, "bo": {"addresses": {"chat": "bo"}}},
        "templates": {"offer": offer},
        "callbacks": callbacks,
        "policy": {"storms": False, "quiet_hours": False},
    }
    app = App("test", config=config)

    @app.agent(subscribes="channel:chat")
    async def desk(ctx, text: str) -> None:
        ctx.tell(ctx.sender, f"you said {text}")

    async with (
        running_gateway(app) as gate,
        gate.client(await gate.token("shop", ["notify", "agents"])) as http,
        Redis.from_url(gate.fabric.redis_url) as redis,
        serve_callbacks(gate.fabric._session, gate.fabric._plan.hosted),
        httpx.AsyncClient(trust_env=False) as browser,
    ):
        fabric, to = gate.fabric, f"person:{ID}"
        folder = fabric._session.settings.data_dir
        await fabric.ask("audience:everyone", "News")
        await fabric.ask(to, Message(template="offer", params={"name": MARK}, channels=["mail"]))
        link = re.search(r"http://\S+/t/[\w-]+", fabric.sent[-1].text)[0]
        assert (await browser.get(link)).is_redirect
        await submitted(http, to, f"Hello {MARK}", conversation=f"order-{MARK}", idempotency_key=MARK)
        await fabric.tell(to, Question(f"Open, {MARK}?", choices=["yes", "no"]))
        await fabric.tell(to, Question(f"Lapsed, {MARK}?", expires=1))
        await fabric.replies.write(ID, f"I am {MARK}", channel="chat")
        await fabric.campaigns.start("everyone", "Later", delay=600)
        await ChannelStore(fabric._session.store, "chat").keep_unread("d1", json.dumps({"from": MARK}))
        others = json.dumps({"to": "person:bo", "payload": 1})
        await refuse(
            redis, *[others] * 60, json.dumps({"to": to, "payload": 1}), b'\xff{"to": "%s"' % to.encode()
        )
        await fabric.advance(120)

        export = await fabric.people.export(ID)
        assert {"clicked", "sent"} <= {row["event"] for row in export["archive"]}
        assert len(export["questions"]) == len(export["refused_entries"]) == 2
        assert export["responses"] and export["unread_callbacks"] == [{"channel": "chat", "digest": "d1"}]
        assert {"files/test/audiences", "files/test/history"} <= set(files_that_hold(MARK, folder))

        sent = len(fabric.sent)
        await fabric.people.erase(ID)
        assert (await browser.get(link)).is_redirect
        await fabric.advance(700)
        await fabric.history.query("SELECT 1")
        assert keys_that_hold(MARK, fabric.redis_url) == {}
        assert files_that_hold(MARK, folder) == []
        assert [message.person for message in fabric.sent[sent:]] == ["bo"]
        assert await redis.xlen(REFUSED) == 60


@pytest.mark.parametrize(
    ("channel", "body", "is_theirs"),
    [
        ("sms", urlencode({"From": "+4915123456789"}), True),
        ("sms", '{"phone": "015123456789"}', True),
        ("sms", '{"phone": "015123456780"}', False),
        ("mail", urlencode({"from": "Ann <ANN@example.com>"}), True),
        ("mail", '{"from": "joann@example.com"}', False),
        ("chat", json.dumps({"user": "änn"}), True),
        ("chat", '{"user": "bo", "text": "ann@example.com"}', False),
    ],
)
async def test_an_unread_callback_goes_if_it_has_their_address_on_its_channel(
    reach, channel, body, is_theirs
):
    addresses = {"sms": "+4915123456789", "mail": "ann@example.com", "chat": "änn"}
    fabric = await reach(app_with({"ann": {"addresses": addresses}}))
    store = ChannelStore(fabric._session.store, channel)
    await store.keep_unread("d1", json.dumps([{}, body, "/", "POST"]))
    await fabric.people.erase("ann")
    assert len(await store.unread()) == (0 if is_theirs else 1)
