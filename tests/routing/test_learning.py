import json
from collections import Counter
from datetime import timedelta

import pytest
from redis.asyncio import Redis

from reach_fabric import App, ConfigError, Message, Question
from reach_fabric.cli.place import Place
from reach_fabric.cli.route import show_route
from reach_fabric.fabric.routing.explain import explain
from tests.routing.conftest import PEOPLE, app_with
from tests.routing.looking import READS, crowd, reasons, send_round, submit_all

HOURS = 3600


async def habits(fabric, opens, messages, message="News", person="ann", **options):
    """The channels of a message every six hours to someone who opens those on `opens`."""
    rounds = [
        await send_round(fabric, [person], message, lambda _, channel: channel in opens, **options)
        for _ in range(messages)
    ]
    return [record.channel for [record] in rounds]


async def figures(fabric, person="ann"):
    return {one.channel: one for one in (await explain(fabric, f"person:{person}", "x")).responses}


async def test_someone_who_ignores_chat_and_opens_mail_moves_to_mail_but_not_for_one_message(start, capsys):
    fabric = await start(chat=READS, mail=READS)
    assert await habits(fabric, ["mail"], 6) == ["chat"] * 2 + ["mail"] * 4
    assert reasons(await fabric.ask("person:ann", "x")) == [("learning", "chosen")]
    assert (await fabric.ask("person:ann", "x", priority="critical")).channel == "mail"
    assert (await fabric.ask("person:ann/chat", "a reply")).channel == "chat"

    place = Place(fabric.redis_url, None, "test")
    await show_route(place, "ann", "Hello", "normal", None, True)
    shown = json.loads(capsys.readouterr().out)
    counts = [(one["channel"], round(one["sent"]), round(one["opened"])) for one in shown["responses"]]
    assert counts == [("mail", 6, 4), ("chat", 2, 0)]
    assert all(sum(c["parts"].values()) == pytest.approx(c["score"], abs=0.01) for c in shown["candidates"])
    await show_route(place, "ann", "Hello", "normal", None, False)
    printed = capsys.readouterr().out
    assert (
        "on mail: they are likelier to open it" in printed
        and "preference  order  cost  response  doubt" in printed
    )
    assert ["chat", "2.0", "0.0"] in [line.split()[:3] for line in printed.splitlines()]


async def test_someone_who_opens_their_usual_channel_stays_and_a_burst_is_not_taken_as_ignored(start):
    fabric = await start(chat=READS, mail=READS)
    for _ in range(10):
        await fabric.ask("person:ann", "x")
        await fabric.advance(2)
    for sent in fabric.sent:
        await fabric.receipt(sent)
    await habits(fabric, ["chat"], 4)
    assert {sent.channel for sent in fabric.sent} == {"chat"}


async def test_an_open_counts_once_however_it_is_reported_and_fades(start):
    fabric = await start({"learning": {"half_life": "10 days"}}, chat=READS, mail=READS)
    await submit_all(fabric, "person:ann", ["one", "two", "three"])
    for status in ("clicked", "read", "read"):
        await fabric.receipt(fabric.sent[0], status)
    await fabric.receipt(fabric.sent[1], "delivered")
    await fabric._session.store.advance(10 * 24 * HOURS * 1000)
    chat = (await figures(fabric))["chat"]
    assert (chat.sent, chat.opened) == (1.5, 0.5)


async def test_an_open_counts_after_its_message_was_trimmed(start):
    fabric = await start(chat=READS, mail=READS)
    task = await fabric.submit("person:ann", "x")
    await task.result()
    await fabric.history.flush()
    await fabric.advance(timedelta(days=2))
    async with Redis.from_url(fabric.redis_url) as redis:
        assert await redis.keys(f"*:task:{task.id}") == []
    await fabric.receipt(fabric.sent[0])
    await fabric.history.flush()
    chat = (await figures(fabric))["chat"]
    assert chat.opened == chat.sent > 0.9


async def test_a_stated_preference_wins_over_what_is_learned_and_over_cost(start):
    people = {"ann": {**PEOPLE["ann"], "preferences": {"login": ["chat"], "bill": ["mail", "chat"]}}}
    fabric = await start(people=people, chat=READS, mail=READS)
    assert (await habits(fabric, ["mail"], 5))[-1] == "mail"
    assert await habits(fabric, [], 2, Message("x", intent="login")) == ["chat"] * 2
    fabric = await start(people=people, mail={"abilities": {"cost": 1}})
    record = await fabric.ask("person:ann", Message("x", intent="bill"), priority="bulk")
    assert (record.channel, record.decisions[-1].reason) == ("mail", "they prefer it")


async def test_mail_that_someone_waits_for_is_not_used_to_explore(start):
    fabric = await start(chat=READS, mail=READS)
    await habits(fabric, [], 2)
    assert (await explain(fabric, "person:ann", "x")).channel == "mail"
    awaited = [("x", "critical"), (Question("Yes?"), "normal"), (Message("x", until="read"), "normal")]
    assert [(await explain(fabric, "person:ann", *one)).channel for one in awaited] == ["chat"] * 3


@pytest.mark.parametrize("trait", [{"cost": 0.01}, {"interrupts": True}, {"address": "phone"}])
async def test_nobody_is_moved_to_a_dearer_or_more_intrusive_channel_unless_it_is_allowed(start, trait):
    people = {"ann": {"addresses": {"chat": "@ann", "mail": "+14155550123"}}}
    mail = {"abilities": {"receipts": "read", **trait}}
    for learning, ends_on in [({}, "chat"), ({"may_use": "mail"}, "mail")]:
        fabric = await start({"learning": learning}, people, READS, mail)
        await habits(fabric, ["mail"], 3, Message("x", channels=["mail"]))
        assert (await habits(fabric, ["mail"], 3))[-1] == ends_on


