"""The official A2A client against the gateway."""

import pytest
from a2a import types
from a2a.client import A2AClientError, ClientCallContext
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from reach_fabric import App, Context
from reach_fabric.fabric.store.server import ask_once
from tests.a2a.shop import AT_ONCE, BINDINGS, app, serving
from tests.a2a.support import State, client_of, gist, responses, saying, task_after
from tests.gateway.support import running_gateway


@BINDINGS
async def test_agents_take_text_values_and_files(binding):
    async with serving() as (_, http):
        clients = {name: await client_of(http, name, binding, streaming=False) for name in app.agents}
        task = await task_after(clients["writer"], "rain")
        assert (task.status.state, task.artifacts[0].parts[0].text) == (
            State.TASK_STATE_COMPLETED,
            "About rain",
        )
        assert await clients["writer"].get_task(types.GetTaskRequest(id=task.id)) == task
        assert [message.parts[0].text for message in task.history] == ["rain"]
        assert gist((await responses(clients["writer"], "nothing"))[0]) == (
            "failed",
            "there is nothing to say",
        )

        for said in ({"item": "tea", "count": 2}, '{"item": "tea", "count": 2}', "item: tea\ncount: 2"):
            part = (await task_after(clients["double"], said)).artifacts[0].parts[0]
            assert MessageToDict(part.data) == {"item": "tea", "count": 4}
        exact = types.Part(text=f'{{"item": "id", "count": {2**60 + 1}}}', media_type="application/json")
        assert str(2**61 + 2) in (await task_after(clients["double"], exact)).artifacts[0].parts[0].text

        scan = types.Part(raw=b"\x00\xfb\xff\xfe", filename="a.bin")
        (artifact,) = (await task_after(clients["files"], scan)).artifacts
        assert (artifact.name, artifact.parts[0].raw) == ("reversed", b"\xfe\xff\xfb\x00")
        (reply,) = await responses(clients["files"], "hi", message_id="m1")
        assert reply.message.parts[0].text == "You said hi in m1" and reply.message.context_id

        for agent, said, error, cause in [
            ("double", [{"item": "tea"}], errors.InvalidParamsError, "count"),
            ("double", ["two teas"], errors.InvalidParamsError, "data part"),
            ("double", [{"item": "id", "count": 2**60 + 1}], errors.InvalidParamsError, r"2\^53"),
            ("double", [types.Part()], errors.InvalidParamsError, "each part"),
            ("writer", [scan], errors.ContentTypeNotSupportedError, "no files"),
            ("writer", ["text", {"and": "data"}], errors.ContentTypeNotSupportedError, "either"),
        ]:
            with pytest.raises(error, match=cause):
                await responses(clients[agent], *said)


@BINDINGS
async def test_a_stream_is_resumed_across_a_rerun_and_a_task_cancelled(binding):
    async with serving() as (gate, http):
        client = await client_of(http, "writer", binding)
        assert list(map(gist, await responses(client, "rain"))) == [
            ("working", ""),
            ("working", "reading"),
            ("begin", "About "),
            ("append", "rain"),
            ("result", "About rain"),
            ("completed", ""),
        ]

        async def begin():
            stream = client.send_message(saying("later"))
            task = (await anext(stream)).task
            while gist(await anext(stream))[0] != "begin":
                pass
            await stream.aclose()
            stream = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
            assert [gist(await anext(stream)) for _ in range(2)] == [
                ("working", "reading"),
                ("begin", "About "),
            ]
            return task.id, stream

        task_id, stream = await begin()
        cancel = types.CancelTaskRequest(id=task_id)
        for _ in range(2):
            assert (await client.cancel_task(cancel)).status.state == State.TASK_STATE_CANCELED
        assert [gist(response) async for response in stream] == [("canceled", "it was cancelled")]

        task_id, stream = await begin()
        await gate.fabric.restart()
        await gate.fabric.advance(60)
        rest = [gist(response) async for response in stream]
        assert rest[1:] == [
            ("begin", "About "),
            ("append", "later"),
            ("result", "About later"),
            ("completed", ""),
        ]
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=task_id))
        with pytest.raises(errors.UnsupportedOperationError):
            await anext(client.subscribe(types.SubscribeToTaskRequest(id=task_id)))


