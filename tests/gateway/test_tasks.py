import asyncio
import json

import pytest

from tests.gateway.support import lines_of, refusal, send, submitted
from tests.support import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

TRACE = "0af7651916cd43dd8448eb211c80319c"


def batch(*lines):
    return "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)


@pytest.mark.parametrize("wait", [10, 10.5], ids=["directly", "through FastAPI"])
@pytest.mark.parametrize("payload", [{"text": 'grüß \u2028 "', "big": 2**70, "half": 0.5}, None, [], 0])
async def test_one_request_submits_and_gets_the_result(http, wait, payload):
    answer = await send(http, "echo", payload, wait=wait)
    assert answer.status_code == 200
    assert answer.json() == {"id": answer.json()["id"], "state": "done", "result": payload}


async def test_a_task_outlives_its_wait_and_can_be_cancelled(gate, http):
    answer = await send(http, "hang", wait=0.01)
    assert (answer.status_code, answer.json()["state"]) == (202, "open")
    task = f"/v1/tasks/{answer.json()['id']}"
    assert (await http.get(f"{task}/result")).status_code == 202
    waiting = asyncio.create_task(http.get(f"{task}/result", params={"wait": 20}))
    await until(lambda: answer.json()["id"] in gate.fabric._session.outcomes)
    assert [(await http.post(f"{task}/cancel")).json()["changed"] for _ in range(2)] == [True, False]
    assert (await waiting).json()["state"] == "cancelled"
    assert answer.json()["id"] not in gate.fabric._session.outcomes


async def test_a_failure_is_an_outcome_with_its_causes(http):
    answer = await send(http, "fail", "out of stock", wait=10)
    error = answer.json()["error"]
    assert (answer.status_code, answer.json()["state"], error["code"]) == (200, "failed", "error")
    assert "out of stock" in error["message"] and error["causes"][0]["address"] == "fail"
    assert (await http.get(f"/v1/tasks/{answer.json()['id']}/result")).json() == answer.json()


async def test_options_reach_the_task_and_its_status_says_why_it_waits(http):
    headers = {"traceparent": f"00-{TRACE}-b7ad6b7169203331-01"}
    options = {"key": "k", "conversation": "c", "delay": 600, "deadline": "2099-01-01T02:00:00+02:00"}
    status = (await http.get(await submitted(http, "echo", headers=headers, **options))).json()
    shown = [status[name] for name in ("state", "key", "conversation", "deadline", "trace_id", "owner")]
    assert shown == ["scheduled", "k", "c", "2099-01-01T00:00:00Z", TRACE, "operator"]
    assert status["why"]
    found = (await http.get("/v1/tasks", params={"conversation": "c"})).json()
    assert [task["id"] for task in found["tasks"]] == [status["id"]]


@pytest.mark.parametrize("when", ["9999-12-31T23:59:59-23:59", "0001-01-01T00:00:00+23:59"])
async def test_a_time_at_the_end_of_the_calendar_breaks_no_page(http, when):
    task = await submitted(http, "echo", deadline=when, delay=when)
    assert [(await http.get(path)).status_code for path in (task, "/v1/tasks")] == [200, 200]
    await http.post(f"{task}/cancel")


async def test_what_came_of_a_task_is_recorded_once(gate, http):
    task = await submitted(http, "echo", wait=10)
    for _ in range(2):
        answer = await http.post(
            f"{task}/record", json={"event": "sale", "value": 30}, headers={"idempotency-key": "r"}
        )
        assert answer.status_code == 204
    assert await gate.fabric.history.query("SELECT value FROM history WHERE event = 'sale'") == [
        {"value": 30}
    ]


async def test_a_broken_traceparent_starts_a_new_trace(http):
    assert (await send(http, "echo", 1, wait=10, headers={"traceparent": "00-zz"})).json()["result"] == 1


