"""The console over plain HTTP. tests/services/test_console.py uses it in a browser."""

import asyncio
import html
import re
from datetime import UTC, datetime
from html.parser import HTMLParser
from unittest.mock import AsyncMock
from urllib.parse import quote

import pytest

from reach_fabric import Context, Message, Permanent, Question
from reach_fabric.adapters.console.charts import drawing_of
from reach_fabric.adapters.console.map import HEIGHT, WIDTH, map_of
from reach_fabric.adapters.console.timeline import MOST_ROWS, timeline_of
from reach_fabric.fabric.history.client import History
from reach_fabric.protocols.health import QueueOverview
from reach_fabric.protocols.history import ArchiveStatus
from reach_fabric.protocols.reports import Chart, Column, Report
from tests.console.scene import HOSTILE, WORDLESS, busy_newsroom, config_with
from tests.gateway.support import running_gateway
from tests.support import make_app, until_state


def tags_in(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page.text)
    return tags


def words_in(page):
    content = page.text.partition("<main")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", content)).split())


def link_in(page, label):
    found = re.search(rf'href="([^"]*)">{label}</a>', page.text)
    return found and html.unescape(found[1])


def hidden_in(page):
    return {a["name"]: a["value"] for tag, a in tags_in(page) if a.get("type") == "hidden"}


async def test_every_page_needs_an_operator_and_shows_hostile_text_as_text():
    async with busy_newsroom(HOSTILE) as scene:
        gate, typed = scene.gate, quote(HOSTILE, safe="")
        token = await gate.token("shop", scopes=["agents", "people", "reports", "campaigns"])
        async with gate.client() as operator, gate.client(token) as shop, gate.client("") as nobody:
            for name, path in scene.pages.items():
                page = await operator.get(path)
                assert page.status_code == 200, name
                assert "default-src 'none'" in page.headers["content-security-policy"]
                assert HOSTILE[:16] not in page.text and "<img" not in page.text, name
                if name not in WORDLESS:
                    assert HOSTILE[:20] in words_in(page), name
                assert [(await who.get(path)).status_code for who in (shop, nobody)] == [403, 401]
            assert (await shop.post(f"/console/tasks/{scene.plan.id}/cancel")).status_code == 403

            echoes = [
                "sign-in?next=",
                "tasks?key=",
                "tasks?state=",
                "tasks?after=",
                "people?find=",
                "review?skip=",
                "review?done=",
            ]
            echoes += [
                "conversation?id=",
                "reports?report=",
                "reports?by=",
                "reports?channel=",
                "tasks?id=",
                "x",
            ]
            for path in echoes:
                for text in (typed, "%00%ff", "9" * 2000):
                    page = await operator.get(f"/console/{path}{text}", follow_redirects=True)
                    assert page.status_code in (200, 400, 404) and "<img" not in page.text, path
                    assert page.headers["content-type"].startswith("text/html")


async def test_a_conversation_is_one_timeline_that_says_what_it_waits_for(monkeypatch):
    monkeypatch.setenv("REACH_JAEGER_URL", "http://127.0.0.1:16686")
    async with busy_newsroom() as scene, scene.gate.client() as http:
        words = words_in(await http.get(scene.pages["conversation"]))
        in_order = [
            "Why it is not done person:editor : waits for an answer",
            "route mail failed",
            "route chat chosen",
            "receipt sent on chat",
            "receipt read",
            "planner [front-page] waiting",
            "retry attempt 1: TimeoutError: the site did not answer",
            "handoff from summarize to archive",
            "person:editor waiting",
            "chosen",
            "5 more at summarize done",
        ]
        assert re.search(".*".join(map(re.escape, in_order)), words), words
        assert "progress reading 9 pages" in words

        trace = f"http://127.0.0.1:16686/trace/{(await scene.plan.status()).trace_id}"
        for name in ("task", "conversation"):
            assert f'href="{trace}"' in (await http.get(scene.pages[name])).text

        overview = await http.get("/console")
        for line in ("planner to summarize", "summarize to archive", "planner to system:router"):
            assert f"<title>{line}</title>" in overview.text
        await scene.fabric.pause("archive")
        stuck = await scene.fabric.submit("archive", "x")
        assert "waits for archive, which is paused" in words_in(await http.get(f"/console/tasks/{stuck.id}"))
        assert "archive paused 1 open · 1 queued" in words_in(await http.get("/console"))

        found = await http.get("/console/tasks", params={"state": "failed"})
        assert scene.failure.id in found.text and scene.plan.id not in found.text
        assert "Night editor" in (await http.get("/console/people?find=ED@example.com")).text