@pytest.mark.parametrize(("binding", "streaming"), [("JSONRPC", False), ("HTTP+JSON", True)])
async def test_a_handler_and_its_subtask_ask_for_input(binding, streaming):
    async with serving() as (gate, http):
        client = await client_of(http, "travel", binding, streaming=streaming)
        first = await responses(client, "a trip")
        task_id = first[0].task.id
        assert gist(first[-1]) == ("input_required", "Where to?")
        await gate.fabric.restart()
        with pytest.raises(errors.InvalidParamsError, match="contextId"):
            await responses(client, "Oslo", task_id=task_id, context_id="another")
        # The repeat of an answer must not be taken for the next one.
        for _ in range(2):
            after = await responses(client, "Oslo", task_id=task_id, message_id="once")
            assert gist(after[-1]) == ("input_required", "Which seat?")
        task = await client.get_task(types.GetTaskRequest(id=task_id))
        assert MessageToDict(task.status.message.parts[1].data) == {"choices": ["aisle", "window"]}
        with pytest.raises(errors.InvalidParamsError, match="one of: aisle, window"):
            await responses(client, "the roof", task_id=task_id)
        assert gist((await responses(client, "Window, please", task_id=task_id))[-1])[0] == "completed"

        task = await client.get_task(types.GetTaskRequest(id=task_id))
        said = ["a trip", "Where to?", "Oslo", "Which seat?", "Window, please"]
        assert task.artifacts[0].parts[0].text == "Oslo, window"
        assert [message.parts[0].text for message in task.history] == said
        latest = await client.get_task(types.GetTaskRequest(id=task_id, history_length=2))
        assert list(latest.history) == task.history[-2:]
        with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
            await responses(client, "more", task_id=task_id)


async def test_tokens_are_held_to_their_own_tasks_contexts_and_agents():
    async with serving() as (gate, http), gate.client(await gate.token("other", to=["counter"])) as other:
        mine, theirs = [await client_of(one, "counter", streaming=False) for one in (http, other)]
        totals = [await task_after(client, 2, context_id="c") for client in (mine, mine, theirs)]
        assert [task.artifacts[0].parts[0].data.number_value for task in totals] == [2, 4, 2]
        task_id, push = totals[0].id, {"id": "p", "task_id": totals[0].id}
        for refused in (
            theirs.get_task(types.GetTaskRequest(id=task_id)),
            theirs.cancel_task(types.CancelTaskRequest(id=task_id)),
            responses(theirs, 1, task_id=task_id),
            theirs.create_task_push_notification_config(
                types.TaskPushNotificationConfig(url=gate.url, **push)
            ),
            theirs.get_task_push_notification_config(types.GetTaskPushNotificationConfigRequest(**push)),
            theirs.delete_task_push_notification_config(
                types.DeleteTaskPushNotificationConfigRequest(**push)
            ),
            anext((await client_of(other, "counter")).subscribe(types.SubscribeToTaskRequest(id=task_id))),
            (await client_of(http, "writer")).get_task(types.GetTaskRequest(id=task_id)),
        ):
            with pytest.raises(errors.TaskNotFoundError):
                await refused
        assert [task.id for task in (await theirs.list_tasks(types.ListTasksRequest())).tasks] == [
            totals[2].id
        ]
        assert (await other.get(f"/v1/tasks/{task_id}/question")).status_code == 404
        assert (await other.post(f"/v1/tasks/{task_id}/answer", json={"answer": "x"})).status_code == 404
        assert [card["name"] for card in (await other.get("/a2a")).json()["agents"]] == ["counter"]
        with pytest.raises(A2AClientError, match="403"):
            await responses(await client_of(other, "writer"), "rain")
        async with gate.client("") as nobody:
            with pytest.raises(A2AClientError, match="401"):
                await responses(await client_of(nobody, "writer"), "rain")
            for path in ("/a2a", "/a2a/writer/tasks", "/a2a/writer/tasks/.well-known/agent-card.json"):
                assert (await nobody.get(path)).status_code == 401


