import asyncio
from contextlib import suppress

import pytest

from reach_fabric import Message, Rejected, Unconfirmed, connect, connect_sync
from reach_fabric.fabric.store import link
from tests.people.conftest import app_with
from tests.store.proxy import proxy_to
from tests.support import until

ANN = {"email": "Ann@Example.com", "phone": "0151 23456789", "chat": "U1"}


async def test_someone_added_at_run_time_is_found_by_any_alias_and_reached(fabric, people):
    with pytest.raises(Rejected, match="nothing has the address 'person:ann'"):
        await fabric.tell("person:ann", "hi")
    ann = await people.add(
        "ann", addresses=ANN, aliases=["CRM:42"], preferences={"Billing": ["phone", "mail"]}
    )
    assert ann.addresses == {"mail": "Ann@example.com", "sms": "+4915123456789", "chat": "U1"}
    assert ann.preferred("billing", "normal") == ("sms", "mail")
    for alias in [
        "ANN@example.com",
        "mail:ann@example.com",
        "+49 151 2345-6789",
        "sms:015123456789",
        "chat:U1",
        "crm:42",
    ]:
        assert await people.find(alias) == ann
    assert await people.find("chat:u1") is None
    record = await fabric.ask("person:ann", "hi")
    assert [sent.address for sent in fabric.sent] == [ann.addresses[record.channel]]


async def test_an_update_changes_only_what_it_names_and_is_logged(people):
    await people.add("ann", addresses=ANN, timezone="Europe/Berlin", language="de", tags=["vip"], test=True)
    ann = await people.update(
        "ann", addresses={"email": "a@new.example", "chat": None}, language=None, reason="moved"
    )
    assert ann.addresses == {"mail": "a@new.example", "sms": "+4915123456789"}
    assert (ann.timezone, ann.language, ann.tags, ann.test) == ("Europe/Berlin", None, ("vip",), True)
    assert await people.find("ann@example.com") is None
    assert [(c.kind, c.subject) for c in await people.history("ann") if c.reason == "moved"] == [
        ("unbound", "email:ann@example.com"),
        ("unbound", "chat:U1"),
        ("updated", "addresses, language"),
        ("bound", "email:a@new.example"),
    ]
    ann = await people.update("ann", addresses={"phone": "+4915123456789", "email": "a@new.example"})
    assert list(ann.addresses) == ["sms", "mail"]


async def test_bad_input_changes_nothing(people):
    ann = await people.add("ann", addresses=ANN)
    for call, cause in [
        (
            people.update("ann", name="A", addresses={"mial": "a@b.c"}),
            "addresses.mial: .*Did you mean 'mail'",
        ),
        (people.update("ann", name="A", timezon="UTC"), "Did you mean 'timezone'"),
        (people.update("ann", name="A", preferences={"x/urgent": ["sms"]}), "comes a priority"),
        (people.update("ann", tags=[str(n) for n in range(101)]), "at most 100"),
        (people.update("anne", name="A"), "Did you mean 'person:ann'"),
        (people.unsubscribe("ann", "smss"), "Did you mean 'sms'"),
        (people.unsubscribe("anne"), "Did you mean 'person:ann'"),
        (people.add("a/b"), "no '/'"),
        (people.add(7), "is text, not int"),
        (people.add("bo", name="\ud800"), "name"),
        (people.find("U1"), "KIND:value"),
        (people.erase("ann", "anne"), "Did you mean 'person:ann'"),
    ]:
        with pytest.raises(Rejected, match=cause):
            await call
    assert [person async for person in people.all()] == [ann]


async def test_an_alias_has_one_owner_and_is_unbound_before_it_is_rebound(people):
    await people.add("ann", addresses=ANN)
    with pytest.raises(Rejected, match=r"phone:\+4915123456789 belongs to 'ann'"):
        await people.add("bo", addresses={"email": "bo@example.com", "sms": "+49 151 23456789"})
    assert (await people.get("bo"), await people.find("bo@example.com")) == (None, None)

    await people.add("bo")
    with pytest.raises(Rejected, match="belongs to 'ann'"):
        await people.bind("bo", "chat:U1")
    assert await people.unbind("ann", "chat:U1")
    assert await people.bind("bo", "chat:U1")
    assert await people.rebind("phone:015123456789", old="ann", new="bo", reason="recycled")
    assert not await people.rebind("phone:015123456789", old="ann", new="bo")
    assert (await people.get("ann")).addresses == {"mail": "Ann@example.com"}
    assert (await people.find("+4915123456789")).addresses == {"sms": "+4915123456789"}
    lasts = [(await people.history(person))[-1] for person in ("ann", "bo")]
    assert [(c.subject, c.reason) for c in lasts][1] == ("phone:+4915123456789", "recycled")