async def test_a_held_message_says_which_rule_holds_it(reach):
    app = make_app(
        **{name: config_with()[name] for name in ("people", "channels")},
        policy={"caps": [{"most": 1, "per": 3600}]},
    )
    fabric = await reach(app)
    await fabric.ask("person:reader-0", Message("one"))
    held = await fabric.submit("person:reader-0", Message("two"))
    await fabric.settle()
    await fabric.advance(600)
    timeline = await timeline_of(fabric._session, [held.id])
    (row,) = timeline.stuck
    assert (timeline.end_of(row) - timeline.start).total_seconds() >= 600
    assert [note.kind for note in row.notes] == ["route", "hold"]
    assert "(cap)" in row.why and "waits for a timer" in row.why


async def test_an_answer_is_checked_counts_once_and_leads_only_back_to_the_console():
    async with busy_newsroom() as scene, scene.gate.client() as http:
        hidden = hidden_in(await http.get(scene.pages["handed"]))
        active_at = (await scene.fabric.people.get("editor")).active_at
        unfit = await http.post("/console/questions", data={**hidden, "field0": "-4", "field1": "EUR"})
        assert (
            unfit.status_code == 422 and "Total: -4 is less" in words_in(unfit) and 'value="-4"' in unfit.text
        )
        fitting = {**hidden, "field0": "12.5", "field1": "EUR", "back": "//example.com/console/"}
        assert (await http.post("/console/questions", data={**fitting, "question": "0"})).status_code == 400
        given = await http.post("/console/questions", data=fitting)
        assert given.headers["location"] == "/console?done=answer"
        assert await scene.handed.result() == {"total": 12.5, "currency": "EUR"}
        assert "already been answered" in (await http.post("/console/questions", data=fitting)).text
        assert await scene.fabric.replies.handed() == []
        assert (await scene.fabric.people.get("editor")).active_at == active_at

        for verdict in ("discard", "nothing"):
            done = await http.post(
                f"/console/tasks/{scene.failure.id}/discard", data={"back": "/console/review"}
            )
            assert done.headers["location"] == f"/console/review?done={verdict}"
        for action, state in [("pause", "paused"), ("resume", "scheduled"), ("cancel", "cancelled")]:
            assert f"campaigns/{scene.later.id}/{action}" in (await http.get("/console/campaigns")).text
            await http.post(f"/console/campaigns/{scene.later.id}/{action}")
            await scene.fabric.settle()
            assert (await scene.fabric.campaigns.get(scene.later.id)).state == state


async def test_a_trimmed_task_is_shown_from_the_history_in_pages():
    app = make_app(retention=60)

    @app.agent
    async def fan(ctx: Context, n: int) -> None:
        await asyncio.gather(*(ctx.ask(fan, 0, idempotency_key=str(k)) for k in range(n)))

    async with running_gateway(app) as gate, gate.client() as http:
        task = await gate.fabric.submit(fan, 60)
        await task.result()
        await gate.fabric.record(task.id, "purchase", value=30)
        await gate.fabric.history.flush()
        await gate.fabric.advance(120)
        page = await http.get(f"/console/tasks/{task.id}")
        assert "Redis has trimmed it" in page.text and "recorded purchase worth 30" in page.text
        assert "subtasks 51 to 60 of 60" in words_in(await http.get(link_in(page, "Next")))


async def test_a_report_says_when_the_history_is_stalled(monkeypatch):
    async with running_gateway(make_app()) as gate, gate.client() as http:
        assert "stalled" not in words_in(await http.get("/console/reports"))
        stalled = ArchiveStatus(lag=90, stalled=True, error="disk full")
        monkeypatch.setattr(History, "status", AsyncMock(return_value=stalled))
        assert "the last 90.0 s are missing here. disk full" in words_in(await http.get("/console/reports"))


