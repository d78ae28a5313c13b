import asyncio
import json

import pytest

from reach_fabric import Attachment, ConfigError, Message, Outgoing, Question, Verdict
from reach_fabric.cli.place import Place
from reach_fabric.cli.route import show_route
from reach_fabric.fabric.delivery.receipts import record_receipt
from reach_fabric.fabric.routing.explain import explain
from reach_fabric.protocols.channel import Receipt
from tests.routing.conftest import PEOPLE, app_with
from tests.routing.looking import READS, reasons, statuses, submit_all, texts, ways
from tests.support import failure_of, until

SHORT = {"abilities": {"size": 120}}
LONG = "word " * 100 + "end"


async def test_preference_beats_cost_which_beats_the_order_of_addresses_unless_it_is_urgent(start):
    people = {"ann": {**PEOPLE["ann"], "preferences": {"login": ["chat"]}}}
    fabric = await start(people=people, chat={"abilities": {"cost": 0.05}})
    assert (await fabric.ask("person:ann", "x")).channel == "mail"
    assert (await fabric.ask("person:ann", Message("x", intent="login"), priority="bulk")).channel == "chat"
    assert (await fabric.ask("person:ann", "x", priority="critical")).channel == "chat"
    assert (await fabric.ask("person:ann/chat", "a reply")).channel == "chat"


async def test_a_cut_text_goes_whole_by_a_channel_that_fits(start):
    fabric = await start(chat=SHORT)
    record = await fabric.ask("person:ann", LONG)
    cut, whole = fabric.sent
    assert (record.channel, record.cut, record.whole_on) == ("chat", True, "mail")
    assert len(cut.text) <= 120 and "mail" in cut.text and (whole.channel, whole.text) == ("mail", LONG)
    assert cut.delivery.id != whole.delivery.id
    alone = await fabric.ask("person:bo", LONG)
    assert (alone.cut, alone.whole_on, reasons(alone)[-1]) == (True, None, ("size", "cut"))


async def test_the_whole_waits_for_its_channel_and_delays_nothing(start):
    fabric = await start(chat=SHORT)
    fabric.break_channel("mail")
    task = await fabric.submit("person:ann", LONG)
    await (await fabric.submit("person:ann", "next")).result(timeout=5)
    await fabric.restart()
    fabric.break_channel("mail", None)
    await fabric.advance(70)
    assert (await task.result(timeout=5)).whole_on == "mail"
    assert [sent.channel for sent in fabric.sent] == ["chat", "chat", "mail"]


async def test_an_attachment_reaches_the_person_by_a_channel_that_carries_it(start):
    fabric = await start(chat={"abilities": {"attachments": 0}}, mail={"abilities": {"attachments": 1000}})
    await fabric.ask("person:ann", Message("See this", attachments=[Attachment("a.txt", b"abc")]))
    assert [sent.channel for sent in fabric.sent if sent.message.attachments] == ["mail"]


async def read(fabric, sent):
    receipt = Receipt(delivery_id=sent.delivery.id, status="read")
    assert await record_receipt(fabric._session, sent.channel, receipt)


async def test_with_no_receipt_the_next_channel_is_used_once_across_restarts(start):
    fabric = await start(chat=READS, mail=READS)
    task, _ = await submit_all(
        fabric, "person:ann", [Message("Sign", until="read", escalate_after=300), "next"]
    )
    await fabric.advance(200)
    await fabric.restart()
    await fabric.advance(90)
    assert ways(fabric) == [("chat", "Sign"), ("chat", "next")]
    await fabric.advance(20)
    assert ways(fabric)[2:] == [("mail", "Sign")]
    await fabric.restart()
    await fabric.advance(1000)
    await read(fabric, fabric.sent[-1])
    record = await task.result(timeout=5)
    assert record.status == "read" and ("escalation", "chosen") in reasons(record) and len(fabric.sent) == 3


async def test_a_receipt_stops_escalation_even_if_no_router_was_there_to_see_it(start):
    fabric = await start(chat=READS, mail=READS)
    (task,) = await submit_all(fabric, "person:ann", [Message("Sign", until="read", escalate_after=300)])
    await fabric.pause("system:router")
    await fabric.restart()
    await read(fabric, fabric.sent[0])
    await fabric.advance(400)
    await fabric.resume()
    assert await statuses([task]) == ["read"] and ways(fabric) == [("chat", "Sign")]


async def test_until_prefers_a_channel_that_confirms_and_does_not_wait_on_one_that_cannot(start):
    fabric = await start(mail=READS)
    await submit_all(fabric, "person:ann", [Message("x", until="delivered")])
    assert ways(fabric) == [("mail", "x")]
    record = await fabric.ask("person:bo", Message("x", until="read"))
    assert (record.status, reasons(record)[-1]) == ("sent", ("until", "ended"))


