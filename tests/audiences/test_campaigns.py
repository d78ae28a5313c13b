import asyncio
import random
from datetime import timedelta

import pytest

from reach_fabric import Context, Counts, Message, Question, Rejected, TaskFailed, TaskGone, connect_sync
from reach_fabric.protocols.address import CAMPAIGNS
from tests.audiences.conftest import CHAT, add_people, app_with, reached, until


async def test_each_member_gets_a_bulk_message_of_their_own_through_the_usual_rules(fabric):
    vips = await add_people(fabric, 30, tags=["VIP"])
    await add_people(fabric, 3, "other")
    await fabric.people.unsubscribe("p0")
    await fabric.people.update("p1", addresses={"chat": None})
    assert await fabric.campaigns.count("vip") == 30

    task = await fabric.submit("audience:vip", Message("Sale", title="Spring"))
    assert await task.result() == Counts(members=30, sent=28, dropped=1, failed=1)
    assert reached(fabric) == sorted(vips[2:])
    assert {sent.delivery.priority for sent in fabric.sent} == {"bulk"}
    assert len({sent.delivery.conversation for sent in fabric.sent}) == 28
    fractions = [event.data["fraction"] async for event in task.events() if event.kind == "progress"]
    assert len(fractions) > 2 and fractions == sorted(fractions)
    sends = "SELECT campaign, count(*) AS sends FROM history WHERE event = 'sent' GROUP BY campaign"
    assert await fabric.history.query(sends) == [{"campaign": task.id, "sends": 28}]
    [campaign] = await fabric.campaigns.list()
    assert (campaign.id, campaign.state, campaign.title, campaign.fraction) == (task.id, "done", "Spring", 1)
    assert list(campaign.failures) == [failure.id for failure in await fabric.review()]

    await fabric.people.update("p1", addresses={"chat": "p1"})
    await fabric.task(campaign.failures[0]).replay()
    await fabric.settle()
    assert (await fabric.campaigns.get(task.id)).counts == Counts(members=30, sent=29, dropped=1)


async def test_bad_requests_are_rejected_at_submit(fabric):
    await add_people(fabric, 2, tags=["churned", "o'brien"])
    for send in (fabric.campaigns.count, lambda audience: fabric.submit(f"audience:{audience}", "Hi")):
        with pytest.raises(
            Rejected, match=r"nobody has the tag 'chruned'. Did you mean 'churned'\?(.|\n)*\^"
        ):
            await send('"o\'brien" and not chruned')
        with pytest.raises(Rejected, match="column 12"):
            await send("churned and")
    with pytest.raises(Rejected, match="not a question"):
        await fabric.submit("audience:churned", Question("Why?"))
    with pytest.raises(Rejected, match="nothing has the address"):
        await fabric.submit(CAMPAIGNS, "Hi")
    await fabric.people.update("p0", tags=[])
    await fabric.people.erase("p1")
    with pytest.raises(Rejected, match="nobody has the tag"):
        await fabric.submit("audience:not churned", "Hi")
    assert await fabric.campaigns.list() == []
    assert await fabric.ask("audience:not churned?", "Hi") == Counts(members=1, sent=1)
    assert await fabric.ask("audience:churned?", "Hi") == Counts()


async def test_in_a_directory_whose_tags_were_never_counted_a_mistyped_one_fails_the_task(fabric):
    from redis.asyncio import Redis

    await add_people(fabric, 2, tags=["churned"])
    async with Redis.from_url(fabric.redis_url) as redis:
        assert await redis.delete(*await redis.keys("*:tags*")) == 2
    with pytest.raises(TaskFailed, match="Did you mean 'churned'"):
        await fabric.ask("audience:not chruned", "Hi")
    assert (await fabric.ask("audience:churned", "Hi")).sent == len(fabric.sent) == 2


