import math
from typing import Any

import pytest
from pydantic import BaseModel, SecretStr

from reach_fabric import App, ConfigError, Message, Rejected
from reach_fabric.protocols.codec import nests_deeper
from tests.support import failure_of, make_app


class Reading(BaseModel):
    value: float | None = None


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value


def circular():
    value = []
    value.append(value)
    return value


@pytest.fixture
async def fabric(reach):
    app = make_app(people={"editor": {"addresses": {"console": "ed"}}}, payload=100_000)

    @app.agent
    async def echo(ctx, payload: Any) -> Any:
        return payload

    @app.agent
    async def measure(ctx, reading: Reading) -> int:
        return {1: "secret words", 2: object(), 3: "x" * 200_000}[reading.value]

    @app.agent(state=Reading)
    async def keeper(ctx, value: Any) -> None:
        ctx.state.value = value

    @app.agent
    async def relay(ctx, address: str) -> None:
        ctx.tell("echo", 1)
        ctx.tell(address, "hello")

    @app.agent
    async def asker(ctx, address: str) -> Any:
        return await ctx.ask(address, {"value": "many"})

    return await reach(app)


@pytest.mark.parametrize(
    ("address", "payload", "options", "cause"),
    [
        ("ecko", 1, {}, "Did you mean 'echo'"),
        ("person:Editor", "hi", {}, "Did you mean 'person:editor'"),
        ("channel:consol", "hi", {}, "Did you mean 'channel:console'"),
        ("system:router", "hi", {}, "nothing has the address"),
        (print, 1, {}, "an agent or a string"),
        ("", 1, {}, "non-empty string"),
        ("measure", {"value": "many"}, {}, "value: Input should be a valid number"),
        ("person:editor", {"txt": "hi"}, {}, "txt"),
        ("echo", object(), {}, "not JSON"),
        ("echo", "\ud800", {}, "not JSON"),
        ("echo", circular(), {}, "not JSON"),
        ("echo", [math.inf], {}, "NaN or an infinity"),
        ("measure", Reading(value=math.nan), {}, "NaN or an infinity"),
        ("echo", {"in": Reading(value=math.nan)}, {}, "NaN or an infinity"),
        ("echo", [None, {"a": -math.inf}], {}, "NaN or an infinity"),
        ("echo", [2**70, -math.nan], {}, "NaN or an infinity"),
        ("echo", {"token": [SecretStr("hunter2")]}, {}, "secret type"),
        ("echo", "x" * 100_000, {}, "over the limit of 100,000"),
        ("echo", nested(101), {}, "more than 100 levels"),
        ("echo", nested(100_000), {}, "more than 100 levels"),
        ("keeper", 1, {}, "needs a key"),
        ("echo", 1, {"key": "k" * 1025}, "over the limit of 1,024"),
        ("echo", 1, {"key": 7}, "key must be a non-empty string"),
        ("echo", 1, {"key": "\ud800"}, "not valid Unicode"),
        ("echo", 1, {"priority": "urgent"}, "critical, normal, bulk"),
        ("echo", 1, {"delay": math.nan}, "delay must be"),
        ("echo", 1, {"deadline": "soon"}, "deadline must be"),
        ("echo", 1, {"budget": -1}, "budget must be"),
        ("echo", 1, {"dealine": 5}, "Did you mean 'deadline'"),
    ],
    ids=lambda value: value[:20].encode(errors="replace").decode() if isinstance(value, str) else "",
)
async def test_a_bad_request_is_rejected_with_its_cause_and_not_stored(
    fabric, address, payload, options, cause
):
    with pytest.raises(Rejected, match=cause):
        await fabric.ask(address, payload, **options)
    overview = await fabric.overview()
    assert (overview.open, overview.finished) == (0, 0)
    assert await fabric.ask("echo", nested(100)) == nested(100)


@pytest.mark.parametrize(
    ("json", "depth"),
    [(rb'["[[[[", "\"[[", "\\", [[1]]]', 3), (b'[{},{},{},{"a":[]}]', 3), (rb'["","\n[[","",["]\\",""]]', 2)],
)
def test_brackets_inside_strings_are_not_nesting(json, depth):
    assert not nests_deeper(json, depth)
    assert nests_deeper(json, depth - 1)


@pytest.mark.parametrize("case", [1, 2, 3])
async def test_a_result_of_the_wrong_type_fails_at_once_without_showing_it(fabric, case):
    task = await fabric.submit("measure", {"value": case})
    failure = await failure_of(task.result())
    assert "the result of measure does not fit its type" in str(failure)
    assert "secret" not in str(failure)
    assert (await task.status()).attempt == 1


async def test_a_wrong_payload_sent_by_name_from_a_handler_fails_where_it_arrives(fabric):
    assert "the payload for measure does not fit" in str(await failure_of(fabric.ask("asker", "measure")))
    assert "Did you mean 'measure'" in str(await failure_of(fabric.ask("asker", "mesure")))


async def test_state_that_could_not_be_read_back_is_not_committed(fabric):
    await fabric.ask("keeper", 1.5, key="k")
    assert "the state of keeper" in str(await failure_of(fabric.ask("keeper", "many", key="k")))
    assert await fabric.state("keeper", "k") == {"value": 1.5}


async def test_a_tell_to_an_unknown_address_fails_its_handler_and_sends_nothing(fabric):
    task = await fabric.submit("relay", "person:editr")
    assert "Did you mean 'person:editor'" in str(await failure_of(task.result()))
    assert (await task.tree()).children == []


async def test_a_closed_fabric_says_so():
    async with make_app().test() as fabric:
        pass
    with pytest.raises(Rejected, match="closed"):
        await fabric.tell("person:editor", Message("hi"))


async def handler(ctx, payload: int) -> int: ...
async def two_payloads(ctx, a, b): ...
async def opaque(ctx, payload: App): ...
async def secretive(ctx, payload: SecretStr): ...
async def unresolved(ctx, payload: "Missing"): ...  # noqa: F821


class Required(BaseModel):
    value: int


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (handler, {"concurency": 2}, "Did you mean 'concurrency'"),
        (handler, {"attempts": 0}, "attempts"),
        (handler, {"name": "person:x"}, "cannot name an agent"),
        (handler, {"handoff": ["handlr"]}, "Did you mean 'handler'"),
        (handler, {"state": Required}, "give each field a default"),
        (handler, {"subscribes": "news"}, "topic:NAME"),
        (two_payloads, {}, r"exactly \(ctx, payload\)"),
        (opaque, {}, "cannot be stored as JSON"),
        (secretive, {}, "secret type"),
        (unresolved, {}, "Missing"),
    ],
)
async def test_a_bad_agent_is_refused_before_anything_runs(reach, function, options, cause):
    app = make_app()
    with pytest.raises(ConfigError, match=cause):
        app.agent(**options)(function)
        await reach(app)


def test_two_agents_cannot_share_a_name():
    app = make_app()
    app.agent(handler)
    with pytest.raises(ConfigError, match="two agents are called handler"):
        app.agent(name="handler")(opaque)
