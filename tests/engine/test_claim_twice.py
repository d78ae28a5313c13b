import asyncio
from collections import Counter

from tests.support import make_app, until


async def test_a_claim_that_is_recovered_twice_runs_once():
    app, runs, missed = make_app(), Counter(), []

    @app.agent
    async def work(ctx, number: int) -> None:
        runs[number] += 1

    async with app.test() as fabric:
        [host] = fabric._hosts.values()
        host.on_claim = missed.append
        tasks = await asyncio.gather(*(fabric.submit(work, number) for number in range(200)))
        await until(lambda: len(missed) == 200)
        del host.on_claim
        store, fetched = host.session.store, set()
        fetch = store.claimed

        async def claimed(task_id, run):
            is_second = task_id in fetched
            fetched.add(task_id)
            claim = await fetch(task_id, run)
            if is_second:  # its answer is read together with the verdict on the commit
                await until(lambda: not host._attempts)
            return claim

        store.claimed = claimed
        for _ in range(2):  # two reconnects in a row
            host.on_holding([(claim.envelope.id, claim.envelope.run, False) for claim in missed])
        await asyncio.gather(*(task.result() for task in tasks))
        await fabric.settle()
    assert set(runs.values()) == {1}