async def test_huge_trees_and_long_queues_fold_and_page_with_nothing_lost():
    app = make_app(channels={"chat": {"type": "console"}})

    @app.agent
    async def leaf(ctx: Context, n: int) -> int:
        if n < 0:
            raise Permanent("negative")
        return n

    @app.agent
    async def spread(ctx: Context, numbers: list[int]) -> str:
        for n in range(300):
            ctx.emit(n)
        ctx.progress("nearly there")
        await asyncio.gather(*(ctx.ask(leaf, n) for n in numbers), return_exceptions=True)
        return "é" * 5000

    @app.agent
    async def deep(ctx: Context, n: int) -> None:
        await asyncio.gather(*(ctx.ask(deep, n - 1, idempotency_key=str(k)) for k in range(3 if n else 0)))

    async def pages_from(path, label):
        while path:
            yield (page := await http.get(path))
            path = link_in(page, label)

    async def ids_on(path, label="Next"):
        return [
            id
            async for page in pages_from(path, label)
            for id in re.findall(r'data-key="(\w{32})"', page.text)
        ]

    async with running_gateway(app) as gate, gate.client() as http:
        fabric = gate.fabric
        wide = await fabric.submit(spread, [*range(2050), -1])
        await wide.result()
        first, second = [words_in(page) async for page in pages_from(f"/console/tasks/{wide.id}", "Next")]
        assert "1,997 more at leaf done" in first and "nearly there" in first and "6,002 more bytes" in first
        assert "subtasks 2,001 to 2,051 of 2,051" in second and "error: negative" in second
        assert len(set(await ids_on(f"/console/tasks/{wide.id}?all=1&skip=1900")) - {wide.id}) == 151

        tall = await fabric.submit(deep, 5)
        await tall.result()
        page = await http.get(f"/console/tasks/{tall.id}")
        assert (
            MOST_ROWS <= page.text.count('class="lane"') <= MOST_ROWS + 3
            and "Show its subtasks (3)" in page.text
        )

        failed = [await fabric.submit(leaf, -1) for _ in range(30)]
        asked = [await fabric.submit("channel:chat", Question(f"{n}?")) for n in range(30)]
        await until_state(failed[-1], "failed")
        await fabric.settle()
        assert sorted(await ids_on("/console/review")) == sorted(task.id for task in failed)
        assert sorted(await ids_on("/console/questions")) == sorted(task.id for task in asked)
        assert await ids_on("/console/tasks?address=channel:chat", "Older") == [
            task.id for task in asked[::-1]
        ]


def test_the_map_has_room_for_every_box_whatever_calls_whom():
    names = [f"a{n}" for n in range(9)] + ["system:router", "channel:x"]
    queues = [QueueOverview(name, True, False, 0, 0, 0, [], 0) for name in names]
    calls = {(a, b) for a in names[:5] for b in names[:5]} | {("a0", "gone")}
    drawn = map_of(queues, {("a5", "a6"), ("a6", "a5"), ("a0", "a8")}, calls)
    assert len({(box.x, box.y) for box in drawn.boxes}) == len(names) and len(drawn.lines) == 24
    assert all(box.x + WIDTH <= drawn.width and box.y + HEIGHT <= drawn.height for box in drawn.boxes)


@pytest.mark.parametrize(
    ("kind", "values", "places", "top"),
    [
        ("count", [30, 15], [100, 50], 30),
        ("count", [1, 0], [100, 0], 1),
        ("rate", [0.35, None], [87.5, 0], 0.4),
    ],
)
def test_a_chart_is_drawn_to_scale(kind, values, places, top):
    now, columns = (
        datetime.now(UTC),
        (Column(name="x", title="x", kind="text"), Column(name="y", title="y", kind=kind)),
    )
    rows, chart = [{"x": "a", "y": value} for value in values], Chart(kind="bars", x=("x",), y=("y",))
    drawing = drawing_of(
        Report(name="r", title="r", since=now, until=now, columns=columns, rows=rows, chart=chart)
    )
    assert [group.marks[0].at for group in drawing.groups] == places
    assert drawing.ticks[-1] == (100, pytest.approx(top)) and type(drawing.ticks[-1][1]) is type(top)