async def test_a_blocked_word_stops_a_message_of_any_priority_and_raises_an_alert(start):
    fabric = await start({"blocked_words": ["top secret"]})
    for message in [
        "\uff34\uff2f\uff30  Secret!",
        Message("x", title="top secret"),
        Message(html="top <b>sec</b>ret"),
    ]:
        assert (await failure_of(fabric.ask("person:ann", message, priority="critical"))).reason == "blocked"
    await fabric.ask("person:ann", "our laptop secretary")
    assert texts(fabric) == ["our laptop secretary"]
    assert {alert.kind for alert in await fabric.alerts()} == {"blocked_words"}


async def test_a_canary_gives_its_people_a_channel_and_a_policy(start):
    people = {name: {"addresses": {"chat": name, "mail": name}, "tags": [name]} for name in ("ann", "bo")}
    canary = {"tags": ["ann"], "channels": ["chat"], "policy": {"no_repeat": 60}}
    fabric = await start({"canaries": {"new-chat": canary}}, people)
    for name in people:
        await submit_all(fabric, f"person:{name}", [name, name])
    assert ways(fabric) == [("chat", "ann"), ("mail", "bo"), ("mail", "bo")]


async def test_running_routers_follow_a_new_policy_also_for_what_they_hold(reach):
    fabric = await reach(app_with({"caps": {"most": 1, "per": "2 days"}, "replicas": 2}, lease=0.5))
    _, held = await submit_all(fabric, "person:bo", "ab")
    settings = fabric._session.settings.model_copy(update={"policy": app_with().plan().settings.policy})
    await fabric._plan.__class__(**{**vars(fabric._plan), "settings": settings}).register(fabric._session)
    await until(lambda: not any(host.session.settings.policy.caps for host in fabric._hosts.values()))
    await fabric.advance(901)
    assert await statuses([held]) == ["sent"]


@pytest.mark.parametrize("form", ["plain", "async", "agent"])
async def test_a_gate_may_hold_drop_or_reroute_and_is_asked_once(reach, form):
    app, asked = app_with(), []

    def judge(outgoing: Outgoing) -> Verdict | None:
        asked.append(outgoing.message.plain)
        verdicts = {"wait": Verdict.hold(600, "in a meeting"), "no": Verdict.drop("rude")}
        return {**verdicts, "formal": Verdict.reroute("mail")}.get(outgoing.message.plain)

    async def judge_async(outgoing):
        return judge(outgoing)

    async def judge_agent(ctx, outgoing: Outgoing) -> Verdict | None:
        return judge(outgoing)

    app.gate({"plain": judge, "async": judge_async}.get(form) or app.agent(judge_agent))
    fabric = await reach(app)
    words = ["formal", "no", "wait", "after"]
    tasks = await submit_all(fabric, "person:ann", words)
    await fabric.restart()
    await fabric.advance(590)
    assert ways(fabric) == [("mail", "formal")]
    await fabric.advance(11)
    assert await statuses(tasks) == ["sent", "dropped", "sent", "sent"]
    assert texts(fabric) == ["formal", "wait", "after"] and asked == words
    assert "rude" in (await tasks[1].result()).decisions[-1].reason
    assert (await failure_of(fabric.ask("person:ann", Question("no")))).reason == "blocked"


async def test_a_broken_gate_lets_nothing_through_and_stops_no_other_mail(reach):
    app = app_with()

    @app.gate
    async def moody(outgoing):
        return {"fine": None, "odd": False, "lost": Verdict.reroute("male")}[outgoing.message.plain]

    fabric = await reach(app)
    asks = (failure_of(fabric.ask("person:ann", text)) for text in ["odd", "lost", *"abcdef"])
    odd, lost, raised, *_ = map(str, await asyncio.gather(*asks))
    assert (
        "a Verdict or None" in odd
        and "Did you mean 'mail'" in lost
        and "gate moody failed: KeyError" in raised
    )
    await (await fabric.submit("person:ann", "fine")).result(timeout=5)
    assert texts(fabric) == ["fine"] and len(await fabric.review()) == 8
    with pytest.raises(ConfigError, match="put it above"):
        app.gate(lambda ctx, outgoing: None)


async def test_reach_route_explains_without_sending_or_counting(start, capsys):
    fabric = await start({"caps": {"most": 1, "channel": "chat", "per": "1h"}, "blocked_words": "x"})
    place = Place(fabric.redis_url, None, "test")
    for _ in range(2):
        await show_route(place, "ann", "Hello", "normal", None, True)
        shown = json.loads(capsys.readouterr().out)
        assert (shown["outcome"], shown["channel"]) == ("send", "chat")
    assert [(c["channel"], c["score"]) for c in shown["candidates"]] == [("chat", 1.2), ("mail", 1.1)]
    assert fabric.sent == []
    await asyncio.gather(fabric.ask("person:ann", "one"), fabric.ask("person:bo", "one"))
    await show_route(place, "person:ann", "Hello", "normal", "billing", False)
    printed = capsys.readouterr().out
    assert "would be sent on mail" in printed and "chat is ruled out: they have had their 1 in 1 h" in printed
    found = [await explain(fabric, "person:bo", text) for text in ("Hello", "x")]
    assert [(one.outcome, one.rule) for one in found] == [("hold", "cap"), ("fail", "blocked_words")]
