"""People, inboxes, questions, review, tools, channels and dry runs."""

import pytest

from tests.gateway.support import lines_of, refusal, send, submitted
from tests.support import until

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_person_is_added_found_changed_and_erased(http):
    fields = {"name": "Ann", "addresses": {"mail": "ann@example.com"}}
    assert (await http.put("/v1/people/ann", json=fields, params={"reason": "signed up"})).json()[
        "id"
    ] == "ann"
    changed = (await http.patch("/v1/people/ann", json={"name": None, "tags": ["vip"]})).json()
    assert (changed["name"], changed["tags"], changed["addresses"]["mail"]) == (
        None,
        ["vip"],
        "ann@example.com",
    )
    assert lines_of(await http.get("/v1/people", params={"alias": "ANN@example.com"})) == [changed]
    assert {person["id"] for person in lines_of(await http.get("/v1/people"))} >= {"ann", "editor"}
    for action, unsubscribed in (("unsubscribe", 1), ("resubscribe", 0)):
        assert (await http.post(f"/v1/people/ann/{action}", json={"channel": "mail"})).json()["changed"]
        assert len((await http.get("/v1/people/ann")).json()["unsubscribed"]) == unsubscribed
    assert (await http.get("/v1/people/ann/history")).json()["changes"][0]["reason"] == "signed up"
    assert "ann@example.com" in (await http.get("/v1/people/ann/export")).text
    assert (await http.delete("/v1/people/ann")).status_code == 200
    assert refusal(await http.get("/v1/people/ann")) == (404, "unknown")
    assert refusal(await http.patch("/v1/people/ann", json={})) == (404, "unknown")


async def test_bad_fields_are_named(http):
    assert (
        "timezone" in (await http.put("/v1/people/bo", json={"timezone": "Mars"})).json()["error"]["message"]
    )
    assert refusal(await http.put("/v1/people/bo", json={"reason": 1})) == (400, "rejected")
    assert refusal(await http.put("/v1/people/bo", data={"name": "Bo"})) == (415, "not_json")


async def test_a_file_of_people_is_imported_whole_or_not_at_all(http):
    rows = "id;mail\ncy;cy@example.com\ndi;not an address\n"
    message = (await http.post("/v1/people", content=rows)).json()["error"]["message"]
    assert message.startswith("the body: nobody was imported") and "line 3" in message
    assert (await http.get("/v1/people/cy")).status_code == 404
    assert (await http.post("/v1/people?skip_bad=true", content=rows)).json()["added"] == 1
    assert refusal(await http.post("/v1/people?encoding=zip", content=rows)) == (400, "rejected")


async def test_an_inbox_is_read_and_marked(http):
    task = await submitted(http, "person:reader", {"text": "Hello", "channels": ["inbox"]}, wait=10)
    page = (await http.get("/v1/people/reader/inbox")).json()
    assert (page["unread"], page["messages"][0]["message"]["text"]) == (1, "Hello")
    assert (await http.post("/v1/people/reader/inbox/read", json={"ids": []})).json() == {"marked": 0}
    assert (await http.post("/v1/people/reader/inbox/read", json={})).json() == {"marked": 1}
    assert (await http.get(f"{task}/delivery")).json()["status"] == "read"
    assert (await http.get("/v1/people/reader/deliveries")).json()["deliveries"][0]["status"] == "read"


async def open_question(http, path):
    async def look():
        return (await http.get(path)).json()["questions"]

    return (await until(look))[0]


async def test_a_question_is_answered_by_its_code_or_by_writing(gate, http):
    for how in ("code", "writing"):
        task = await submitted(http, "approve", "editor")
        question = await open_question(http, "/v1/people/editor/questions")
        assert question == await open_question(http, "/v1/questions")
        path = f"/v1/people/editor/questions/{question['code']}"
        assert refusal(await http.post(path, json={"answer": "maybe"})) == (400, "rejected")
        if how == "code":
            await http.post(path, json={"answer": "drop"})
        else:
            written = await http.post(
                "/v1/people/editor/messages", json={"text": f"#{question['code']} drop"}
            )
            assert written.json() == {"taken": "answered"}
        assert (await http.get(f"{task}/result?wait=10")).json()["result"] == "drop"


