import asyncio

from tests.support import events_of, make_app


async def test_a_stream_resumes_from_any_cursor_with_no_gap_or_repeat(reach):
    app, halfway = make_app(), asyncio.Event()

    @app.agent
    async def count(ctx, last: int) -> str:
        for number in range(last):
            ctx.progress(str(number), fraction=number / last)
            if number == 600:
                await halfway.wait()
        return "end"

    fabric = await reach(app)
    task, seen = await fabric.submit(count, 1200), []
    while not seen or seen[-1].kind != "result":
        async for event in fabric.task(task.id).events(after=seen[-1].cursor if seen else None):
            seen.append(event)
            if event.text == "600":
                halfway.set()
            if event.cursor % 173 == 0:
                break
    assert [event.text for event in seen[:-1]] == [str(number) for number in range(1200)]
    assert (seen[600].data, seen[-1].data) == ({"fraction": 0.5}, "end")
    assert await events_of(task, after=seen[-1].cursor) == []


async def test_a_reader_can_tell_a_retrys_tokens_from_the_first_attempts(reach):
    app = make_app()

    @app.agent
    async def write(ctx, _: None) -> None:
        for token in ("a", "b", {"tool": "c"}):
            ctx.emit(token)
        if ctx.attempt == 1:
            raise ConnectionError

    events = await events_of(await (await reach(app)).submit(write, None))
    tokens = [(event.attempt, event.run, event.data) for event in events if event.kind == "data"]
    assert tokens == [(run, run, token) for run in (1, 2) for token in ("a", "b", {"tool": "c"})]
    assert events[3].kind == "retry"


async def test_a_trees_stream_has_the_events_below_it_and_ends_with_its_own(reach):
    app = make_app()

    @app.agent
    async def node(ctx, path: str) -> str:
        ctx.progress(path)
        for branch in "lr" if len(path) < 3 else "":
            await ctx.ask(node, path + branch)
        return path

    fabric = await reach(app)
    root = await fabric.submit(node, "t")
    events = await events_of(root, tree=True)
    assert [event.text or f"={event.data}" for event in events] == (
        ["t", "tl", "tll", "=tll", "tlr", "=tlr", "=tl", "tr", "trl", "=trl", "trr", "=trr", "=tr", "=t"]
    )
    assert await events_of(root, after=events[4].cursor, tree=True) == events[5:]
    assert await events_of(fabric.task(events[7].task_id), tree=True) == events[7:13]
    assert [event.kind for event in await events_of(root)] == ["progress", "result"]


async def test_a_trees_stream_ends_although_its_tells_go_on(reach):
    app = make_app()

    @app.agent
    async def later(ctx, _: None) -> None:
        ctx.progress("later")

    @app.agent
    async def first(ctx, _: None) -> int:
        ctx.tell(later, None)
        return 1

    fabric = await reach(app)
    task = await fabric.submit(first, None)
    await fabric.settle()
    assert [(event.kind, event.data) for event in await events_of(task, tree=True)] == [("result", 1)]


async def test_a_parent_reads_its_childs_progress_without_holding_a_slot(reach):
    app = make_app()

    @app.agent(concurrency=1)
    async def quiet(ctx, is_parent: bool) -> list[str]:
        if not is_parent:
            ctx.progress("from the child")
            return []
        return [event.text async for event in (await ctx.submit(quiet, False)).events()]

    assert await (await reach(app)).ask(quiet, True) == ["from the child", ""]
