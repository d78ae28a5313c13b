import asyncio
import random
from statistics import fmean

import pytest
from pydantic import ValidationError

from reach_fabric import Goal, Message
from reach_fabric.fabric.routing.explain import explain
from tests.routing.conftest import PEOPLE
from tests.routing.looking import READS, crowd, play_opens, send_round

DEAR = {"abilities": {"receipts": "read", "cost": 1}}
RATES = {"chat": 0.2, "mail": 0.8}


def share_on_mail(records):
    return fmean(record.channel == "mail" for record in records)


async def waves(start, goal, policy=None, rates=RATES):
    """One message to each of 600 people, 40 at a time. Mail is dear, and better opened."""
    people, dice = list(crowd(600)), random.Random(1)
    fabric = await start(policy, crowd(600), READS, DEAR)
    message, records = Message("x", goal=goal), []
    for first in range(0, len(people), 40):
        wave = people[first : first + 40]
        records += await send_round(fabric, wave, message, lambda _, channel: dice.random() < rates[channel])
    return records, (await explain(fabric, "person:p0", message)).goal


@pytest.mark.parametrize("policy", [None, {"learning": "off"}])
async def test_a_target_is_met_with_no_more_of_the_dear_channel_than_it_needs(start, policy):
    records, progress = await waves(start, Goal(open_rate=0.5), policy)
    assert share_on_mail(records[:40]) == 0
    assert 0.47 <= progress.open_rate <= 0.56 and 0.42 <= share_on_mail(records) <= 0.62
    assert progress.cost == pytest.approx(share_on_mail(records), abs=0.02)


async def test_a_target_that_the_cheap_channel_meets_costs_next_to_nothing(start):
    records, _ = await waves(start, Goal(open_rate="15%"), rates={"chat": 0.4, "mail": 0.8})
    assert share_on_mail(records) < 0.1


async def test_a_ceiling_wins_over_a_target_and_is_mostly_used(start):
    records, _ = await waves(start, Goal(open_rate=0.7, cost=0.25))
    assert 0.2 <= share_on_mail(records) <= 0.25


async def test_a_ceiling_holds_for_sends_that_are_decided_at_once_and_a_failed_one_costs_nothing(start):
    people = crowd(200)
    policy = {"weights": {"cost": 0, "order": 3}}
    fabric = await start(policy, people, {"abilities": {"cost": 1}}, {"attempts": 1})
    message = Message("x", goal=Goal(cost=0.3, name="launch"))
    for _ in range(3):
        await asyncio.gather(*(fabric.ask(f"person:{person}", message) for person in people))
        assert fmean(sent.channel == "chat" for sent in fabric.sent) <= 0.3
    spent = sum(sent.channel == "chat" for sent in fabric.sent)
    assert spent >= 100
    fabric.break_channel("chat", "permanent")
    records = [await fabric.ask(f"person:p{number}", message) for number in range(20)]
    assert any(decision.rule == "fallback" for record in records for decision in record.decisions)
    progress = (await explain(fabric, "person:p0", message)).goal
    assert (progress.messages, progress.cost) == pytest.approx((620, spent / 620), rel=1e-3)


async def test_a_goal_overrules_no_preference_and_leaves_nobody_unreached(start):
    people = {**PEOPLE, "cy": {**PEOPLE["ann"], "addresses": {"chat": "@cy", "mail": "cy@example.com"}}}
    people["cy"]["preferences"] = {"default": "chat"}
    fabric = await start({"weights": {"cost": 0}}, people, {"abilities": {"cost": 1}})
    message = Message("x", goal=Goal(cost=0))
    channels = [(await fabric.ask(f"person:{person}", message)).channel for person in ("ann", "bo", "cy")]
    assert channels == ["mail", "chat", "chat"]
    assert (await fabric.ask("person:ann", message, priority="critical")).channel == "chat"


async def test_sends_that_are_decided_at_once_do_not_all_go_the_dear_way(start):
    people, dice = crowd(200), random.Random(3)
    fabric = await start(None, people, READS, DEAR)
    for channel, rate in RATES.items():
        await send_round(
            fabric, people, Message("x", channels=[channel]), lambda *_, rate=rate: dice.random() < rate
        )
    records = await send_round(fabric, people, Message("x", goal=Goal(open_rate=0.5)), lambda *_: False)
    assert 0.3 <= share_on_mail(records) <= 0.65


async def test_each_campaign_has_its_own_tally_and_a_later_one_uses_what_was_learned(start):
    fabric = await start(None, crowd(150, tags=["all"]), READS, DEAR)
    dice, message, shares = random.Random(2), Message("x", goal=Goal(open_rate=0.5, cost=0.4)), []
    for _ in range(4):
        before = len(fabric.sent)
        task = await fabric.submit("audience:all", message)
        await task.result(timeout=20)
        sent = [(one.channel, one.delivery.id) for one in fabric.sent[before:]]
        await play_opens(fabric, [one for one in sent if dice.random() < RATES[one[0]]])
        shares.append(fmean(channel == "mail" for channel, _ in sent))
        named = Message("x", goal=Goal(cost=1, name=task.id))
        assert (await explain(fabric, "person:p0", named)).goal.messages == pytest.approx(150, rel=0.01)
    assert shares[0] == 0 and 0.25 <= shares[-1] <= 0.4 and max(shares) <= 0.4


@pytest.mark.parametrize(
    ("goal", "fault"),
    [({}, "needs an open_rate"), ({"open_rate": 40}, 'write 0.4 or "40%"'), ({"cost": -1}, "greater")],
)
def test_a_bad_goal_is_refused(goal, fault):
    with pytest.raises(ValidationError, match=fault):
        Message.model_validate({"text": "x", "goal": goal})
