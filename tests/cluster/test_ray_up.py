"""The shipped cluster.yaml on a head and two workers. Each test leaves it whole, and the last ends it."""

import asyncio
import json
import socket
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress

import httpx
import pytest

from reach_fabric import connect
from tests.cluster import hosts
from tests.cluster.hosts import ADDRESSES, HEAD, HOSTS, WORKERS
from tests.jaeger import read_trace, search
from tests.support import until

pytestmark = pytest.mark.timeout(900)

UI = "http://127.0.0.1:16686"
READING_TAKES = 3
SLOW_TEXT = "word " * 100 * READING_TAKES
RAY_CALLS = (
    "CoreWorkerService/NumPendingTasks",
    "NodeInfoGcsService/GetClusterId",
    "NodeManagerService/GetSystemConfig",
    "ObjectManagerService/Pull",
)
UNIMPLEMENTED, UNAUTHENTICATED = "12", "16"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    hosts.make_bare()
    path = hosts.filled_in(tmp_path_factory.mktemp("cluster"))
    hosts.run("ray", "up", "--yes", path)
    return path


@pytest.fixture
async def fabric(cluster):
    async with connect(hosts.ssh(HEAD, "cat reach/data/redis.url")) as fabric:
        await until_spread(fabric)
        yield fabric


async def until_spread(fabric):
    async def look():
        queues = {queue.address: queue for queue in (await fabric.overview()).queues}
        return all({host.node for host in queues[name].hosts} == set(HOSTS) for name in ("planner", "reader"))

    await until(look, timeout=180)


async def counted(fabric):
    return (await fabric.state("totals", "all") or {"texts": 0})["texts"]


async def until_idle(fabric):
    async def look():
        return not (await fabric.overview()).open

    await until(look, timeout=60)


async def start_work_everywhere(fabric):
    """Six trees of four readers, each of which has begun."""
    tasks = [await fabric.submit("planner", [SLOW_TEXT + " " * n for n in range(4)]) for _ in range(6)]
    places = Counter()
    for task in tasks:
        events = (event async for event in task.events(tree=True) if event.kind == "progress")
        places.update([(await anext(events)).text.split()[-1] for _ in range(4)])
    assert set(places) == set(HOSTS)
    return tasks


async def end_once(fabric, tasks, counted_before):
    results = [await task.result(timeout=120) for task in tasks]
    ended_at = time.monotonic()
    assert [[reading["words"] for reading in result] for result in results] == [[300] * 4] * 6
    await until_idle(fabric)
    assert await counted(fabric) - counted_before == 24
    return ended_at, {reading["machine"] for result in results for reading in result}


