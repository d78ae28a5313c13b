"""What a token that is not an operator's can do."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager

import httpx
import pytest

from reach_fabric.adapters.gateway import callers, login
from reach_fabric.fabric.client.owned import OwnedTask
from reach_fabric.fabric.client.task import Task
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.gateway import SCOPES
from tests.gateway.support import lines_of, refusal, send, submitted
from tests.support import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

_numbers = itertools.count()


@asynccontextmanager
async def holder(gate, scopes=("agents",), name=None, **options):
    async with gate.client(await gate.token(name or f"t{next(_numbers)}", scopes, **options)) as http:
        yield http


async def test_a_token_sees_only_its_own_tasks(gate, http):
    async with holder(gate, ["agents", "notify"]) as one, holder(gate) as other:
        task = await submitted(one, "count", 1, wait=10, idempotency_key="same")
        child = "/v1/tasks/" + (await one.get(f"{task}/tree")).json()["children"][0]["status"]["id"]
        message = await submitted(one, "person:editor", "Hi")
        for path in (task, child, f"{task}/result", f"{task}/events", f"{task}/tree", f"{message}/delivery"):
            assert refusal(await other.get(path)) == (404, "gone")
            assert (await one.get(path)).status_code == (await http.get(path)).status_code == 200
        assert refusal(await other.post(f"{task}/cancel")) == (404, "gone")
        assert refusal(await other.post(f"{task}/record", json={"event": "sale"})) == (404, "gone")
        own = await submitted(other, "count", 1, idempotency_key="same")
        assert [f"/v1/tasks/{found['id']}" for found in (await other.get("/v1/tasks")).json()["tasks"]] == [
            own
        ]
        assert own != task


async def test_no_method_of_a_task_skips_the_check_of_its_owner():
    public = {name for name in vars(Task) if not name.startswith("_")}
    # `result` goes through `_outcome`.
    assert public - set(vars(OwnedTask)) == {"result"} and "_outcome" in vars(OwnedTask)


async def test_a_key_or_a_conversation_is_the_tokens_own_unless_it_is_shared(gate, http):
    await send(http, "tally", 1, key="alice", wait=10)
    async with holder(gate, name="shop") as apart, holder(gate, ["agents", "shared"]) as trusted:
        task = await submitted(apart, "tally", 2, key="alice", conversation="c", wait=10)
        assert (await apart.get(f"{task}/result")).json()["result"] == [2]
        (status,) = (await apart.get("/v1/tasks", params={"key": "alice", "conversation": "c"})).json()[
            "tasks"
        ]
        assert (status["key"], status["conversation"]) == ("token:shop/alice", "token:shop/c")
        assert (await send(apart, "tally", 3, key=status["key"], wait=10)).json()["result"] == [2, 3]
        assert (await send(trusted, "tally", 4, key="alice", wait=10)).json()["result"] == [1, 4]
    async with holder(gate) as third:
        assert (await send(third, "tally", 5, key="token:shop/alice", wait=10)).json()["result"] == [5]


@pytest.mark.parametrize(
    ("scope", "method", "path", "body"),
    [
        ("agents", "POST", "/v1/tasks", {"to": "echo"}),
        ("notify", "POST", "/v1/tasks", {"to": "person:editor/mail", "payload": "Hi"}),
        ("notify", "POST", "/v1/tasks", {"to": "channel:mail", "payload": "Hi"}),
        ("notify", "POST", "/v1/tasks", {"to": "echo", "progress_to": "person:editor"}),
        ("topics", "POST", "/v1/tasks", {"to": "topic:news"}),
        ("tools", "POST", "/v1/tasks", {"to": "mcp:files"}),
        ("campaigns", "POST", "/v1/tasks", {"to": "audience:nobody", "payload": "Hi"}),
        ("critical", "POST", "/v1/tasks", {"to": "echo", "priority": "critical"}),
        ("people", "POST", "/v1/dry-run", {"to": "person:editor", "payload": "Hi"}),
        ("notify", "POST", "/v1/dry-run", {"to": "person:editor", "payload": "Hi"}),
        ("people", "GET", "/v1/people", None),
        ("people", "PUT", "/v1/people/new", {}),
        ("inbox", "GET", "/v1/people/editor/inbox", None),
        ("inbox", "POST", "/v1/people/editor/inbox/read", {}),
        ("replies", "GET", "/v1/people/editor/questions", None),
        ("replies", "POST", "/v1/people/editor/questions/ABC", {"answer": "yes"}),
        ("replies", "POST", "/v1/people/editor/messages", {"text": "Hi"}),
        *(
            ("operator", "GET", f"/v1/{path}", None)
            for path in ("review", "questions", "overview", "channels")
        ),
        *(("operator", "GET", f"/v1/people/editor/{path}", None) for path in ("export", "deliveries")),
        *(
            ("operator", "POST", f"/v1/review/x/{path}", {"answer": 1})
            for path in ("replay", "discard", "answer")
        ),
        ("operator", "POST", "/v1/channels/mail/check", {}),
        ("operator", "POST", "/v1/people", {}),
    ],
)
async def test_no_other_scope_stands_in_for_the_one_that_is_needed(gate, scope, method, path, body):
    others = set(SCOPES) - {scope, "operator"}
    async with holder(gate, others) as lacking, holder(gate, {scope, *others}) as having:
        answer = await lacking.request(method, path, json=body)
        assert refusal(answer) == (403, "forbidden") and scope in answer.text
        assert (await having.request(method, path, json=body)).status_code in (200, 202, 400, 404)


@pytest.mark.parametrize("address", ["system:router", "topic:channel:mail"])
async def test_not_even_an_operator_poses_as_the_fabric(http, address):
    assert refusal(await send(http, address, "Hi")) == (403, "forbidden")


async def test_a_token_is_held_to_its_addresses_everywhere(gate):
    patterns = ["order", "person:ed*", "audience:vip*"]
    async with holder(gate, ["agents", "notify", "campaigns"], to=patterns) as http:
        assert (await send(http, "person:editor/mail", "Hi")).status_code == 202
        for address in ("echo", "person:reader", "audience:vip or staff"):
            assert refusal(await send(http, address, "Hi")) == (403, "forbidden")
        assert (await send(http, "order", {"item": "tea"}, progress_to="person:reader")).status_code == 403
        assert [tool["name"] for tool in (await http.get("/v1/tools")).json()["tools"]] == ["order"]
        assert (await http.post("/v1/tools/echo", json={"payload": 1})).status_code == 404
        (line,) = lines_of(await http.post("/v1/tasks/batch", json={"to": "echo"}))
        assert line["error"]["code"] == "forbidden"


async def test_a_near_miss_names_nobody(gate, http):
    assert "editor" in (await send(http, "person:edito", "Hi")).text
    async with holder(gate, ["agents", "notify"]) as other:
        for answer in (
            await send(other, "person:edito", "Hi"),
            await send(other, "person:edito", "Hi", wait=1),
            await send(other, "echo", progress_to="person:edito"),
            await other.post("/v1/dry-run", json={"to": "echo", "progress_to": "person:edito"}),
        ):
            assert refusal(answer) == (404, "unknown") and "editor" not in answer.text


async def test_a_rate_counts_requests_and_lines_and_spares_the_operator(gate, http):
    def lines(count):
        return (json.dumps({"to": "echo", "delay": 3600}) + "\n") * count

    async with holder(gate, rate=6) as slow:
        assert refusal(await slow.post("/v1/tasks/batch", content=lines(7))) == (413, "too_large")
        assert (await slow.post("/v1/tasks/batch", content=lines(6))).status_code == 429
        assert len(lines_of(await slow.post("/v1/tasks/batch", content=lines(4)))) == 4
        answer = await slow.get("/v1/session")
        assert answer.status_code == 429 and 1 <= int(answer.headers["retry-after"]) <= 10
    answers = lines_of(await http.post("/v1/tasks/batch", content=lines(6100)))
    assert len({answer["id"] for answer in answers}) == 6100


async def test_one_token_cannot_hold_every_connection(gate, http, monkeypatch):
    monkeypatch.setattr(login, "MOST_OPEN", 1)
    async with holder(gate) as greedy, greedy.stream("GET", f"{await submitted(greedy, 'hang')}/events"):
        assert (await greedy.get("/v1/session")).status_code == 429
        assert (await http.get("/v1/session")).status_code == 200


async def test_revoking_a_token_ends_its_requests_and_its_name_can_be_given_again(gate, monkeypatch, caplog):
    monkeypatch.setattr(callers, "TRUSTED_FOR", 0.02)
    async with holder(gate, name="leaked") as http:
        task = await submitted(http, "hang")
        waiting = asyncio.create_task(http.get(f"{task}/result?wait=60"))
        await until(lambda: task.rpartition("/")[2] in gate.fabric._session.outcomes)
        with pytest.raises(httpx.TransportError):
            async with http.stream("GET", f"{task}/events") as stream:
                await gate.tokens.revoke("leaked")
                await stream.aread()
        with pytest.raises(httpx.TransportError):
            await waiting
        assert refusal(await http.get(task)) == (401, "unauthorized")
    async with holder(gate, name="leaked") as renewed:
        assert (await renewed.get(task)).json()["state"] == "running"
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a b", {}, "cannot name"),
        ("operator", {}, "already"),
        ("x", {"scopes": ["notfy"]}, "notify"),
        ("x", {"scopes": ["operator"], "to": ["echo"]}, "anything"),
        ("x", {"rate": -1}, "rate"),
        ("x", {"expires": -5}, "expired"),
    ],
)
async def test_a_token_that_makes_no_sense_is_not_made(gate, name, options, words):
    with pytest.raises(Rejected, match=words):
        await gate.token(name, **options)
