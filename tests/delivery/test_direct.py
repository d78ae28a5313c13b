"""What the delivery layer enforces itself, with or without the router."""

import pytest

from reach_fabric import Delivery, Message, Permanent, Rejected
from reach_fabric.fabric.delivery.sending import send_on
from tests.delivery.conftest import Provider
from tests.support import failure_of

PEOPLE = {
    "real": {"addresses": {"live": "r1", "sandbox": "r2"}},
    "tester": {"addresses": {"live": "t1", "sandbox": "t2"}, "test": True},
}


@pytest.mark.parametrize("by_environment", [False, True])
async def test_test_traffic_reaches_only_test_people_on_test_channels(start, by_environment):
    message = Message("drill", test_only=not by_environment)

    async def careless_router(ctx, way: tuple[str, str]) -> None:
        await send_on(ctx, way[0], Delivery(id=ctx.task_id, message=message, person=way[1], address="x"), "1")

    live, sandbox = Provider(), Provider()
    config = {"people": PEOPLE, "environment": "Test" if by_environment else "production"}
    fabric = await start(config, [careless_router], live=live, sandbox=(sandbox, {"test": True}))
    assert (await failure_of(fabric.ask("channel:live", message))).reason == "blocked"
    for way in [("live", "tester"), ("live", "real"), ("sandbox", "real"), ("sandbox", "nobody")]:
        assert "lacks `test: true`" in str(await failure_of(fabric.ask("careless_router", way)))
    assert not live.tries and not sandbox.tries
    assert {alert.kind for alert in await fabric.alerts()} == {"test_traffic"}

    await fabric.ask("channel:sandbox", message)
    assert (await fabric.ask("person:tester", message)).channel == "sandbox"
    assert not live.tries


async def test_direct_mail_is_rendered_and_fitted(start):
    sms = Provider(size=60, title=False)
    templates = {"shipped": {"text": "Order {{ order }} has shipped."}}
    fabric = await start({"templates": templates}, sms=sms)
    assert not (await fabric.ask("channel:sms", Message(template="shipped", params={"order": 7}))).cut
    assert (await fabric.ask("channel:sms", Message(markdown="**word** " * 50))).cut
    assert sms.texts[0] == "Order 7 has shipped."
    assert sms.texts[1].startswith("word word") and len(sms.texts[1]) <= 60


async def test_a_payload_that_looks_like_the_routers_is_not_taken_for_one(start):
    chat, forged = Provider(), {"id": "0" * 32, "message": "psst", "person": "ann", "address": "elsewhere"}

    async def stuck(ctx, payload: dict) -> None:
        raise Permanent("cannot")

    fabric = await start(agents=[(stuck, {"handoff": "channel:chat"})], chat=chat)
    with pytest.raises(Rejected):
        await fabric.ask("channel:chat", forged)
    await failure_of(fabric.ask("stuck", forged))
    assert [(delivery.person, delivery.address) for delivery in chat.arrived] == [(None, None)]
    assert "stuck: cannot" in chat.texts[0]


async def test_a_blocked_word_stops_direct_mail_and_its_alert_gets_through(start):
    chat = Provider()
    fabric = await start(
        {"policy": {"blocked_words": ["secret"]}, "alerts": {"to": "channel:chat"}}, chat=chat
    )
    assert (
        await failure_of(fabric.ask("channel:chat", Message(markdown="a **Secret**")))
    ).reason == "blocked"
    await fabric.settle()
    assert [delivery.message.title for delivery in chat.arrived] == ["test: blocked_words (a caller)"]
