"""Every report against a count in plain Python, over a seeded history."""

import math
import random
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import pytest

from reach_fabric.fabric.history.archive import Archive
from reach_fabric.fabric.history.files import Files
from reach_fabric.fabric.history.rows import DAY, Row
from reach_fabric.fabric.reports.client import answer
from reach_fabric.fabric.reports.request import request_for
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.reports import LABELS, REPORTS

NOW = datetime(2030, 3, 1, 12, tzinfo=UTC)
END = round(NOW.timestamp() * 1000)
CHOICES = {
    "channel": ["mail", "sms", "o'chat"],
    "template": ["offer", "news", None],
    "variant": ["a", "b", None],
    "campaign": ["c1", "c2", None],
    "agent": ["sales", "help", None],
    "action": ["buy", None],
    "intent": ["promo", None],
    "arm": ["thrift/usual", "thrift/cheap", None],
    "person": [*(f"p{n}" for n in range(60)), None],
}
STEPS = ("sent", "delivered", "opened", "clicked", "replied", "converted")


@dataclass
class Story:
    """A message, or with `took` an agent's task."""

    at: int
    labels: dict
    waits: dict = field(default_factory=dict)
    is_reply: bool = False
    turns: int = 0
    values: tuple = ()
    cost: float = 0
    failure: str | None = None
    took: int | None = None


def invent(dice):
    at = END - dice.choice([2, 3, 4, 8]) * DAY - dice.randrange(DAY)
    failure = dice.choice(["refused", "error"]) if dice.random() < 0.1 else None
    if dice.random() < 0.2:
        labels = {"agent": dice.choice(["sales", "help"])}
        return Story(at, labels, cost=dice.randrange(4) / 4, failure=failure, took=dice.randrange(9000))
    story = Story(at, {name: dice.choice(values) for name, values in CHOICES.items()}, failure=failure)
    story.labels["variant"] = story.labels["template"] and story.labels["variant"]
    if not failure:
        events = [
            *STEPS[: dice.randint(1, 6)],
            *(e for e in ("unsubscribed", "resolved") if dice.random() < 0.2),
        ]
        story.waits = {event: dice.randrange(2 * DAY) for event in events}
        story.is_reply, story.cost = dice.random() < 0.2, dice.randrange(3) / 8
        story.turns = dice.randint(1, 3) if "replied" in events and not story.is_reply else 0
        story.values = (dice.randint(1, 50), dice.choice([None, -5])) if "converted" in events else ()
    return story


def rows_of(number, story):
    common = {"task_id": f"t{number}", **story.labels}
    end = {"event": "failed" if story.failure else "done", "failure": story.failure, **common}
    end["status"] = end["event"]
    if story.took is not None:
        yield Row(story.at, "task", address=common["agent"], latency_ms=story.took, cost=story.cost, **end)
        return
    yield Row(story.at, "task", address="person:", latency_ms=1, **end)
    yield Row(story.at, "task", address=f"channel:{common['channel']}", latency_ms=1, **end)
    if story.failure:
        yield Row(story.at, "delivery", latency_ms=1, **end)
    common |= {"sent_at": story.at, "is_reply": story.is_reply}
    for event, wait in story.waits.items():
        at, cost = (story.at, story.cost) if event == "sent" else (story.at + wait, None)
        yield Row(at, "delivery", event, latency_ms=wait, cost=cost, **common)
    yield from (Row(story.at + DAY + n, "delivery", "turn", **common) for n in range(story.turns))
    # A user may name their own event after one of ours.
    yield from (Row(story.at + DAY, "record", "sent", value=value, **common) for value in story.values)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    dice, archive = random.Random(7), Archive(Files(str(tmp_path_factory.mktemp("history"))))
    stories = [invent(dice) for _ in range(1500)]
    archive.add(row for number, story in enumerate(stories) for row in rows_of(number, story))
    with archive.connect() as db:
        yield stories, lambda name, **query: answer(request_for(name, query, NOW, Limits()), Settings(), db)


def having(stories, event):
    return [story for story in stories if event in story.waits]


def percentile(waits, percent):
    return sorted(waits)[math.ceil(len(waits) * percent / 100) - 1] / 1000 if waits else None


def share(part, whole):
    return part / whole if whole else None


