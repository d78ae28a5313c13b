import json
import socket

import pytest

from reach_fabric import Question, Rejected
from reach_fabric.fabric.replies import checking
from reach_fabric.fabric.replies.shapes import Shape, Unfitting
from tests.replies.conftest import code_of, office, put

SLOW, NEAR_MISS = "^(a+)+$", "a" * 60 + "!"
DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {"d60": {}}
OLDER = "http://json-schema.org/draft-07/schema#"


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": SLOW}, NEAR_MISS),
        ({"items": {"$schema": OLDER, "pattern": SLOW}}, [NEAR_MISS]),
        ({"additionalProperties": False, "patternProperties": {SLOW: {}}}, {NEAR_MISS: 1}),
        ({"unevaluatedProperties": False, "patternProperties": {SLOW: {}}}, {NEAR_MISS: 1}),
        ({"$defs": DOUBLING, "$ref": "#/$defs/d0"}, 1),
    ],
)
def test_a_check_that_would_never_end_is_given_up(schema, value, monkeypatch):
    monkeypatch.setattr(checking, "_SECONDS", 0.1)
    with pytest.raises(Unfitting, match="too long"):
        Shape(schema).check(value)


@pytest.mark.parametrize(
    ("schema", "fits", "unfit"),
    [
        ({"pattern": r"^(?!0)\d+é$"}, "10é", "01é"),
        ({"patternProperties": {"^n": {"type": "integer"}}}, {"n": 1, "x": ""}, {"n": ""}),
        ({"patternProperties": {"^n": {}}, "additionalProperties": False}, {"n": 1}, {"x": 1}),
        ({"properties": {"n": {}}, "unevaluatedProperties": False}, {"n": 1}, {"x": 1}),
        ({"uniqueItems": True}, [1, True, "1", [1], [], {}], [{"a": [1], "b": 2}, {"b": 2, "a": [1.0]}]),
        ({"uniqueItems": True}, [{"n": n} for n in range(30_000)], [None, None]),
    ],
)
def test_the_bounded_keywords_mean_what_they_should(schema, fits, unfit):
    assert Shape(schema).check(fits) == fits
    with pytest.raises(Unfitting) as refusal:
        Shape(schema).check(unfit)
    assert "too long" not in str(refusal.value)


def test_a_reference_reads_no_file_and_calls_no_server(tmp_path):
    (file := tmp_path / "any.json").write_text(json.dumps({}))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for place in file.as_uri(), f"http://127.0.0.1:{server.getsockname()[1]}/any.json":
            for schema in {"$ref": place}, {"$dynamicRef": place}, {"$id": place, "$ref": "./other.json"}:
                checking.check_schema(schema)
                with pytest.raises(Unfitting, match="cannot be followed"):
                    Shape({"allOf": [{"$schema": OLDER, **schema}]}).check(1)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "text"}, "not a JSON"),
        ({"pattern": "("}, "not a JSON"),
        ({"allOf": [{}] * 10**5}, "too large"),
    ],
)
def test_a_schema_that_is_none_or_too_large_is_refused(schema, words):
    with pytest.raises(Rejected, match=words):
        checking.check_schema(schema)


async def test_the_question_stays_open_for_an_answer_that_can_be_checked(reach):
    fabric = await reach(office())
    task, asked = await put(
        fabric, "person:bo", Question("Word?", schema={"type": "string", "pattern": SLOW})
    )
    with pytest.raises(Rejected, match="too long"):
        await fabric.replies.answer("bo", code_of(asked), NEAR_MISS)
    await fabric.replies.answer("bo", code_of(asked), "aaa")
    assert (await task.result()).value == "aaa"
