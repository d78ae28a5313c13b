"""What history costs: `python -m benchmarks.history [COUNT]`. It needs no Ray, and reports CPU time."""

import asyncio
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import psutil

from reach_fabric import App, Context, Fabric
from reach_fabric.actors.private_redis import private_redis
from reach_fabric.adapters.history.archiver import Archiver
from reach_fabric.fabric.client.connect import open_session
from reach_fabric.fabric.history.files import files_of
from reach_fabric.fabric.host.host import Host
from reach_fabric.fabric.store.server import ask_once

IN_FLIGHT, PEOPLE = 500, 500


def make_app(enabled: bool) -> App:
    config = {
        "history": {"enabled": enabled},
        "durability": "relaxed",
        "channels": {"null": {"type": "null"}},
        "people": {f"p{number}": {"addresses": {"null": f"a{number}"}} for number in range(PEOPLE)},
        "policy": {"storms": False, "quiet_hours": False},
    }
    app = App("bench", config=config)

    @app.agent
    async def echo(ctx: Context, text: str) -> str:
        return text

    @app.channel
    async def null(delivery: object) -> None:
        pass

    return app


async def measure(what: str, count: int, enabled: bool) -> str:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plan = make_app(enabled).plan().kept_in(folder)
        url = (await stack.enter_async_context(private_redis(folder, durable=False))).url
        session = await stack.enter_async_context(open_session(url, plan.name, plan.settings))
        await plan.take_over(session)
        for agent in plan.hosted:
            host = Host(agent, "0", url, plan.name, session.tracing)
            await host.start(print)
            stack.push_async_callback(host.stop, 0)
        fabric, archiver = Fabric(session), Archiver(session)
        redis = psutil.Process(
            int((await ask_once(url, "INFO", "server")).split(b"process_id:")[1].split()[0])
        )

        async def keep_asking(lane: int, times: int) -> None:
            for number in range(times):
                await fabric.ask("echo" if what == "ask" else f"person:p{lane % PEOPLE}", f"text {number}")

        def cpu() -> tuple[float, float]:
            return sum(redis.cpu_times()[:2]), time.process_time()

        # DuckDB's import is no part of a row's cost.
        await keep_asking(0, 1)
        await archiver.flush()
        start = cpu()
        await asyncio.gather(*(keep_asking(lane, count // IN_FLIGHT) for lane in range(IN_FLIGHT)))
        ran = cpu()
        line = (
            f"{what}, history {'on' if enabled else 'off'}: Redis {(ran[0] - start[0]) / count * 1e6:.1f} us"
        )
        if not enabled:
            return line
        await archiver.flush()
        end, status = cpu(), await fabric.history.status()
        rows, size = (
            status.rows if status else 0,
            sum(s.size for s in files_of(session).list("history").values()),
        )
        in_redis, in_python = ((after - before) / rows * 1e6 for before, after in zip(ran, end, strict=True))
        each = f"{in_python:.1f} us in the archiver, {in_redis:.1f} us in Redis and {size / rows:.0f} bytes"
        return f"{line}; {rows:,} rows, each {each}"


async def main(asks: int) -> None:
    for what, count in (("ask", asks), ("message", asks // 5)):
        for enabled in (False, True):
            print(await measure(what, max(count // IN_FLIGHT, 1) * IN_FLIGHT, enabled), flush=True)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 200_000))
