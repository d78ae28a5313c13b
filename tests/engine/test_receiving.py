import asyncio

from reach_fabric import Permanent
from tests.support import failure_of, make_app, until_state


def approval_desk(**limits):
    app, handled = make_app(**limits), []

    @app.agent
    async def approve(ctx, _: None) -> str:
        await ctx.sleep(3600)
        return "approved"

    @app.agent
    async def desk(ctx, text: str) -> str:
        handled.append(text)
        if text != "refund":
            return f"alone: {text}"
        racers = [asyncio.ensure_future(racer) for racer in (ctx.ask(approve, None), ctx.receive())]
        (winner,), (loser,) = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        await ctx.sleep(10)
        if winner.result() == "break":
            raise Permanent("broke")
        return winner.result()

    return app, handled


async def test_never_mind_beats_an_approval_and_shares_the_result(reach):
    app, handled = approval_desk()
    fabric = await reach(app)
    request = await fabric.submit("desk", "refund", key="u")
    await until_state(request, "waiting")
    second, third = [await fabric.submit("desk", text, key="u") for text in ("never mind", "thanks")]
    await fabric.settle()
    await fabric.restart()
    await fabric.advance(11)
    assert [await task.result() for task in (request, second, third)] == ["never mind"] * 2 + [
        "alone: thanks"
    ]
    assert handled == ["refund", "refund", "thanks"]
    assert (await request.tree()).children[0].status.state == "cancelled"


async def test_a_message_wakes_a_parked_receiver(reach):
    app, _ = approval_desk(waiting=0)
    fabric = await reach(app)
    request = await fabric.submit("desk", "refund", key="u")
    await until_state(request, "waiting")
    await fabric.advance(60)
    await fabric.tell("desk", "never mind", key="u")
    await fabric.advance(11)
    assert await request.result(timeout=5) == "never mind"


async def test_a_message_that_came_too_late_keeps_its_turn(reach):
    app, _ = approval_desk()
    fabric = await reach(app)
    request = await fabric.submit("desk", "refund", key="u")
    await fabric.advance(3601)
    late = await fabric.submit("desk", "never mind", key="u")
    await fabric.restart()
    await fabric.advance(11)
    assert [await request.result(), await late.result()] == ["approved", "alone: never mind"]


async def test_a_received_message_returns_to_the_mailbox_if_the_task_fails(reach):
    app, _ = approval_desk()
    fabric = await reach(app)
    request, message = [await fabric.submit("desk", text, key="u") for text in ("refund", "break")]
    await fabric.advance(11)
    await failure_of(request.result())
    assert await message.result() == "alone: break"


async def test_messages_are_received_in_order_across_timeouts_and_retries(reach):
    app = make_app()

    @app.agent
    async def collect(ctx, _: int) -> list[int]:
        numbers = []
        while len(numbers) < 5:
            try:
                numbers.append(await asyncio.wait_for(ctx.receive(), 0.004))
            except TimeoutError:
                ctx.progress("still waiting")
        if ctx.attempt == 1:
            raise ConnectionError
        return numbers

    fabric = await reach(app)
    task = await fabric.submit(collect, 0, key="k")
    notes = task.events()
    for number in range(1, 6):
        await anext(notes)
        await fabric.tell(collect, number, key="k")
    assert await task.result() == [1, 2, 3, 4, 5]
    assert "has no key" in str(await failure_of(fabric.ask(collect, 0)))


async def test_a_replay_does_not_receive_a_message_that_has_since_had_its_turn(reach):
    app, _ = approval_desk()
    fabric = await reach(app)
    request, message = [await fabric.submit("desk", text, key="u") for text in ("refund", "break")]
    await fabric.advance(11)
    await message.result()
    await request.replay()
    await fabric.advance(3620)
    assert await request.result(timeout=5) == "approved"