async def test_a_repeat_under_one_key_is_one_task_and_joins_the_callers_trace():
    trace_id = "4bf92f3577b34da6a3ce929d0e0e4736"
    headers = {"Idempotency-Key": "k", "traceparent": f"00-{trace_id}-00f067aa0ba902b7-01"}
    async with serving() as (gate, http):
        client, context = await client_of(http, "counter"), ClientCallContext(service_parameters=headers)
        first, again = [await task_after(client, 5, context=context) for _ in range(2)]
        assert first.id == again.id and again.artifacts[0].parts[0].data.number_value == 5
        assert (await gate.fabric.task(first.id).status()).trace_id == trace_id
        with pytest.raises(errors.InvalidParamsError, match="different request"):
            await task_after(client, 6, context=context)


async def test_cards_describe_agents_and_http_json_follows_the_specification():
    async with serving() as (_, http):
        answer = await http.get("/a2a/double/.well-known/agent-card.json")
        card = answer.json()
        assert (
            card["defaultInputModes"][0] == "application/json"
            and '"count"' in card["skills"][0]["description"]
        )
        again = await http.get(answer.url, headers={"if-none-match": answer.headers["etag"]})
        assert again.status_code == 304
        for name in ("nobody", "system:a2a"):
            assert (await http.get(f"/a2a/{name}/.well-known/agent-card.json")).status_code == 404
        assert "/a2a/NAME" in (await http.get("/.well-known/agent-card.json")).text

        http.headers["A2A-Version"] = "1.0"
        body = MessageToDict(saying("rain"))
        sent = await http.post("/a2a/writer/message:send", json=body)
        assert sent.headers["content-type"] == "application/json"
        late = await http.post(
            f"/a2a/writer/tasks/{sent.json()['task']['id']}:cancel",
            headers={"accept": "application/a2a+json"},
        )
        assert (late.status_code, late.headers["content-type"]) == (409, "application/a2a+json")
        typed = await http.post(
            "/a2a/writer/message:send", content="{}", headers={"content-type": "text/plain"}
        )
        assert typed.status_code == 415
        for broken in (
            b"{",
            b"[]",
            b'{"message": 1}',
            b"\xff",
            b'{"message": {"parts": [{"text": "\\ud800"}]}}',
        ):
            assert (await http.post("/a2a/writer/message:send", content=broken)).status_code == 400
        for query in (
            "pageSize=0",
            "pageSize=x",
            "pageToken=x",
            "historyLength=-1",
            "status=x",
            "statusTimestampAfter=x",
        ):
            assert (await http.get(f"/a2a/writer/tasks?{query}")).status_code == 400


async def test_tasks_are_listed_by_their_last_change_and_leave_nothing_when_trimmed():
    async with serving() as (gate, http):
        client, ids = await client_of(http, "writer", "HTTP+JSON", streaming=False), []
        for topic, context in [("later", "a"), ("rain", "a"), ("nothing", "b"), ("sun", "b"), ("later", "b")]:
            ids.append((await task_after(client, topic, context_id=context, configuration=AT_ONCE)).id)
            await gate.fabric.advance(1)
        await client.cancel_task(types.CancelTaskRequest(id=ids[0]))

        async def listed(**wanted):
            page = await client.list_tasks(types.ListTasksRequest(**wanted))
            return [ids.index(task.id) for task in page.tasks], page

        places, first = await listed(page_size=3)
        assert (places, first.total_size) == ([0, 4, 3], 5) and not first.tasks[2].artifacts
        places, last = await listed(page_size=3, page_token=first.next_page_token, include_artifacts=True)
        assert (places, last.next_page_token, len(last.tasks[1].artifacts)) == ([2, 1], "", 1)
        assert (await listed(context_id="a"))[0] == [0, 1]
        assert (await listed(context_id="b", status=State.TASK_STATE_COMPLETED))[0] == [3]
        assert (await listed(status=State.TASK_STATE_REJECTED))[0] == []
        assert (await listed(status_timestamp_after=first.tasks[1].status.timestamp))[0] == [0, 4]

        await gate.fabric.pause("writer")
        await gate.fabric.task(ids[2]).replay()
        assert (await listed(status=State.TASK_STATE_WORKING))[0] == [2, 4]
        for place in (2, 4):
            await client.cancel_task(types.CancelTaskRequest(id=ids[place]))
        await gate.fabric.advance(25 * 3600)
        assert (await listed())[0] == []
        assert await ask_once(gate.fabric.redis_url, "KEYS", "*dialogue*") == []


