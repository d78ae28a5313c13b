"""Rates and schedules."""

import asyncio
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from reach_fabric import ConfigError
from reach_fabric.fabric.schedules import Scheduler
from tests.support import failure_of, make_app


async def test_replicas_together_keep_to_a_rate_of_calls(reach):
    app, calls = make_app(rates={"model": {"amount": 20, "per": 60}}), []

    @app.agent(replicas=3, concurrency=2)
    async def caller(ctx, _: None) -> None:
        await ctx.limit("model")
        calls.append(ctx.task_id)

    fabric = await reach(app)
    await asyncio.gather(*(fabric.tell(caller, None) for _ in range(50)))
    for seconds, expected in [(55, 20), (10, 40), (50, 40), (10, 50)]:
        await fabric.advance(seconds)
        assert len(calls) == expected


async def test_a_rate_of_tokens_admits_requests_in_order_as_room_returns(reach):
    app, calls = make_app(rates={"tokens": {"amount": 1000, "per": 60}}), []

    @app.agent
    async def caller(ctx, tokens: int) -> None:
        await ctx.limit("tokens", tokens)
        calls.append(tokens)

    fabric = await reach(app)
    await fabric.ask(caller, 600)
    await fabric.advance(30)
    for tokens in (300, 500, 400):
        await fabric.tell(caller, tokens)
    await fabric.advance(25)
    await fabric.restart()
    assert calls == [600, 300]
    await fabric.advance(10)
    assert calls == [600, 300, 500]
    await fabric.advance(30)
    assert calls == [600, 300, 500, 400]
    assert "from 1 to" in str(await failure_of(fabric.ask(caller, 1001)))


async def test_a_schedule_keeps_its_local_time_through_a_year_and_fires_once_each_time(reach):
    app, times = make_app(), []

    @app.agent
    async def report(ctx, kind: str) -> None:
        times.append(
            (await fabric.task(ctx.task_id).status()).created_at.astimezone(ZoneInfo("Europe/Berlin"))
        )

    app.schedule(report, "monthly", cron="30 9 1 * *", timezone="Europe/Berlin")
    fabric = await reach(app)
    rival = Scheduler(fabric._session.store, fabric._plan.schedules)
    for _ in range(12):
        await rival.fire_due()
        await fabric.advance(timedelta(days=365 / 12))
    assert len(times) == len({time.month for time in times}) >= 11
    assert {(time.day, time.hour, time.minute) for time in times} == {(1, 9, 30)}
    assert len({time.utcoffset() for time in times}) == 2


async def test_of_the_times_missed_while_down_only_one_is_fired(reach):
    app, runs = make_app(), []

    @app.agent
    async def tick(ctx, _: None) -> None:
        runs.append(ctx.task_id)

    app.schedule("tick", cron="0 0 1 1 *")
    fabric = await reach(app)
    await fabric._session.store.advance(5 * 366 * 86_400_000)
    await fabric.advance(0)
    await fabric.advance(1)
    assert len(runs) == 1


@pytest.mark.parametrize(
    ("address", "options", "cause"),
    [
        ("tick", {"cron": "61 * * * *"}, "not a cron expression"),
        ("tick", {"cron": "* * * * *", "timezone": "Berlin"}, "not an IANA time zone"),
        ("tock", {"cron": "* * * * *"}, "Did you mean 'tick'"),
        ("tick", {"cron": "* * * * *", "payload": "words"}, "does not fit its type"),
    ],
)
async def test_a_bad_schedule_is_refused_before_anything_runs(reach, address, options, cause):
    app = make_app()

    @app.agent
    async def tick(ctx, _: None) -> None: ...

    app.schedule(address, **options)
    with pytest.raises(ConfigError, match=cause):
        await reach(app)