async def test_an_idempotency_key_gives_the_first_task_and_refuses_another_payload(http):
    first, again, quoted = [
        await send(http, "tally", 1, key="once", wait=10, headers={"idempotency-key": key})
        for key in ("a", "a", '"a"')
    ]
    assert first.json() == again.json() == quoted.json() and first.json()["result"] == [1]
    assert refusal(await send(http, "tally", 2, key="once", idempotency_key="a")) == (409, "conflict")


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("", 422, "JSON"),
        ('{"to": "echo"', 422, "JSON"),
        (b'{"to": "\xff"}', 422, "JSON"),
        ('{"payload": 1}', 422, "to: Field required"),
        ('{"to": "echo", "dely": 1}', 422, "dely"),
        ('{"to": "echo", "delay": "2030-01-01T00:00:00"}', 422, "delay"),
        ('{"to": "echo", "delay": 1e300}', 400, "century"),
        ('{"to": "echo", "payload": NaN}', 400, "NaN"),
        ('{"to": "ehco"}', 404, "echo"),
        ('{"to": "order", "payload": {"count": 1}}', 400, "item"),
        ('{"to": "tally", "payload": 1}', 400, "key"),
        ('{"to": "echo", "payload": ' + "[" * 101 + "]" * 101 + "}", 400, "100 levels"),
    ],
)
async def test_a_bad_submission_is_told_why(http, body, status, words):
    answer = await http.post("/v1/tasks?wait=1", content=body)
    assert answer.status_code == status and words in answer.json()["error"]["message"]


async def test_an_unknown_task_is_gone_on_every_route(http):
    for path in ("", "/result", "/events", "/tree", "/delivery"):
        assert refusal(await http.get(f"/v1/tasks/none{path}")) == (404, "gone")
    assert refusal(await http.post("/v1/tasks/none/cancel")) == (404, "gone")


async def test_a_batch_keeps_its_order_and_answers_each_line(http):
    good = [{"to": "tally", "payload": number, "key": "batch"} for number in range(300)]
    body = "\ufeff" + batch(good[0], "", "{oops", {"to": "nobody"}, *good[1:]).replace("\n", "\r\n") + "\r\n"
    first, again = [
        lines_of(await http.post("/v1/tasks/batch", content=body, headers={"idempotency-key": "b"}))
        for _ in range(2)
    ]
    assert [(line["line"], line["error"]["code"]) for line in first if "error" in line] == [
        (3, "invalid"),
        (4, "unknown"),
    ]
    assert again == first and len({line.get("id") for line in first}) == 301
    assert (await send(http, "tally", 300, key="batch", wait=10)).json()["result"] == list(range(301))


async def test_an_array_is_not_taken_for_a_batch(http):
    assert refusal(await http.post("/v1/tasks/batch", json=[{"to": "echo"}])) == (400, "rejected")


async def test_one_line_cannot_hide_anothers_depth(http):
    answer = await http.post("/v1/tasks/batch", content=batch("{" + "]" * 500, "[" * 400))
    assert lines_of(answer)[1]["error"]["code"] == "too_deep"


async def test_events_resume_from_any_cursor_as_json_lines(http):
    task = await submitted(http, "count", 3)
    events = lines_of(await http.get(f"{task}/events"))
    assert [event["text"] for event in events[:-1]] == ["step\n0", "step\n1", "step\n2"]
    assert (events[-1]["kind"], events[-1]["data"]) == ("result", "end")
    for place, event in enumerate(events, 1):
        assert lines_of(await http.get(f"{task}/events", params={"after": event["cursor"]})) == events[place:]
    whole = lines_of(await http.get(f"{task}/events", params={"tree": True}))
    assert [event["agent"] for event in whole if event["kind"] == "result"] == ["echo", "count"]
    assert (await http.get(f"{task}/tree")).json()["children"][0]["status"]["address"] == "echo"


async def test_server_sent_events_resume_by_their_id_and_then_tell_the_browser_to_stop(http):
    task, sse = await submitted(http, "count", 2), {"accept": "text/event-stream"}
    answer = await http.get(f"{task}/events?after=0", headers={**sse, "last-event-id": "1"})
    events = [
        dict(line.split(": ", 1) for line in block.split("\n")) for block in answer.text.split("\n\n")[:-1]
    ]
    assert [(event["id"], event["event"]) for event in events] == [("2", "progress"), ("3", "result")]
    assert json.loads(events[0]["data"])["text"] == "step\n1"
    assert (await http.get(f"{task}/events", headers={**sse, "last-event-id": "3"})).status_code == 204


async def test_a_stream_is_live_and_leaves_nothing_when_its_reader_goes(gate, http):
    task, stirs = await submitted(http, "hang"), gate.fabric._session.stirs
    async with http.stream("GET", f"{task}/events") as answer:
        lines = answer.aiter_lines()
        assert json.loads(await anext(lines))["text"] == "begun"
        await until(lambda: stirs)
    await until(lambda: not stirs)