async def test_the_members_are_those_of_the_moment_of_submission(fabric):
    for id in ("stays", "loses", "wakes", "erased"):
        await fabric.people.add(id, addresses={"chat": id}, tags=["vip"])
    await fabric.people.add("gains", addresses={"chat": "gains"})
    await fabric.pause(CAMPAIGNS)
    task = await fabric.campaigns.start("vip and not active in the last day", "Hi", delay=timedelta(days=2))
    await fabric.people.update("loses", tags=[])
    await fabric.people.update("gains", tags=["vip"])
    await fabric.people.mark_active("wakes")
    await fabric.people.add("new", addresses={"chat": "new"}, tags=["vip"])
    await fabric.resume(CAMPAIGNS)
    assert (await until(fabric, task, lambda campaign: campaign.state == "scheduled")).counts.members == 4
    await fabric.people.erase("erased")
    await fabric.people.add("erased", addresses={"chat": "someone else"}, tags=["vip"])
    await fabric.advance(timedelta(days=1))
    assert not fabric.sent
    await fabric.advance(timedelta(days=1))
    assert await task.result() == Counts(members=4, sent=3, dropped=1)
    assert reached(fabric) == ["loses", "stays", "wakes"]


async def test_pause_resume_cancel_and_rerun_reach_each_member_once(reach):
    slow = {"chat": {"type": "console", "rate": {"amount": 5, "per": 20}, "patience": 3600}}
    fabric = await reach(app_with(slow, campaigns={"window": 8}))
    ids, campaigns = await add_people(fabric, 30), fabric.campaigns
    task = await campaigns.start("everyone", "Hi")
    for sent in (5, 10):
        await until(fabric, task, lambda now, sent=sent: now.counts.sent == sent and now.sending > 4)
        assert await campaigns.pause(task.id) and not await campaigns.pause(task.id)
        await fabric.advance(600)
        paused = await campaigns.get(task.id)
        assert (paused.state, paused.sending, paused.counts) == ("paused", 0, Counts(members=30, sent=sent))
        assert len(fabric.sent) == sent
        with pytest.raises(Rejected, match="still open"):
            await campaigns.rerun(task.id)
        assert await campaigns.resume(task.id)

    await fabric.settle()
    running = await campaigns.get(task.id)
    assert await campaigns.cancel(task.id) and not await campaigns.cancel(task.id)
    await fabric.advance(timedelta(days=2))
    stopped = await campaigns.get(task.id)
    assert stopped.counts == Counts(members=30, sent=15, cancelled=running.sending)
    assert stopped.state == "cancelled" and running.sending and len(fabric.sent) == 15

    await add_people(fabric, 1, "late")
    rerun = await campaigns.rerun(task.id)
    await fabric.advance(100)
    assert await rerun.result() == Counts(members=15, sent=15)
    assert await (await campaigns.rerun(task.id)).result() == Counts()
    assert reached(fabric) == sorted(ids)


async def test_pauses_at_any_moment_lose_and_repeat_nobody(reach):
    fabric = await reach(app_with(campaigns={"window": 40}, policy={"quiet_hours": False, "storms": False}))
    ids, chance = await add_people(fabric, 300), random.Random(1)
    task = await fabric.campaigns.start("everyone", "Hi")
    await anext(task.events())
    for steer in [fabric.campaigns.pause, fabric.campaigns.resume] * 25:
        await steer(task.id)
        for _ in range(chance.randrange(12)):
            await fabric.now()
    assert await task.result(30) == Counts(members=300, sent=300)
    assert reached(fabric) == sorted(ids)


async def test_an_outage_holds_no_more_than_the_window(fabric):
    ids = await add_people(fabric, 30)
    fabric.break_channel("chat")
    task = await fabric.campaigns.start("everyone", "Hi")
    await until(fabric, task, lambda campaign: campaign.sending == 8)
    await fabric.advance(40)
    campaign = await fabric.campaigns.get(task.id)
    assert (campaign.sending, campaign.held, campaign.counts.ended) == (8, 0, 0)
    fabric.break_channel("chat", None)
    await fabric.advance(120)
    assert (await task.result()).sent == 30 and reached(fabric) == sorted(ids)


