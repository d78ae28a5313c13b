import asyncio

from tests.support import failure_of, make_app


class Provider:
    def __init__(self, error=ConnectionError):
        self.error, self.calls = error, 0

    def add_to(self, app, **options):
        @app.agent(**options)
        async def model(ctx, number: int) -> int:
            self.calls += 1
            if self.error:
                raise self.error("down")
            return number

        return model


async def is_tripped(fabric):
    await fabric.settle()
    return next(queue.tripped for queue in (await fabric.overview()).queues if queue.address == "model")


async def test_five_failures_in_a_row_open_the_breaker_and_a_success_resets_the_count(reach):
    app, provider = make_app(), Provider()
    model = provider.add_to(app, attempts=1)
    fabric = await reach(app)
    for error, tripped in (
        [(ConnectionError, False)] * 4 + [(None, False)] + [(OSError, False)] * 4 + [(OSError, True)]
    ):
        provider.error = error
        await fabric.tell(model, 1)
        assert await is_tripped(fabric) == tripped


async def test_an_outage_fails_nothing_and_only_probes_get_through(reach):
    app, provider = make_app(), Provider()
    model = provider.add_to(app, concurrency=1, attempts=10)
    fabric = await reach(app)
    tasks = await asyncio.gather(*(fabric.submit(model, number) for number in range(6)))
    await fabric.advance(1)
    assert await is_tripped(fabric)
    assert (await tasks[0].status()).waiting_for[0].kind == "breaker"

    calls = provider.calls
    await fabric.advance(27)
    assert provider.calls == calls
    await fabric.advance(3600)
    assert 100 <= provider.calls - calls <= 3 * 121
    assert "model" not in await fabric.tools()

    provider.error = None
    await fabric.advance(31)
    assert [await task.result(timeout=5) for task in tasks] == list(range(6))
    assert "model" in await fabric.tools()


async def test_a_task_for_an_agent_that_is_down_moves_along_its_chain_at_once(reach):
    app, provider = make_app(), Provider()
    model = provider.add_to(app, attempts=1, handoff="backup")

    @app.agent
    async def backup(ctx, number: int) -> int:
        return -number

    fabric = await reach(app)
    assert [await fabric.ask(model, number) for number in range(8)] == [-number for number in range(8)]
    keyed = await asyncio.gather(*(fabric.ask(model, number, key="k") for number in range(1500)))
    assert keyed == [-number for number in range(1500)]
    assert provider.calls == 5


async def test_a_fault_in_the_handler_itself_still_ends_its_tasks(reach):
    app, provider = make_app(), Provider(KeyError)
    model = provider.add_to(app)
    fabric = await reach(app)
    tasks = await asyncio.gather(*(fabric.submit(model, number) for number in range(8)))
    await fabric.advance(600)
    assert {(await failure_of(task.result(timeout=5))).reason for task in tasks} == {"error"}


async def test_one_task_alone_cannot_open_the_breaker(reach):
    app, provider = make_app(), Provider()
    model = provider.add_to(app, attempts=7)
    fabric = await reach(app)
    await failure_of(fabric.ask(model, 1))
    assert not await is_tripped(fabric)
