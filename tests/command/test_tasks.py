import asyncio
import json
from typing import get_args

from reach_fabric.fabric.client.explain import describe_wait
from reach_fabric.protocols.events import Wait, instant
from tests.support import failure_of


async def test_tail_prints_the_events_and_exits_as_the_task_ended(site):
    noted, failed, stuck = [
        await site.fabric.submit(*ask) for ask in [("note", "x"), ("fragile", 1), ("stuck", 1)]
    ]

    shown = await site.reach("tail", noted.id)
    assert shown.exit_code == 0
    assert [line[9:] for line in shown.stdout.splitlines()] == [
        "note progress: [bold]noting\\x1b[2J",
        'note result: "noted"',
    ]
    first, last = map(json.loads, (await site.reach("tail", noted.id, "--json")).stdout.splitlines())
    assert (
        json.loads((await site.reach("tail", noted.id, "--json", "--after", first["cursor"])).stdout) == last
    )
    assert (await site.reach("tail", failed.id)).exit_code == 1
    assert (await site.reach("tail", "nothing")).exit_code == 2
    assert (await site.reach("tail", stuck.id, "--timeout", 0.05)).exit_code == 3


async def test_tasks_are_listed_with_why_they_wait_and_can_be_cancelled(site):
    first, second = [await site.fabric.submit("stuck", n, key="k") for n in range(2)]
    await asyncio.gather(*(site.fabric.ask("note", "x") for _ in range(600)))

    rows = (await site.reach("tasks", "--state", "Open")).stdout.splitlines()[1:]
    assert [row.split()[:2] for row in rows] == [[second.id, "queued"], [first.id, "running"]]
    assert f"waits for its key, which task {first.id} holds" in rows[0]
    assert len(json.loads((await site.reach("tasks", "note", "--limit", 550, "--json")).stdout)) == 550

    await second.cancel()
    cancelled = await site.reach("cancel", first.id, second.id, "nothing", "--json")
    said = json.loads(cancelled.stdout)
    assert (said["cancelled"], said["unchanged"], list(said["errors"])) == (
        [first.id],
        [second.id],
        ["nothing"],
    )
    assert cancelled.exit_code == 2 and (await failure_of(first.result())).reason == "cancelled"


async def test_review_lists_answers_replays_and_discards(site):
    fabric = site.fabric
    handed, *failed = [await fabric.submit(to, 7) for to in ("helpless", "fragile", "fragile", "fragile")]
    await fabric.settle()

    listed = (await site.reach("review")).stdout
    assert all(task.id in listed for task in (handed, *failed)) and "\x1b" not in listed
    assert (await site.reach("review", "answer", handed.id, "many")).exit_code == 2
    assert (await site.reach("review", "answer", handed.id, "42")).exit_code == 0
    assert await handed.result() == 42
    assert "Replay or discard it" in (await site.reach("review", "answer", failed[0].id, "1")).stderr

    assert (await site.reach("review", "discard")).exit_code == 2
    assert (await site.reach("review", "discard", failed[0].id)).stdout == "1 discarded\n"
    site.mended.append(True)
    assert (await site.reach("review", "replay", "--all")).stdout == "2 replayed\n"
    assert [await task.result() for task in failed[1:]] == [7, 7]
    assert json.loads((await site.reach("review", "list", "--json")).stdout)["total_failures"] == 0


async def test_a_question_to_the_caller_is_shown_and_can_be_answered(site):
    task = await site.fabric.submit("curious", 1, idempotency_key="once")
    await site.fabric.settle()
    assert (await site.reach("review", "answer", task.id, "roof")).exit_code == 2
    assert (await site.reach("review", "answer", task.id, "Window")).exit_code == 0
    asked = await site.reach("ask", "curious", 1, "--idempotency-key", "once")
    assert asked.stdout == "window\n" and "asks: Which seat? [aisle] [window]" in asked.stderr


async def test_top_shows_the_backlog_at_each_look(site):
    await site.fabric.pause("note")
    await site.fabric.tell("note", "x")
    shown = await site.reach("top", "--count", 2, "--every", 0.1)
    rows = [line.split() for line in shown.stdout.splitlines() if line.startswith("note")]
    assert [(row[1], row[3], row[-1]) for row in rows] == [("paused", "1", "-"), ("paused", "1", "0.0")]


def test_every_kind_of_wait_has_words():
    kinds = get_args(Wait.__annotations__["kind"])
    assert len({describe_wait(Wait(kind, "a", "t", instant(0))) for kind in kinds}) == len(kinds)
