"""Messages to people, routed under the default rules, stored and posted, beside Apprise, which only posts."""

import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from benchmarks.load import WARM_UP, Payload, drive, payload, scratch, sink
from benchmarks.page import OURS
from benchmarks.results import Effort, judged, note
from reach_fabric import App

CALLERS = 256
TARGET = 2
THREADS = (1, 2, 4, 8, 16, 64)
PEOPLE_PER_SECOND = 5000
"""Each person takes 3 messages before a storm begins, so this allows for three times as many a second."""


def text_of(sent: Payload) -> str:
    return f"message {sent['id']}: {sent['text']}"


def check_received(server: str, sends: int) -> None:
    posts, different = map(int, httpx.get(f"http://{server}", trust_env=False).text.split())
    if not sends == posts == different:
        raise AssertionError(f"{sends} sends made {posts} posts of {different} different messages")


async def reach_rate(folder: Path, server: str, seconds: float) -> float:
    people, sends = round(PEOPLE_PER_SECOND * (WARM_UP + seconds)), 0
    rows = folder / "people.csv"
    rows.write_text("id,hook\n" + "".join(f"user-{n},address-{n}\n" for n in range(people)))
    hook = {"type": "webhook", "url": f"http://{server}/", "secret": "a secret for the benchmark"}
    async with App("bench", config={"channels": {"hook": hook}}).run(None, "local", folder) as fabric:
        await fabric.people.import_file(rows)

        async def send(_: int, sent: Payload) -> Payload | None:
            nonlocal sends
            sends += 1
            record = await fabric.ask(f"person:user-{sent['id'] % people}", text_of(sent))
            return sent if record.status == "sent" else None

        figures = await drive(send, CALLERS, seconds)
    check_received(server, sends)
    return figures.rate


def apprise_rate(server: str, threads: int, seconds: float) -> float:
    """Plain threads, each with a notifier of its own that starts no threads itself."""
    import apprise

    numbers = itertools.count()
    start = time.perf_counter() + WARM_UP
    end = start + seconds

    def send_until_the_end(_: int) -> int:
        notifier, timed = apprise.Apprise(f"json://{server}/", apprise.AppriseAsset(async_mode=False)), 0
        while time.perf_counter() < end:
            if not notifier.notify(text_of(payload(next(numbers)))):
                raise AssertionError("Apprise could not send")
            timed += start <= time.perf_counter() < end
        return timed

    with ThreadPoolExecutor(threads) as pool:
        timed = sum(pool.map(send_until_the_end, range(threads)))
    check_received(server, next(numbers))
    return timed / seconds


async def measure(effort: Effort) -> None:
    ours, peer = [], []
    with sink("http_sink") as server:
        threads = max(THREADS, key=lambda threads: apprise_rate(server, threads, effort.brief))
        for _ in range(effort.rounds):
            peer.append(apprise_rate(server, threads, effort.seconds))
            with scratch() as folder:
                ours.append(await reach_rate(folder, server, effort.seconds))
            rates = {
                OURS: statistics.median(ours),
                "Apprise": statistics.median(peer),
                "Its threads": threads,
            }
            ratios = [a / b for a, b in zip(ours, peer, strict=True)]
            note("Beside Apprise", "notify, sends per second", {**rates, **judged(ratios, TARGET)})
