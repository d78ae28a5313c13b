"""How the config's people and those of run time live together."""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from functools import partial

import pytest
import redis

from reach_fabric import ConfigError, Rejected
from reach_fabric.fabric.store.people import Directory
from tests.people.conftest import CHANNELS, app_with

ED = {"addresses": {"email": "ed@example.com", "chat": "U1"}, "timezone": "UTC", "tags": ["staff"]}


async def deploy(fabric, app, *, replaces=True):
    plan, store = app.plan(), fabric._session.store
    dropped = await plan.undeclared(store) if replaces else None
    await plan.check(store, dropped)
    await plan.register(fabric._session, dropped)


async def test_a_deploy_applies_what_the_config_changed_and_keeps_the_rest(fabric, people):
    await deploy(fabric, app_with({"ed": ED}))
    await people.add("ann", addresses={"chat": "U2"})
    await people.update(
        "ed", addresses={"phone": "+4915123456789"}, timezone="Asia/Tokyo", tags=["staff", "vip"]
    )
    await people.unsubscribe("ed", "chat")
    await people.suppress("ed", "mail")
    before = await people.get("ed")
    await deploy(fabric, app_with({"ed": ED}))
    assert await people.get("ed") == before

    changed = ED | {"addresses": {"chat": "U9", "email": "ed@example.com"}, "tags": ["boss"]}
    await deploy(fabric, app_with({"ed": changed}))
    ed = await people.get("ed")
    assert list(ed.addresses.items()) == [
        ("chat", "U9"),
        ("mail", "ed@example.com"),
        ("sms", "+4915123456789"),
    ]
    assert (ed.timezone, ed.tags) == ("Asia/Tokyo", ("vip", "boss"))
    assert (ed.unsubscribed, list(ed.suppressed)) == (("chat/*",), ["mail"])
    assert (await people.find("chat:U1"), (await people.find("chat:U2")).id) == (None, "ann")


async def test_whoever_is_unlisted_and_listed_again_has_lost_nothing(fabric, people):
    await deploy(fabric, app_with({"ed": ED, "bo": {}}))
    await people.update("ed", aliases=["device:1", "device:2"], unsubscribed=["all"])
    await people.add("bo")
    await deploy(fabric, app_with(), replaces=False)
    assert await people.count() == 2
    await deploy(fabric, app_with())
    assert [person.id async for person in people.all()] == ["bo"]

    await people.bind("bo", "device:2")
    await deploy(fabric, app_with({"ed": ED}))
    ed = await people.get("ed")
    assert (ed.aliases, ed.unsubscribed) == (("email:ed@example.com", "chat:U1", "device:1"), ("*/*",))


async def test_renaming_a_channel_undoes_no_unsubscribe_and_no_suppression(fabric, people):
    await deploy(fabric, app_with({"ed": ED}))
    await people.unsubscribe("ed", "mail", "offers")
    await people.unsubscribe("ed", "chat")
    await people.suppress("ed", "mail")
    await people.add("ann", addresses={"mail": "ann@example.com", "chat": "U2"})
    for mail, chat in [("post", "talk"), ("letters", "words")]:
        channels = {mail: CHANNELS["mail"], chat: CHANNELS["chat"], "sms": CHANNELS["sms"]}
        await deploy(fabric, app_with({"ed": {"addresses": {mail: "ed@example.com", chat: "U1"}}}, channels))
        ed = await people.get("ed")
        assert [name for name in channels if ed.is_unsubscribed(name, "offers")] == [mail, chat]
        assert list(ed.suppressed) == [mail]
        assert (await people.get("ann")).addresses == {mail: "ann@example.com"}
    assert await people.resubscribe("ed", "words")
    assert await people.unsuppress("ed", "letters")
    ed = await people.get("ed")
    assert (ed.is_unsubscribed("words", None), ed.suppressed) == (False, {})


async def test_the_erased_stay_erased_and_the_app_still_starts(fabric, people, caplog):
    app = app_with({"ed": ED})

    @app.agent(handoff=["person:ed", "person:ann"])
    async def work(ctx, job): ...

    with pytest.raises(ConfigError, match="hands off to 'person:ann'"):
        await deploy(fabric, app)
    await people.add("ann")
    await deploy(fabric, app)
    await people.erase("ed", "ann")
    await deploy(fabric, app)
    assert await people.count() == 0
    assert "were erased, and they stay so: ed" in caplog.text
    await people.add("ed")
    await deploy(fabric, app)
    assert (await people.get("ed")).timezone == "UTC"