async def test_a_remote_agents_question_reaches_the_a2a_caller_of_the_tree():
    """This is our client against our server too."""
    async with serving() as (gate, _):
        remote = {"url": f"{gate.url}/a2a/travel", "token": await gate.token("front")}
        front = App("front", config={"a2a": {"agency": remote}})

        @front.agent
        async def planner(ctx: Context, wish: str) -> str:
            return f"Booked: {await ctx.ask('agency', wish)}"

        async with running_gateway(front) as outer, outer.client() as http:
            assert (await http.get("/.well-known/agent-card.json")).json()["name"] == "planner"
            client = await client_of(http, "planner", streaming=False)
            task = await task_after(client, "a trip")
            for question, answer in [("Where to?", "Rome"), ("Which seat?", "1")]:
                assert task.status.message.parts[0].text == question
                task = await task_after(client, answer, task_id=task.id)
            assert task.artifacts[0].parts[0].text == "Booked: Rome, aisle"


async def test_a_remote_that_refuses_an_answer_asks_again():
    async with serving() as (gate, _):
        remote = {"url": f"{gate.url}/a2a/seat", "token": gate.operator, "ask": "guide"}
        front, heard = App("front", config={"a2a": {"agency": remote}}), []

        @front.agent
        async def guide(ctx: Context, question: str) -> str:
            heard.append(question)
            return "window" if "one of" in question else "the roof"

        async with front.test() as fabric:
            assert await fabric.ask("agency", "go") == "window"
            assert heard == [
                "Which seat?",
                "agency refused: the answer must be one of: aisle, window\n\nWhich seat?",
            ]


async def test_what_protobuf_could_not_give_back_is_refused_or_sent_as_json_text():
    def nested(depth):
        return '{"a":' * depth + "1" + "}" * depth

    def request(fields, request_id="1"):
        message = f'{{"messageId": "m", "role": "ROLE_USER", {fields}}}'
        head = f'"jsonrpc": "2.0", "id": {request_id}, "method": "SendMessage"'
        return f'{{{head}, "params": {{"message": {message}}}}}'

    plain = App("plain", config={})

    @plain.agent
    async def echo(ctx, value):
        return value

    async with running_gateway(plain) as gate, gate.client() as http:
        http.headers["A2A-Version"] = "1.0"
        for body, code in [
            (request(f'"parts": [{{"data": {nested(40)}}}]'), -32602),
            (request(f'"parts": [{{"text": "x"}}], "metadata": {nested(40)}'), -32602),
            (request('"parts": [{"text": "x", "metadata": {"a": [1e999]}}]'), -32602),
            (request('"parts": []'), -32602),
            (request(f'"parts": [{{"data": {[1] * 60_000}}}]'), -32600),
            (request('"parts": [{"text": "x"}]', '"\\ud800"'), -32600),
        ]:
            assert (await http.post("/a2a/echo", content=body)).json()["error"]["code"] == code
        assert (await gate.fabric.tasks()).tasks == []
        client = await client_of(http, "echo", streaming=False)
        for depth, kind in [(24, "data"), (60, "text")]:
            task = await task_after(client, types.Part(text=nested(depth), media_type="application/json"))
            assert task.artifacts[0].parts[0].WhichOneof("content") == kind
        assert task.artifacts[0].parts[0].text == nested(60)
        many = "[" + '"\\",",' * 60_000 + "1]"
        task = await task_after(client, types.Part(text=many, media_type="application/json"))
        assert task.artifacts[0].parts[0].text == many
