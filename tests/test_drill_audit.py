"""The drill's books, its plans and its payloads, with no fabric."""

import datetime
import enum
import time
import uuid
from itertools import islice
from pathlib import Path
from random import Random
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, HttpUrl

from reach_fabric import ConfigError
from reach_fabric.drill import workload
from reach_fabric.drill.audit import Audit
from reach_fabric.drill.evidence import Accepted, Began, Evidence, Receipt, Sent
from reach_fabric.drill.evidence import testify as append
from reach_fabric.drill.faults import KINDS, own_process, plan_faults
from reach_fabric.drill.load import load_for, read_samples
from reach_fabric.drill.memory import Sample, redis_levels_off
from tests.support import make_app


def accepted(task, lane="a/k"):
    return Accepted(task, "a", lane)


def receipt(task, run="1", lane="a/k", **more):
    return Receipt(task, "a", run, lane, **more)


def findings(*records):
    audit = Audit(":memory:")
    audit.take(records)
    return audit.findings()


def wrongs(*records):
    found = findings(*records)
    kinds = {name: getattr(found, name) for name in ("lost", "repeated", "out_of_order")}
    return {name: [example.task for example in kind.examples] for name, kind in kinds.items() if kind.count}


def test_a_rerun_a_resend_and_a_receipt_that_comes_twice_are_no_faults():
    first, second = receipt("x", read=0, wrote=5), receipt("y", read=5, wrote=6)
    records = accepted("x"), Began("x", "a"), Began("x", "a"), first, second, first, accepted("y")
    assert wrongs(*records) == {}
    found = findings(*records, Sent("m"), Sent("m"))
    assert (found.tasks, found.reruns, found.sends, found.resends) == (2, 1, 1, 1)


def test_a_task_a_subtask_a_tell_and_a_message_can_be_lost():
    parent, message = (
        receipt("parent", tells=[accepted("tell")]),
        Receipt("message", "person:ed", "1", is_sent=True),
    )
    lost = wrongs(accepted("task"), Began("subtask", "a"), parent, message)["lost"]
    assert sorted(lost) == ["message", "subtask", "task", "tell"]


def test_a_failed_task_is_not_lost():
    audit = Audit(":memory:")
    audit.take([accepted("x")])
    audit.end("x", "failed", "it raised")
    assert audit.open_tasks(time.monotonic()) == []
    found = audit.findings()
    assert (found.failed.count, found.lost.count) == (1, 0)


def test_a_second_commit_is_found_however_late_it_comes():
    between = [receipt(str(number)) for number in range(5000)]
    assert wrongs(receipt("x"), *between, receipt("x", run="2")) == {"repeated": ["x"]}


def test_a_task_that_was_overtaken_is_out_of_order():
    assert wrongs(accepted("x"), accepted("y"), receipt("y"), receipt("x")) == {"out_of_order": ["x"]}


def test_the_tells_of_one_key_must_keep_their_order():
    parents = [receipt(f"p{tell}", lane="p/k", tells=[accepted(tell)]) for tell in "xy"]
    assert wrongs(receipt("y"), *parents, receipt("x")) == {"out_of_order": ["x"]}


def test_a_commit_over_stale_state_is_out_of_order():
    assert wrongs(receipt("x", read=0, wrote=5), receipt("y", read=0, wrote=6)) == {"out_of_order": ["y"]}


def test_no_order_is_owed_without_a_key_between_senders_or_after_a_handoff():
    unkeyed = accepted("x", None), accepted("y", None), receipt("y", lane=None), receipt("x", lane=None)
    two_senders = [receipt(f"p{tell}", lane=None, tells=[accepted(tell)]) for tell in "xy"]
    assert wrongs(*unkeyed) == {}
    assert wrongs(*two_senders, receipt("y"), receipt("x")) == {}
    assert wrongs(accepted("x"), accepted("y"), receipt("y"), receipt("x", lane="backup/k")) == {}


def test_a_record_cut_short_by_a_kill_spoils_no_other(tmp_path):
    evidence = Evidence(tmp_path / "evidence")
    evidence.path.write_bytes(b'\n["Began","x')
    assert list(evidence.news()) == []
    append(str(evidence.path), Sent("m"))
    assert (list(evidence.news()), list(evidence.news())) == ([Sent("m")], [])


def test_a_seed_fixes_the_load_and_the_faults():
    def planned(seed):
        faults = plan_faults(4, 1000, {"one": 1, "three": 3}, Random(seed))
        return faults, list(islice(workload.load(Random(seed)), 100))

    assert planned(1) == planned(1)
    assert all(ours != theirs for ours, theirs in zip(planned(1), planned(2), strict=True))
    assert {fault.kind for fault in planned(1)[0]} == set(KINDS)


def test_a_process_that_the_drill_did_not_start_is_no_victim():
    assert own_process(1) is None


def test_memory_that_keeps_growing_is_told_from_memory_that_levels_off():
    def verdict(sent, leak=0, seconds=400):
        sizes = [sent(at) - sent(max(at - 60, 0)) + leak * sent(at) for at in range(seconds)]
        return redis_levels_off([Sample(at, sent(at), size, 0) for at, size in enumerate(sizes)])

    def steady(second):
        return 100 * second

    def twice_as_fast_later(second):
        return steady(second + max(second - 250, 0))

    assert (verdict(steady), verdict(twice_as_fast_later)) == (True, True)
    assert (verdict(steady, leak=0.2), verdict(steady, seconds=100)) == (False, None)


class Colour(enum.Enum):
    RED = "red"


class Node(BaseModel):
    kind: Literal["leaf", "branch"]
    colour: Colour
    id: uuid.UUID
    at: datetime.datetime
    link: HttpUrl
    share: float = Field(gt=0, lt=1)
    size: int = Field(ge=100, multiple_of=25)
    code: str = Field(min_length=20, max_length=22)
    pair: tuple[int, str]
    scores: dict[str, int]
    children: list["Node"]
    parent: "Node | None" = None


def app_taking(annotation):
    app = make_app()

    @app.agent
    async def take(ctx, payload: annotation) -> None: ...

    return app


def test_payloads_come_from_the_schema_and_the_seed():
    load = load_for(app_taking(Node).agents, [])
    jobs = list(islice(load(Random(1)), 20))
    assert jobs == list(islice(load(Random(1)), 20))
    assert len({job.payload.id for job in jobs}) == 20


def test_a_payload_that_cannot_be_generated_asks_for_a_sample():
    agents = app_taking(Annotated[str, Field(pattern=r"^INV-\d+$")]).agents
    with pytest.raises(ConfigError, match="--sample take=JSON"):
        load_for(agents, [])
    assert next(load_for(agents, read_samples(agents, ['take="INV-1"'], None))(Random(1))).payload == "INV-1"


@pytest.mark.parametrize(
    ("given", "lines", "complaint"),
    [
        (["take"], None, "takes AGENT=JSON"),
        (["tak=1"], None, "Did you mean 'take'"),
        (['take="x"'], None, "does not fit its type"),
        ([], "\n", "holds no samples"),
        ([], '{"agent": "take", "payload": 1}\n\n{"payload": 1}', "line 3: .* `agent`"),
        ([], '{"agent": "take", "payload": 1, "key": ""}', "line 1: key must be"),
    ],
)
def test_a_bad_sample_is_named(tmp_path, given, lines, complaint):
    file = lines and Path(tmp_path / "samples.jsonl")
    if file:
        file.write_text(lines)
    with pytest.raises(ConfigError, match=complaint):
        read_samples(app_taking(int).agents, given, file)