async def test_a_failure_is_replayed_and_discarded(http):
    task_id = (await send(http, "fail", "no", wait=10)).json()["id"]
    for action in ("replay", "discard"):
        await http.get(f"/v1/tasks/{task_id}/result?wait=10")
        assert [task["id"] for task in (await http.get("/v1/review")).json()["tasks"]] == [task_id]
        assert (await http.post(f"/v1/review/{task_id}/{action}")).json() == {"changed": True}
    assert (await http.get("/v1/review")).json()["tasks"] == []


async def test_a_task_that_was_handed_to_a_person_is_answered_from_the_review_queue(http):
    task = await submitted(http, "stuck")
    question = await open_question(http, "/v1/review")
    assert (await http.post(f"/v1/review/{question['task_id']}/answer", json={"answer": "7"})).json()[
        "changed"
    ]
    assert (await http.get(f"{task}/result?wait=10")).json()["result"] == 7


async def test_tools_are_listed_and_called(http):
    tools = {tool["name"]: tool for tool in (await http.get("/v1/tools")).json()["tools"]}
    assert (tools["order"]["description"], tools["order"]["parameters"]["required"]) == (
        "Order an item.",
        ["item"],
    )
    assert (await http.post("/v1/tools/order", json={"item": "tea"})).json()["result"] == "1 tea"
    assert (await http.post("/v1/tools/tally?key=tool", json={"number": 3})).json()["result"] == [3]
    assert refusal(await http.post("/v1/tools/order", json={})) == (400, "rejected")
    assert refusal(await http.post("/v1/tools/ordre", json={})) == (404, "unknown")


async def test_a_channel_is_listed_and_checked(gate, http):
    assert [channel["name"] for channel in (await http.get("/v1/channels")).json()["channels"]] == [
        "inbox",
        "mail",
    ]
    check = {"text": "Test", "to": "ed@example.com"}
    assert (await http.post("/v1/channels/mail/check", json=check)).json()["ok"]
    assert gate.fabric.sent[-1].delivery.address == "ed@example.com"
    gate.fabric.break_channel("mail")
    trial = (await http.post("/v1/channels/mail/check", json=check)).json()
    gate.fabric.break_channel("mail", None)
    assert (trial["ok"], trial["kind"]) == (False, "transient")
    assert refusal(await http.post("/v1/channels/fax/check")) == (404, "unknown")


async def test_a_dry_run_says_who_would_get_what_and_sends_nothing(gate, http):
    async def dry_run(to, payload):
        return await http.post("/v1/dry-run", json={"to": to, "payload": payload})

    await gate.fabric.settle()
    before, welcome = (
        (await gate.fabric.tasks(limit=500)).tasks,
        {"template": "welcome", "params": {"name": "Ed"}},
    )
    (to_person,) = (await dry_run("person:editor", welcome)).json()["recipients"]
    assert (to_person["route"]["channel"], to_person["payload"]["text"]) == ("mail", "Hello Ed")
    assert (await dry_run("topic:news", 5)).json() == {
        "count": 1,
        "recipients": [{"to": "echo", "payload": 5, "route": None}],
    }
    audience = (await dry_run("audience:staff", welcome)).json()
    assert (audience["count"], audience["recipients"][0]["payload"]) == (1, to_person["payload"])
    assert (await dry_run("channel:mail", "Hi")).json()["recipients"][0]["payload"]["text"] == "Hi"
    assert refusal(await dry_run("person:nobody", "Hi")) == (404, "unknown")
    assert refusal(await dry_run("tally", 1))[0] == refusal(await dry_run("order", {}))[0] == 400
    assert (await gate.fabric.tasks(limit=500)).tasks == before