async def test_a_channel_that_cannot_report_opens_is_not_taken_as_ignored(start):
    fabric = await start(mail=READS)
    await habits(fabric, ["mail"], 4, Message("x", channels=["mail"]))
    assert await habits(fabric, ["mail"], 6) == ["chat"] * 6
    assert (await figures(fabric))["chat"].rate is None


async def test_only_someone_who_plainly_ignores_their_channel_moves_to_one_that_cannot_report(start):
    fabric = await start(chat=READS)
    assert await habits(fabric, [], 8) == ["chat"] * 5 + ["mail"] * 3


async def test_mail_counts_only_where_its_opens_are_tracked(reach):
    mail = {"type": "console", "abilities": {"address": "email", "formats": "text, html"}}
    config = {
        "channels": {"chat": {"type": "console", **READS}, "mail": mail},
        "people": {"ann": {"addresses": {"mail": "ann@example.com", "chat": "@ann"}}},
        "templates": {"news": {"text": "News", "track": "opens"}},
        "callbacks": {"public_url": "https://reach.example.com"},
    }
    fabric = await reach(App("test", config=config))
    assert await habits(fabric, ["chat"], 3) == ["mail"] * 3
    assert await habits(fabric, ["chat"], 4, Message(template="news")) == ["mail"] * 2 + ["chat"] * 2
    assert round((await figures(fabric))["mail"].sent) == 2


async def test_a_newcomer_starts_from_their_group(start):
    people = crowd(20, "a", tags=["young"]) | crowd(20, "b", tags=["old"])
    newcomers = crowd(1, "young", tags=["young"]) | crowd(1, "old", tags=["old"])
    fabric = await start(people=people | newcomers, chat=READS, mail=READS)
    for channel in ("chat", "mail"):
        message = Message("x", channels=[channel])
        await send_round(fabric, people, message, lambda person, on: (person[0] == "a") == (on == "chat"))
    assert [(await fabric.ask(f"person:{person}", "x")).channel for person in newcomers] == ["chat", "mail"]


async def test_a_channel_that_nobody_has_had_is_tried_on_a_few_and_not_on_all(start):
    people = crowd(200)
    fabric = await start(people=people, chat=READS, mail=READS)
    await send_round(fabric, people, "x", lambda person, _: person.endswith("0"))
    channels = Counter(record.channel for record in await send_round(fabric, people, "x", lambda *_: False))
    assert 8 <= channels["mail"] <= 35


async def test_a_storm_stays_on_its_channel(start):
    fabric = await start({"storms": {"gap": "3h", "max_gap": "3h"}}, chat=READS, mail=READS)
    await submit_all(fabric, "person:ann", list("abcdef"))
    await fabric.advance(3 * HOURS + 1)
    assert [sent.channel for sent in fabric.sent] == ["chat"] * 4


async def test_the_figures_are_exported_and_erased_and_none_are_kept_without_a_choice(start):
    fabric = await start(chat=READS, mail=READS)
    await habits(fabric, ["chat"], 1)
    await habits(fabric, ["chat"], 1, person="bo")
    chat = (await fabric.people.export("ann"))["responses"]["channels"]["chat"]
    assert chat == pytest.approx({"sent": 1, "opened": 1}, abs=0.01)
    assert "responses" not in await fabric.people.export("bo")
    await fabric.ask("person:ann", "x")
    await fabric.people.erase("ann")
    await fabric.receipt(fabric.sent[-1])
    async with Redis.from_url(fabric.redis_url) as redis:
        assert await redis.keys("*:responses:*") == []


async def test_with_learning_off_nothing_is_kept_and_nobody_moves(start):
    fabric = await start({"learning": "off"}, chat=READS, mail=READS)
    assert await habits(fabric, ["mail"], 4) == ["chat"] * 4
    async with Redis.from_url(fabric.redis_url) as redis:
        assert await redis.keys("*responses*") == []


async def test_an_experiment_gives_each_person_the_weights_of_one_arm_and_history_has_it(start):
    arms = {"usual": {}, "spender": {"share": "30%", "weights": {"cost": 0}}}
    people = crowd(100)
    fabric = await start({"experiment": {"name": "price", "arms": arms}}, people, {"abilities": {"cost": 1}})
    first = [record.channel for record in await send_round(fabric, people, "x", lambda *_: False)]
    await fabric.restart()
    assert first == [record.channel for record in await send_round(fabric, people, "x", lambda *_: False)]
    assert 18 <= first.count("chat") <= 42
    rows = await fabric.history.query("SELECT DISTINCT arm, channel FROM history WHERE event = 'sent'")
    assert {row["arm"]: row["channel"] for row in rows} == {"price/spender": "chat", "price/usual": "mail"}
    assert len(rows) == 2


@pytest.mark.parametrize(
    ("policy", "fault"),
    [
        ({"learning": {"may_use": "male"}}, "may_use: no channel is called 'male'"),
        ({"experiment": {"name": "x", "arms": {"a": {"share": 10}, "b": {"share": 10}}}}, "add up to 100%"),
        ({"experiment": {"name": "x", "arms": {"a": {"share": 90}, "b": {"share": 20}, "c": {}}}}, "100%"),
        ({"experiment": {"name": "x", "arms": {"a": {}, "b": {"weights": {"cots": 1}}}}}, "b.weights.cots"),
        ({"experiment": {"name": "x/y", "arms": {"a": {}, "b": {}}}}, "has no '/'"),
    ],
)
async def test_a_bad_setting_is_named(reach, policy, fault):
    with pytest.raises(ConfigError, match=fault):
        await reach(app_with(policy))