def counted(name, stories):
    tasks, sent = [s for s in stories if s.took is not None], having(stories, "sent")
    failed = sum(bool(s.failure) and s.took is None for s in stories)
    if name == "funnel":
        counts = {event: len(having(sent, event)) for event in (*STEPS, "unsubscribed")}
        return {**counts, "failed": failed, "click_rate": share(counts["clicked"], len(sent))}
    if name == "failures":
        return {"messages": failed, "given_up": failed, "tasks": sum(bool(s.failure) for s in tasks)}
    if name == "latency":
        waits = {e: [s.waits[e] for s in having(sent, e)] for e in ("sent", "delivered")}
        return {
            **{f"send_p{p}": percentile(waits["sent"], p) for p in (50, 90, 99)},
            "delivery_p90": percentile(waits["delivered"], 90),
        }
    if name == "tasks":
        took = [s.took for s in tasks if not s.failure]
        return {
            "tasks": len(tasks),
            "done": len(took),
            "p90": percentile(took, 90),
            "spent": sum(s.cost for s in tasks),
        }
    if name == "conversations":
        sends = [s for s in sent if not s.is_reply]
        return {
            "sends": len(sends),
            "turns_per_send": share(sum(s.turns for s in sent), len(sends)),
            "first_response_p50": percentile([s.waits["replied"] for s in having(sends, "replied")], 50),
            "resolution_rate": share(len(having(sent, "resolved")), len(sends)),
        }
    cost, value = sum(s.cost for s in stories), sum(value or 0 for s in sent for value in s.values)
    return {
        "sent": len(sent),
        "cost": cost,
        "value": value,
        "net": value - cost,
        "value_per_cost": share(value, cost),
    }


def group_of(story, name):
    moment = datetime.fromtimestamp(story.at // 1000, UTC).replace(minute=0, second=0)
    return {**story.labels, "cause": story.failure, "hour": moment, "day": moment.replace(hour=0)}.get(name)


@pytest.mark.parametrize("name", [name for name, offer in REPORTS.items() if offer.by])
def test_each_group_and_the_total_equal_a_plain_count(history, name):
    stories, report = history
    offer, dice = REPORTS[name], random.Random(name)
    for by in (*offer.by, "agent,day"):
        since, until = dice.choice([(30, 0), (4.5, 2.75)])
        label = dice.choice(offer.filters)
        filters = dice.choice([{}, {label: CHOICES[label][-2]}])
        found = report(name, by=by, since=f"{since}d", until=timedelta(days=until), **filters)
        within = [
            s
            for s in stories
            if END - since * DAY <= s.at < END - until * DAY and filters.items() <= s.labels.items()
        ]
        expected = counted(name, within)
        assert {column: found.total[column] for column in expected} == pytest.approx(expected)
        groups, rows = defaultdict(list), {tuple(row[x] for x in found.chart.x): row for row in found.rows}
        for story in within:
            groups[tuple(group_of(story, x) for x in found.chart.x)].append(story)
        for key in groups.keys() | rows.keys():
            expected = {column: value or 0 for column, value in counted(name, groups[key]).items()}
            assert {column: rows.get(key, {}).get(column) or 0 for column in expected} == pytest.approx(
                expected
            )


def test_a_limit_keeps_the_largest_groups_and_the_whole_total(history):
    _, report = history
    whole, cut = (report("funnel", by=LABELS[:2], limit=limit) for limit in (100, 2))
    assert (cut.rows, cut.more, cut.total) == (whole.rows[:2], 7, whole.total)
    assert cut.rows[1]["sent"] >= max(row["sent"] for row in whole.rows[2:])


def test_a_day_with_nothing_is_a_row_of_zeros(history):
    rows = history[1]("funnel", by="day").rows
    assert [(row["day"].day, row["sent"] > 0) for row in rows[:5]] == [
        (20, True),
        (21, True),
        (22, False),
        (23, False),
        (24, True),
    ]


def test_experiments_count_each_variants_people_sends_and_hits(history):
    stories, report = history
    groups = defaultdict(list)
    for story in having(stories, "sent"):
        if story.labels["variant"]:
            groups["template", story.labels["template"], story.labels["variant"]].append(story)
        if story.labels["arm"]:
            groups["routing", *story.labels["arm"].split("/")].append(story)
    rows = report("experiments", metric="clicked").rows
    assert {
        (r["split"], r["experiment"], r["variant"]): (r["people"], r["sent"], r["hits"]) for r in rows
    } == {
        key: (len({s.labels["person"] or id(s) for s in sent}), len(sent), len(having(sent, "clicked")))
        for key, sent in groups.items()
    }


def test_a_persons_history_is_all_theirs_and_the_newest_first(history):
    stories, report = history
    theirs = [story for story in stories if story.labels.get("person") == "p3"]
    found = report("person", person="person:p3", limit=20)
    assert 20 + found.more == sum(len(s.waits) + s.turns + len(s.values) + bool(s.failure) for s in theirs)
    assert all(stories[int(row["task_id"][1:])] in theirs for row in found.rows)
    assert [row["time"] for row in found.rows] == sorted((row["time"] for row in found.rows), reverse=True)


@pytest.mark.parametrize("name", REPORTS)
def test_a_filter_is_only_ever_a_value(history, name):
    odd = dict.fromkeys(("agent", *REPORTS[name].needs), "x' OR ''='")
    assert history[1](name, **odd).rows == []