async def test_those_who_sleep_keep_nobody_waiting_and_a_pause_or_cancel_reaches_them(reach):
    fabric = await reach(app_with(policy={}, campaigns={"window": 4}))
    now = await fabric.now()
    await fabric.advance(now.replace(hour=15, minute=0) + timedelta(days=1) - now)
    awake = await add_people(fabric, 10, "awake", timezone="Europe/London")
    asleep = await add_people(fabric, 10, "asleep", timezone="Asia/Shanghai")
    task = await fabric.campaigns.start("everyone", "Hi")
    await fabric.advance(60)
    await until(fabric, task, lambda campaign: (campaign.counts.sent, campaign.held) == (10, 10))
    await fabric.campaigns.pause(task.id)
    await fabric.advance(timedelta(days=1))
    assert reached(fabric) == sorted(awake)
    await fabric.campaigns.resume(task.id)
    await fabric.advance(60)
    await task.cancel()
    assert (await fabric.campaigns.get(task.id)).counts == Counts(members=20, sent=10, cancelled=10)

    rerun = await fabric.campaigns.rerun(task.id)
    await fabric.advance(60)
    assert reached(fabric) == sorted(awake)
    await fabric.advance(timedelta(hours=10))
    assert await rerun.result() == Counts(members=10, sent=10)
    assert reached(fabric) == sorted(awake + asleep)


async def test_failures_do_not_pile_up_under_review_and_a_doubt_is_never_rerun(fabric):
    await add_people(fabric, 15, tags=["broken"])
    await add_people(fabric, 1, "unsure", tags=["unsure"])
    fabric.break_channel("chat", "permanent")
    broken = await fabric.campaigns.start("broken", "Hi")
    assert await broken.result() == Counts(members=15, failed=15)
    assert len(await fabric.review()) == 10
    fabric.break_channel("chat", "unknown")
    unsure = await fabric.campaigns.start("unsure", "Hi")
    assert await unsure.result() == Counts(members=1, unknown=1)
    assert len(await fabric.review()) == 11
    fabric.break_channel("chat", None)
    assert await (await fabric.campaigns.rerun(unsure.id)).result() == Counts()
    assert await (await fabric.campaigns.rerun(broken.id)).result() == Counts(members=15, sent=15)


async def test_a_deadline_stops_it_and_a_replay_goes_on(fabric):
    ids = await add_people(fabric, 20)
    await fabric.pause("channel:chat")
    task = await fabric.campaigns.start("everyone", "Hi", deadline=20)
    await until(fabric, task, lambda campaign: campaign.sending == 8)
    await fabric.advance(21)
    await fabric.resume("channel:chat")
    with pytest.raises(TaskFailed, match="deadline"):
        await task.result()
    await task.replay()
    assert await task.result() == Counts(members=20, sent=12, cancelled=8)
    await (await fabric.campaigns.rerun(task.id)).result()
    assert reached(fabric) == sorted(ids)


async def test_restarts_repeat_nobody(reach):
    fabric = await reach(app_with({"inbox": {"type": "inbox"}}, campaigns={"window": 16}))
    ids = await add_people(fabric, 150, addresses={})
    task = await fabric.campaigns.start("everyone", "Hi")
    async for event in task.events():
        if event.kind == "progress" and len(fabric.sent) < 100:
            await fabric.restart()
    assert await task.result() == Counts(members=150, sent=150)
    assert [(await fabric.inbox.page(id)).unread for id in ids] == [1] * 150


async def test_an_agents_campaign_outlives_it_and_a_schedule_starts_one(reach):
    app = app_with(CHAT, people={"ann": {"addresses": {"chat": "ann"}, "tags": ["staff"]}})
    app.schedule("audience:staff", "Weekly", cron="0 0 1 1 *")

    @app.agent
    async def herald(ctx: Context, text: str) -> str:
        return (await ctx.submit("audience:staff", text)).id

    fabric = await reach(app)
    campaign = await fabric.ask(herald, "News", priority="critical")
    assert (await fabric.task(campaign).result())["sent"] == 1
    assert (fabric.sent[0].delivery.sender, fabric.sent[0].delivery.priority) == ("herald", "bulk")
    await fabric.advance(timedelta(days=366))
    assert "Weekly" in [sent.text for sent in fabric.sent]
    with pytest.raises(TaskGone):
        await fabric.campaigns.get(campaign)


async def test_the_blocking_client(fabric):
    await add_people(fabric, 3)

    def work():
        with connect_sync(fabric.redis_url) as blocking:
            blocking.people.mark_active("p0", "p1")
            task = blocking.campaigns.start("active in the last hour", "Hi", priority="normal")
            *_, last = blocking.campaigns.watch(task.id)
            return blocking.campaigns.count("everyone"), task.result(), last.state

    assert await asyncio.to_thread(work) == (3, Counts(members=2, sent=2), "done")
    assert {sent.delivery.priority for sent in fabric.sent} == {"normal"}
