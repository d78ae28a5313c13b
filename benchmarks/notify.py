"""Messages to people, routed under the default rules, stored and posted, beside Apprise, which only posts."""

import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.compare import TRIAL_SECONDS
from benchmarks.load import WARM_UP, Payload, drive, empty, payload
from reach_fabric import App

CALLERS = 256
TARGET = 2
THREADS = (1, 2, 4, 8, 16, 64)
PEOPLE_PER_SECOND = 5000
"""Each person takes 3 messages before a storm begins, so this allows for three times as many a second."""


def text_of(sent: Payload) -> str:
    return f"message {sent['id']}: {sent['text']}"


@contextmanager
def provider() -> Iterator[str]:
    with subprocess.Popen([sys.executable, "-m", "benchmarks.http_sink"], stdout=subprocess.PIPE) as sink:
        try:
            yield f"127.0.0.1:{int(sink.stdout.readline())}"
        finally:
            sink.kill()


def check_received(server: str, sends: int) -> None:
    posts, different = map(int, httpx.get(f"http://{server}", trust_env=False).text.split())
    if not sends == posts == different:
        raise AssertionError(f"{sends} sends made {posts} posts of {different} different messages")


async def reach_rate(redis_url: str, folder: Path, server: str, seconds: float) -> float:
    await empty(redis_url)
    people, sends = round(PEOPLE_PER_SECOND * (WARM_UP + seconds)), 0
    rows = folder / "people.csv"
    rows.write_text("id,hook\n" + "".join(f"user-{n},address-{n}\n" for n in range(people)))
    hook = {"type": "webhook", "url": f"http://{server}/", "secret": "a secret for the benchmark"}
    async with App("bench", config={"channels": {"hook": hook}}).run(redis_url, "local") as fabric:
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


async def measure(redis_url: str, folder: Path, seconds: float, rounds: int) -> bool:
    """Prints the medians over the rounds. Returns whether the target was met."""
    ours, peer = [], []
    with provider() as server:
        trials = {threads: apprise_rate(server, threads, TRIAL_SECONDS) for threads in THREADS}
        best = sorted(trials, key=trials.__getitem__, reverse=True)[:2]
        for number in range(rounds):
            print(f"notify, round {number + 1} of {rounds}", flush=True)
            peer.append(max(apprise_rate(server, threads, seconds) for threads in best))
            ours.append(await reach_rate(redis_url, folder, server, seconds))
    ratios = [a / b for a, b in zip(ours, peer, strict=True)]
    ratio = statistics.median(ratios)
    medians = f"{statistics.median(ours):10,.0f}{statistics.median(peer):10,.0f}"
    spread, verdict = f"{min(ratios):.2f} to {max(ratios):.2f}", "met" if ratio >= TARGET else "MISSED"
    print(f"\n{'workload':16}{'reach':>10}{'apprise':>10}{'ratio':>8}  {'rounds':18}target")
    print(f"{'notify /s':16}{medians}{ratio:8.2f}  {spread:18}>= {TARGET} {verdict}")
    print("Apprise's threads:", best)
    return ratio >= TARGET
