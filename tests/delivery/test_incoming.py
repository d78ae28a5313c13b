"""Providers' callbacks and unsubscribe links, over real sockets."""

import asyncio
import json
import time
from urllib.parse import urlencode

from reach_fabric import Message, Receipt
from reach_fabric.adapters.callbacks import limit
from reach_fabric.cli.channels import replay_callbacks, show_channels
from reach_fabric.cli.place import Place
from reach_fabric.fabric.delivery.unsubscribe import LinkSigner
from reach_fabric.fabric.store.upkeep import ChannelStore
from tests.delivery.carrier import SECRET, Carrier, exchange

STOP = {"kind": "reply", "id": "1", "address": "bo-first", "text": "STOP"}


async def test_forged_stale_and_replayed_callbacks_change_nothing():
    async with exchange(sms=Carrier()) as x:
        record, people = await x.fabric.ask("person:bo", "hi"), x.fabric.people
        items = STOP, {"provider_id": "m1", "status": "read"}
        keys = set(await x.keys())
        assert await x.tell(*items, secret="another") == 401
        assert await x.tell(*items, at=time.time() - 400) == 401
        assert (await x.call(b"torn", secret="another")).status_code == 401
        assert {key for key in await x.keys() if key not in keys and b":health" not in key} == set()
        assert await x.status(record) == "sent" and not (await people.get("bo")).unsubscribed

        at = time.time()
        assert await x.tell(*items, at=at) == 200
        assert await people.resubscribe("bo", "sms")
        before = await x.counts(), await x.fabric.delivery(record.id)
        assert await x.tell(*items, at=at) == 200
        assert (await x.counts(), await x.fabric.delivery(record.id)) == before
        assert before[1].status == "read" and not (await people.get("bo")).unsubscribed


async def test_a_providers_resends_give_one_reply_even_all_at_once():
    async def desk(ctx, text: str) -> None:
        ctx.tell(ctx.sender, f"you said {text}")

    sms = Carrier()
    async with exchange(agents=[(desk, {"subscribes": "channel:sms"})], sms=sms) as x:
        item = {"kind": "reply", "id": "1", "address": "stranger", "text": "hello", "reply_to": "t1"}
        assert await asyncio.gather(*(x.tell(item) for _ in range(5))) == [200] * 5
        await x.fabric.settle()
        assert [(one.message.plain, one.thread) for one in sms.sent] == [("you said hello", "t1")]


async def test_the_adapter_words_the_acknowledgement_and_answers_a_get():
    async with exchange(sms=Carrier()) as x:
        assert (await x.call(b'{"items": []}')).json() == {"code": 0}
        check = await x.call(b"", method="GET", query="?echo=%3Cb%3E")
        assert (check.text, check.headers["x-content-type-options"]) == ("<b>", "nosniff")
        assert (await x.client.get(f"{x.url}/channels/sms?echo=1")).status_code == 401


async def test_a_signature_that_leaves_out_the_body_serves_only_one():
    async with exchange(sms=Carrier("nonce")) as x:
        at = time.time()
        assert [await x.tell(*items, at=at) for items in ([], [], [STOP])] == [200, 200, 401]
        assert not (await x.fabric.people.get("bo")).unsubscribed


async def test_neither_forgeries_nor_copies_use_up_the_rate_limit(monkeypatch):
    monkeypatch.setattr(limit, "_BURST", 3)
    monkeypatch.setattr(limit, "_PER_SECOND", 0)
    async with exchange(sms=Carrier(), mail=Carrier()) as x:
        assert {await x.tell(secret="another") for _ in range(5)} == {401}
        assert [await x.tell() for _ in range(5)] == [200] * 4 + [429]
        news = [{"provider_id": str(n), "status": "read"} for n in range(3)]
        assert [await x.tell(item) for item in news] == [200, 200, 429]
        assert await x.tell(channel="mail") == 200


