import asyncio
from contextlib import AsyncExitStack

import pytest

from reach_fabric import Permanent, Retry
from reach_fabric.fabric.store.server import ask_once
from tests.metrics import serving
from tests.support import failure_of, forever, make_app, until_state

QUICK_HEARTBEATS = {"stop_grace": 0.2}


@pytest.fixture
async def watched(reach, monkeypatch):
    async with AsyncExitStack() as stack:

        async def start(app):
            fabric = await reach(app)
            return fabric, await stack.enter_async_context(serving(fabric._session, monkeypatch))

        yield start


def echo_app(**settings):
    app = make_app(**QUICK_HEARTBEATS, **settings)

    @app.agent(replicas=2)
    async def echo(ctx, number: int) -> int:
        return number

    return app


async def test_attempts_are_counted_by_outcome_and_timed_over_all_replicas(watched):
    app, deferred = make_app(**QUICK_HEARTBEATS), []

    @app.agent(replicas=2)
    async def work(ctx, way: str) -> None:
        if way == "flaky" and ctx.attempt == 1:
            raise ConnectionError
        if way == "hopeless":
            raise Permanent
        if way == "later" and not deferred:
            deferred.append(way)
            raise Retry(after=0)
        if way == "slow":
            await asyncio.sleep(0.06)

    fabric, endpoint = await watched(app)
    await asyncio.gather(*(fabric.ask(work, way) for way in ["plain"] * 20 + ["flaky", "later", "slow"]))
    await failure_of(fabric.ask(work, "hopeless"))
    scrape = await endpoint.showing(26, "reach_attempts_total", address="work", reach_app="test")
    expected = {"done": 23, "retry": 1, "defer": 1, "give_up": 1, "hand_off": 0, "fail": 0, "park": 0}
    assert {kind: scrape("reach_attempts_total", outcome=kind) for kind in expected} == expected
    assert scrape("reach_attempt_duration_seconds_bucket", le="+Inf") == 25
    assert scrape("reach_attempt_duration_seconds_bucket", le="0.05") < 25
    assert scrape("reach_attempt_duration_seconds_sum") > 0.05
    assert scrape("reach_queue_duration_seconds_count") == 26
    assert (scrape("reach_replicas", address="work"), scrape("reach_slots", address="work")) == (2, 512)
    assert 0 < scrape("reach_store_memory_usage_bytes") < scrape("reach_store_memory_limit_bytes")


async def test_failures_that_no_handler_sees_are_counted(watched):
    app = make_app()

    @app.agent
    async def work(ctx, way: str) -> None:
        if way == "loop":
            await ctx.ask(work, "wait", key=ctx.key)
        await ctx.sleep(3600)

    fabric, endpoint = await watched(app)
    assert (await endpoint.scrape())("reach_task_failures_total", address="work", reason="expired") == 0
    await (await fabric.submit(work, "wait")).cancel()
    await fabric.submit(work, "wait", deadline=60)
    await fabric.advance(61)
    await failure_of(fabric.ask(work, "loop", key="k"))
    scrape = await endpoint.scrape()
    counts = {
        why: scrape("reach_task_failures_total", reason=why) for why in ("cancelled", "expired", "error")
    }
    assert counts == {"cancelled": 1, "expired": 1, "error": 0}
    assert scrape("reach_task_failures_total", reason="deadlock") > 0
    assert scrape("reach_review_tasks") == (await fabric.overview()).review > 0


async def test_the_backlog_s_age_is_that_of_its_oldest_task_and_becomes_time_queued(watched):
    app = echo_app()

    @app.agent
    async def parent(ctx, number: int) -> int:
        return await ctx.ask("echo", number)

    fabric, endpoint = await watched(app)
    await fabric.pause("echo")
    tasks = [await fabric.submit("echo", 1)]
    await fabric._session.store.advance(1_000_000)
    # Both go ahead of the old task: one by its depth, one by its priority.
    tasks += [await fabric.submit(parent, 2), await fabric.submit("echo", 3, priority="critical")]
    scrape = await endpoint.showing(3, "reach_backlog", address="echo")
    assert 1000 <= scrape("reach_backlog_age_seconds", address="echo") < 1200
    assert (scrape("reach_paused", address="echo"), scrape("reach_paused", address="parent")) == (1, 0)
    assert scrape("reach_open_tasks") == 4

    await fabric.resume("echo")
    await asyncio.gather(*(task.result() for task in tasks))
    scrape = await endpoint.showing(3, "reach_queue_duration_seconds_count", address="echo")
    assert scrape("reach_queue_duration_seconds_bucket", address="echo", le="900.0") == 2
    assert scrape("reach_backlog_age_seconds") == scrape("reach_backlog") == scrape("reach_paused") == 0