async def test_listed_people_may_trade_aliases_but_take_none_from_others(fabric, people):
    def listing(shift):
        return app_with({f"p{n}": {"addresses": {"chat": f"U{(n + shift) % 300}"}} for n in range(300)})

    await deploy(fabric, listing(0))
    await deploy(fabric, listing(1))
    assert (await people.find("chat:U0")).id == "p299"
    await people.add("ann", addresses={"email": "ED@example.com"})
    with pytest.raises(ConfigError, match=r"people\.ed: email:ed@example.com belongs to 'ann'"):
        await deploy(fabric, app_with({"ed": ED}))
    assert await people.count() == 301


async def test_a_deploy_reads_only_the_people_whom_a_config_lists(fabric, people, tmp_path):
    (path := tmp_path / "many.csv").write_text("id\n" + "".join(f"u{n}\n" for n in range(3000)))
    await people.import_file(path)
    with redis.Redis.from_url(fabric.redis_url) as server:
        server.config_resetstat()
        await deploy(fabric, app_with({"ed": ED}))
        calls = {name: stats["calls"] for name, stats in server.info("commandstats").items()}
    assert sum(calls.values()) < 1000
    assert not calls.keys() & {"cmdstat_hscan", "cmdstat_scan"}
    assert await Directory(fabric._session.store).listed() == ["ed"]


async def test_agents_that_join_a_running_app_leave_its_channels_alone(fabric, people):
    await deploy(fabric, app_with(channels={}, region="US"), replaces=False)
    assert (await people.add("ann", addresses={"sms": "0151 23456789"})).addresses == {
        "sms": "+4915123456789"
    }


@pytest.mark.parametrize(
    ("listed", "fault"),
    [
        ({"ed": {"addresses": {"mial": "e"}}}, "people.ed.addresses.mial: .* mean 'mail'"),
        ({"ed": {"addresses": {"mail": "ed"}}}, "people.ed.addresses.mail: must be one email address"),
        (
            {"ed": {"preferences": {"bulk": "mail, fax"}}},
            "people.ed.preferences.bulk: no channel is called 'fax'",
        ),
        ({"ed": ED, "bo": {"aliases": "ED@example.com"}}, "people.bo: has the same email address .* as 'ed'"),
    ],
)
def test_a_fault_names_its_field_and_rule(listed, fault):
    with pytest.raises(ConfigError, match=fault):
        app_with(listed).plan()


async def test_in_any_order_of_changes_an_alias_has_one_owner_and_consent_holds(fabric, people):
    chance, ids, aliases = random.Random(3), list("abcd"), [f"chat:U{n}" for n in range(6)]
    unsubscribed, erased, done = set(), set(), Counter()

    async def relist():
        listed = zip(chance.sample(ids, chance.randrange(5)), chance.sample(aliases, 4), strict=False)
        await deploy(fabric, app_with({who: {"addresses": {"chat": alias[5:]}} for who, alias in listed}))

    async def add():
        await people.add(who, addresses={"chat": alias[5:]})
        erased.discard(who)

    async def unsubscribe():
        await people.unsubscribe(who)
        unsubscribed.add(who)

    async def erase():
        await people.erase(who)
        unsubscribed.discard(who)
        erased.add(who)

    for _ in range(300):
        who, other, alias = chance.choice(ids), chance.choice(ids), chance.choice(aliases)
        changes = [relist, relist, add, unsubscribe, erase, partial(people.bind, who, alias)]
        changes += [partial(people.unbind, who, alias), partial(people.rebind, alias, old=who, new=other)]
        with suppress(Rejected, ConfigError):
            await changes[place := chance.randrange(len(changes))]()
            done[place] += 1
        everyone = [person async for person in people.all()]
        owners = await asyncio.gather(*map(people.find, aliases))
        indexed = [(name, owner.id) for name, owner in zip(aliases, owners, strict=True) if owner]
        assert sorted((name, person.id) for person in everyone for name in person.aliases) == indexed
        for person in everyone:
            assert person.id not in erased
            assert person.is_unsubscribed("chat", None) == (person.id in unsubscribed)
    assert len(done) == len(changes)