async def test_what_cannot_be_read_is_kept_without_credentials_and_replayed(capsys, caplog):
    sms = Carrier()
    async with exchange(sms=sms) as x:
        first, second = [await x.fabric.ask("channel:sms", text) for text in "AB"]
        items = [
            {"kind": "new", "provider_id": "m1", "status": "read"},
            {"provider_id": "m2", "status": "failed", "reason": f"bad key {SECRET}"},
        ]
        body = json.dumps({"items": items, "sessionWebhook": "https://chat/hush-1", "note": SECRET}).encode()
        for _ in range(2):
            answer = await x.call(body, query=f"?t={SECRET}&token=hush-2", authorization="Basic hush-3")
            assert answer.status_code == 200
        form = urlencode({"payload": json.dumps({"response_url": "hush-4"})}).encode() + b"&x=\xff"
        await x.call(form, **{"content-type": "application/x-www-form-urlencoded"})
        assert [await x.status(first), await x.status(second)] == ["sent", "failed"]
        stored = await x.stored()
        assert b"sessionWebhook" in stored and b"response_url" in stored
        assert b"hush" not in stored and SECRET.encode() not in stored and SECRET not in caplog.text

        place = Place(x.fabric.redis_url, None, None)
        await show_channels(place, as_json=True)
        [row] = json.loads(capsys.readouterr().out)
        assert (row["state"], row["unread_callbacks"], row["awaited"]) == ("up", 2, 1)
        sms.kinds["new"] = Receipt
        assert await replay_callbacks(place, "sms", as_json=False) == 1
        assert capsys.readouterr().out.startswith("1 read, 1 left: ") and await x.status(first) == "read"
        await show_channels(place, as_json=False)
        assert "reach channels replay sms" in capsys.readouterr().out


async def test_kept_callbacks_are_bounded_in_number_and_size():
    async with exchange(sms=Carrier()) as x:
        store = ChannelStore(x.fabric._session.store, "sms")
        await asyncio.gather(*(store.keep_unread(str(n), "x") for n in range(120)))
        assert (await store.standing()).unread == 100
        await x.fabric.advance(1)
        for n in range(12):
            await store.keep_unread(f"large-{n:02}", "x" * 1_000_000)
        assert [digest for digest, _ in await store.unread()] == [f"large-{n:02}" for n in range(2, 12)]
        await x.fabric.advance(4 * 86400 + 1)
        assert not await store.unread()


async def test_an_unsubscribe_link_works_months_later_and_only_by_post():
    mail = Carrier(unsubscribe=True, receipts=[])
    async with exchange(mail=mail) as x:
        fabric, client = x.fabric, x.client
        await fabric.ask("person:bo", Message("sale", intent="Offers"))
        await fabric.ask("person:bo", "hi")
        await fabric.ask("channel:mail", "hi")
        offers, everything, none = [delivery.unsubscribe for delivery in mail.sent]
        assert none is None and offers[-60:].encode() not in await x.stored()
        await fabric.restart()
        await fabric.advance(300 * 86400)
        await fabric.ask("person:ann", "hi")

        page = await client.get(offers)
        assert page.status_code == 200 and '<form method="post">' in page.text
        assert (await client.head(offers)).status_code == 200
        assert not (await fabric.people.get("bo")).unsubscribed
        for _ in range(2):
            assert (await client.post(offers, data={"List-Unsubscribe": "One-Click"})).status_code == 200
        assert (await fabric.ask("person:bo", Message("sale", intent="Offers"))).status == "dropped"
        assert (await fabric.ask("person:bo", "hi")).status == "sent"
        await client.post(everything, files={"List-Unsubscribe": (None, "One-Click")})
        assert (await fabric.ask("person:bo", "hi")).status == "dropped"


async def test_a_link_that_the_app_did_not_make_changes_nothing():
    mail = Carrier(unsubscribe=True)
    async with exchange(mail=mail) as x:
        await x.fabric.ask("person:bo", "hi")
        real, outsider = mail.sent[0].unsubscribe, LinkSigner()
        outsider._published_at = float("inf")
        made_up = await outsider.link(x.fabric._session, "mail", mail.sent[0])
        for link in (made_up, real[:-4], real[:-4] + "AAAA", f"{x.url}/u/x", f"{x.url}/u/%C3%A9"):
            assert (await x.client.post(link)).status_code == 404
        assert not (await x.fabric.people.get("bo")).unsubscribed