@contextmanager
def tunnel():
    command = ["ssh", "-L", "16686:127.0.0.1:16686", HEAD, "echo open; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ssh:
        assert ssh.stdout.readline() == b"open\n"
        try:
            yield
        finally:
            ssh.kill()


async def whole_trace(task):
    """Once Jaeger has every part of it under one root."""
    trace_id = (await task.status()).trace_id

    def is_whole(trace):
        ended = Counter(span.service for span in trace.spans if span.error is None)
        return not trace.warnings and min(ended["reader"], ended["totals"]) >= 4 and ended["channel:console"]

    with tunnel():
        with suppress(TimeoutError):
            await until(lambda: (trace := read_trace(UI, trace_id)) and is_whole(trace), timeout=30)
        trace = read_trace(UI, trace_id)
        assert is_whole(trace), [*trace.warnings, *((s.name, s.span_id, s.error) for s in trace.spans)]
        assert [found.id for found in search(UI, "reader", {"gen_ai.conversation.id": task.id})] == [trace_id]
    assert {span.service for span in trace.spans if not span.parent_id} == {"planner"}
    return trace


def wants_a_credential(address, port, program):
    if program.startswith(("redis", "valkey")):
        with socket.create_connection((address, port)) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(100).startswith(b"-NOAUTH")
    url = f"http://{address}:{port}"
    if program.startswith("ray::RuntimeEnv"):
        return httpx.get(url, trust_env=False).status_code == 401
    headers = {"content-type": "application/grpc", "te": "trailers"}
    with httpx.Client(http1=False, http2=True, trust_env=False, headers=headers) as grpc:
        answers = [grpc.post(f"{url}/ray.rpc.{call}", content=bytes(5)) for call in RAY_CALLS]
    return {answer.headers.get("grpc-status") for answer in answers} - {UNIMPLEMENTED} == {UNAUTHENTICATED}


async def test_a_pipeline_runs_across_the_nodes_and_reads_as_one_trace(fabric, cluster):
    before = await counted(fabric)
    tasks = await start_work_everywhere(fabric)
    assert (await end_once(fabric, tasks, before))[1] == set(HOSTS)
    for task in tasks:
        trace = await whole_trace(task)
        assert sum(span.name == "invoke_agent reader" for span in trace.spans) == 4
    assert "problem" not in hosts.run("ray", "exec", cluster, "reach-node doctor pipeline:app")


async def test_nothing_listens_beyond_loopback_without_a_credential(fabric):
    checked = set()
    for host in HOSTS:
        for _, port, program in hosts.listeners(host):
            # Ray ends its idle workers at any time.
            if program not in ("sshd", "ray::IDLE"):
                assert wants_a_credential(ADDRESSES[host], port, program), (host, port, program)
                checked.add(program)
    assert {"gcs_server", "raylet", "ray::HostActor"} < checked


@pytest.mark.parametrize(
    ("host", "switch", "states"),
    [(WORKERS[0], hosts.power, ("off", "on")), (WORKERS[1], hosts.cable, ("down", "up"))],
    ids=["killed", "partitioned"],
)
async def test_work_resumes_within_15_seconds_of_losing_a_node(fabric, host, switch, states):
    before = await counted(fabric)
    tasks = await start_work_everywhere(fabric)
    switch(host, states[0])
    lost_at = time.monotonic()
    try:
        ended_at, machines = await end_once(fabric, tasks, before)
    finally:
        switch(host, states[1])
    print(f"work resumed after {(resumed := ended_at - READING_TAKES - lost_at):.1f} s")
    assert resumed < 15 and host not in machines
    traces = [await whole_trace(task) for task in tasks]
    assert any(span.name == "attempt 2: invoke_agent reader" for trace in traces for span in trace.spans)

    # The readers that were cut off have finished meanwhile, and must not be counted when they are back.
    await until_spread(fabric)
    assert await counted(fabric) - before == 24


async def test_a_deploy_rolls_over_on_every_node(fabric, cluster):
    hosts.ssh(HEAD, "sed -i 's/reading on/now reading on/' reach/app/pipeline.py")
    old = {host.token for queue in (await fabric.overview()).queues for host in queue.hosts}
    before, rounds = await counted(fabric), 0
    command = "ray", "exec", cluster, "reach-node deploy pipeline:app"
    deploying = asyncio.create_task(asyncio.to_thread(hosts.run, *command))
    while not deploying.done():
        assert [reading["words"] for reading in await fabric.ask("planner", ["a b", "c"])] == [2, 1]
        rounds += 1
    await deploying

    async def old_are_gone():
        return not old & {host.token for queue in (await fabric.overview()).queues for host in queue.hosts}

    await until(old_are_gone)
    await until_spread(fabric)
    await until_idle(fabric)
    assert await counted(fabric) - before == 2 * rounds
    task = await fabric.submit("reader", "a")
    assert [event.text[:3] async for event in task.events() if event.kind == "progress"] == ["now"]


async def test_losing_the_head_loses_nothing(fabric, cluster):
    before = await counted(fabric)
    tasks = await start_work_everywhere(fabric)
    hosts.power(HEAD, "off")
    hosts.power(HEAD, "on")
    await asyncio.to_thread(hosts.run, "ray", "up", "--yes", cluster)
    await end_once(fabric, tasks, before)


async def test_the_documented_teardown_leaves_nothing_running_and_keeps_the_data(cluster):
    async with connect(hosts.ssh(HEAD, "cat reach/data/redis.url")) as fabric:
        task = await fabric.submit("reader", "later", delay=3600)
    hosts.run("ray", "exec", cluster, "reach-node down")
    hosts.run("ray", "down", "--yes", cluster)
    left = {}

    def nothing_runs():
        left.update({host: hosts.programs(host) for host in HOSTS})
        return not any(left.values())

    try:
        await until(nothing_runs, timeout=15)
    except TimeoutError:
        pytest.fail(f"still running: {left}")
    status = hosts.ssh(HEAD, f". reach/environment && reach status {task.id} --json")
    assert json.loads(status)["waiting_for"][0]["kind"] == "timer"