async def test_running_and_waiting_handlers_are_told_apart(watched):
    app = make_app()

    @app.agent
    async def work(ctx, sleeps: bool) -> None:
        await (ctx.sleep(3600) if sleeps else forever())

    fabric, endpoint = await watched(app)
    for sleeps in (True, True, False):
        await until_state(await fabric.submit(work, sleeps), "waiting" if sleeps else "running")
    assert (await endpoint.showing(2, "reach_waiting_tasks"))("reach_running_tasks") == 1


async def test_the_breaker_shows_and_no_label_holds_a_person_key_or_error(watched):
    people = {"hidden": {"addresses": {"console": "hidden"}}}
    app = make_app(people, {"console": {"type": "console"}}, breaker_failures=1)

    @app.agent(attempts=1)
    async def model(ctx, _: None) -> None:
        raise ConnectionError("hidden")

    fabric, endpoint = await watched(app)
    await failure_of(fabric.ask(model, None, key="hidden"))
    await fabric.ask("person:hidden", "hidden")
    await (await fabric.submit("person:hidden", "hidden", delay=60)).cancel()
    scrape = await endpoint.scrape()
    assert scrape("reach_breaker_open", address="model") == scrape("reach_breaker_open") == 1
    assert scrape("reach_task_failures_total", address="system:router", reason="cancelled") == 1
    assert "hidden" not in scrape.text


async def test_a_rate_s_level_rises_and_falls(watched):
    app = make_app(rates={'to"kens': {"amount": 2000, "per": 1000}, "idle": {"amount": 5}})

    @app.agent
    async def caller(ctx, amount: int) -> None:
        await ctx.limit('to"kens', amount)

    fabric, endpoint = await watched(app)

    async def level():
        scrape = await endpoint.scrape()
        assert scrape("reach_rate_level_ratio", rate="idle") == 0
        return scrape("reach_rate_level_ratio", rate='to"kens'), scrape("reach_rate_wait_seconds")

    await fabric.ask(caller, 400)
    await fabric.advance(600)
    await fabric.ask(caller, 200)
    assert await level() == (0.3, 0)
    await fabric.advance(600)
    assert await level() == (0.1, 0)
    await fabric.advance(600)
    assert await level() == (0, 0)
    await asyncio.gather(*(fabric.ask(caller, 2) for _ in range(600)))
    assert await level() == (0.6, 0)
    await until_state(await fabric.submit(caller, 1500), "waiting")
    share, wait = await level()
    assert share == 1
    assert 800 < wait <= 1000


async def test_a_new_health_actor_goes_on_from_the_same_counts(reach, monkeypatch):
    fabric = await reach(echo_app())
    for total in (1, 2):
        await fabric.ask("echo", total)
        async with serving(fabric._session, monkeypatch) as endpoint:
            await endpoint.showing(total, "reach_attempts_total")


async def test_a_counter_does_not_step_back_when_a_failover_loses_its_last_counts(watched):
    fabric, endpoint = await watched(echo_app())
    await fabric.pause("echo")
    tasks = [await fabric.submit("echo", number) for number in range(3)]
    await tasks[0].cancel()
    queues = f"{fabric._session.store.link.prefix}queues"
    await ask_once(fabric.redis_url, "COPY", queues, "earlier")
    await tasks[1].cancel()
    assert (await endpoint.scrape())("reach_task_failures_total") == 2
    await ask_once(fabric.redis_url, "RENAME", "earlier", queues)
    scrape = await endpoint.scrape()
    assert (scrape("reach_backlog"), scrape("reach_task_failures_total")) == (2, 2)


async def test_counts_outlive_stopped_hosts_up_to_their_last_attempt(reach, monkeypatch):
    app = make_app(lease=3600, stop_grace=3600)

    @app.agent(replicas=2)
    async def unheard(ctx, number: int) -> int:
        return number

    fabric = await reach(app)
    for _ in range(3):
        await asyncio.gather(*(fabric.ask(unheard, number) for number in range(10)))
        await fabric.restart()
    await fabric._stop()
    async with serving(fabric._session, monkeypatch) as endpoint:
        scrape = await endpoint.scrape()
    assert scrape("reach_attempts_total") == scrape("reach_attempt_duration_seconds_count") == 30
    assert scrape("reach_replicas") == scrape("reach_replica_deaths_total") == 0


async def test_a_dead_host_s_counts_are_kept_once(reach, monkeypatch):
    fabric = await reach(echo_app())
    await asyncio.gather(*(fabric.ask("echo", number) for number in range(10)))
    async with serving(fabric._session, monkeypatch) as endpoint:
        await endpoint.showing(10, "reach_attempts_total")
    for token in [host.token for (address, _), host in fabric._hosts.items() if address == "echo"] * 2:
        await fabric._session.store.evict(token, crashed=True)
    await fabric.ask("echo", 10)
    async with serving(fabric._session, monkeypatch) as endpoint:
        scrape = await endpoint.showing(11, "reach_attempts_total")
    assert scrape("reach_replica_deaths_total") == 2