async def test_racing_changes_lose_nothing_and_give_an_alias_to_one(people):
    claims = [people.add(f"p{n}", aliases=["device:d1"]) for n in range(20)]
    outcomes = await asyncio.gather(*claims, return_exceptions=True)
    (winner,) = [outcome for outcome in outcomes if not isinstance(outcome, Rejected)]
    assert await people.count() == 1
    await asyncio.gather(
        *(people.bind(winner.id, f"device:x{n}") for n in range(10)), people.unsubscribe(winner.id, "sms")
    )
    person = await people.find("device:d1")
    assert (len(person.aliases), person.unsubscribed) == (11, ("sms/*",))


async def test_each_unsubscribe_stands_until_it_is_itself_undone(people):
    await people.add("ann", addresses=ANN)
    assert await people.unsubscribe("ann", "phone", "Offers")
    assert await people.unsubscribe("ann", "sms")
    assert not await people.unsubscribe("ann", "sms")
    assert await people.unsubscribe("ann", intent="surveys")
    assert await people.resubscribe("ann", "sms")
    ann = await people.add("ann", addresses=ANN, unsubscribed=[])
    pairs = [(channel, intent) for channel in ("sms", "mail") for intent in (None, "offers", "surveys")]
    refused = [pair for pair in pairs if ann.is_unsubscribed(*pair)]
    assert refused == [("sms", "offers"), ("sms", "surveys"), ("mail", "surveys")]


async def test_it_is_the_address_that_is_suppressed(people):
    await people.add("ann", addresses=ANN)
    assert await people.suppress("ann", "mail", reason="bounced")
    assert (await people.get("ann")).suppressed == {"mail": "bounced"}
    assert (await people.update("ann", addresses={"email": "new@example.com"})).suppressed == {}
    assert not await people.suppress("ann", "mail", address="ann@example.com", reason="a late bounce")
    assert (await people.update("ann", addresses={"email": "ANN@example.com"})).suppressed == {
        "mail": "bounced"
    }
    assert await people.unsuppress("ann", "email")
    assert (await people.get("ann")).suppressed == {}


async def test_the_nearest_name_is_found_among_many(fabric, tmp_path):
    (path := tmp_path / "many.csv").write_text("id\nmargaret\n" + "".join(f"u{n}\n" for n in range(5000)))
    await fabric.people.import_file(path)
    for slip in ("Margaret", "margret", "margarte", "margarett"):
        with pytest.raises(Rejected, match="Did you mean 'person:margaret'"):
            await fabric.tell(f"person:{slip}", "hi")


async def test_the_blocking_client_has_the_whole_directory(fabric):
    def use():
        with connect_sync(fabric.redis_url) as blocking:
            assert {name for name in dir(fabric.people) if name[0] != "_"} <= set(dir(blocking.people))
            ann = blocking.people.add("ann", addresses=ANN)
            assert [blocking.people.find("sms:0151 23456789")] == list(blocking.people.all()) == [ann]

    await asyncio.to_thread(use)


async def test_a_change_that_redis_did_not_answer_is_unconfirmed_and_can_be_repeated(fabric, monkeypatch):
    await fabric.people.add("ann")
    monkeypatch.setattr(link, "PATIENCE", 0.3)
    async with proxy_to(fabric.redis_url) as proxy, connect(proxy.url) as far:
        await far.people.count()
        proxy.swallows_replies = True
        with pytest.raises(Unconfirmed) as raised:
            await far.people.unsubscribe("ann")
        proxy.swallows_replies = False

        async def is_back():
            with suppress(Rejected):
                return await far.people.count()

        await until(is_back)
        await raised.value.repeat()
    assert [change.kind for change in await fabric.people.history("ann")] == ["added", "unsubscribed"]


async def test_the_router_follows_preferences_consent_and_dead_addresses(fabric, people):
    async def outcome(intent=None, **options):
        record = await fabric.ask("person:ann", Message("hi", intent=intent), **options)
        return record.channel or record.status

    await people.add("ann", addresses=ANN, preferences={"billing": ["chat"], "critical": ["phone"]})
    assert [await outcome(), await outcome("Billing"), await outcome(priority="critical")] == [
        "mail",
        "chat",
        "sms",
    ]
    await people.unsubscribe("ann", "phone")
    fabric.break_channel("mail", "refused")
    assert await outcome(priority="critical") == "chat"
    assert list((await people.get("ann")).suppressed) == ["mail"]
    await people.unsubscribe("ann", intent="billing")
    assert await outcome("billing", priority="critical") == "dropped"


async def test_a_handler_can_look_people_up(reach):
    app = app_with({"ann": {"name": "Ann", "addresses": ANN}})

    @app.agent
    async def greet(ctx, alias: str) -> str:
        return f"Hello, {(await ctx.people.find(alias)).name}"

    assert await (await reach(app)).ask(greet, "chat:U1") == "Hello, Ann"
