"""JSON Schema validation within a fixed amount of work, since a caller may write both schema and value."""

import json
import subprocess
import sys
import time
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import extend
from referencing import Registry

from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.wording import clip

_SECONDS, _SECONDS_OF_MATCHING = 1, 0.25
"""Of processor time, so a busy machine refuses no more than an idle one."""
_LARGEST_SCHEMA = 250_000
_USUAL = Draft202012Validator.VALIDATORS

# `re` holds the interpreter and cannot be interrupted, so it runs in a process that a timer ends.
_MATCHER = f"""
import json, re, signal, sys
signal.signal(signal.SIGPROF, signal.SIG_DFL)
signal.setitimer(signal.ITIMER_PROF, {_SECONDS_OF_MATCHING})
for line in sys.stdin:
    print(int(bool(re.search(*json.loads(line)))), flush=True)
"""

Problems = Iterator[ValidationError]


class TooMuchWork(Exception):
    pass


def problem_with(value: Any, schema: Mapping[str, Any], formats: FormatChecker) -> ValidationError | None:
    """Raises `TooMuchWork`, and `Unresolvable` for a reference that leads out of the schema."""
    with ExitStack() as stack:
        # With a registry of its own, it fetches no reference and reads no file.
        validator = _Check(schema, stack).kind()(schema, format_checker=formats, registry=Registry())
        problem: ValidationError | None = best_match(validator.iter_errors(value))
        return problem


def check_schema(schema: Mapping[str, Any]) -> None:
    """Raises `Rejected` unless a question can have it."""
    try:
        if len(repr(schema)) > _LARGEST_SCHEMA:
            raise TooMuchWork
        problem = problem_with(schema, Draft202012Validator.META_SCHEMA, Draft202012Validator.FORMAT_CHECKER)
    except (TooMuchWork, RecursionError, OverflowError):
        raise Rejected("the question's schema is too large to check") from None
    if problem:
        raise Rejected(f"the question's schema is not a JSON Schema: {clip(problem.message, 200)}")


class _Check:
    """One validation. It replaces each keyword whose time the usual one does not bound."""

    def __init__(self, schema: Mapping[str, Any], stack: ExitStack) -> None:
        self._schema, self._stack, self._ends = schema, stack, time.thread_time() + _SECONDS

    def kind(self) -> Any:
        keywords = {
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "additionalProperties": self._additional_properties,
            "unevaluatedProperties": self._unevaluated_properties,
            "uniqueItems": _unique_items,
        }
        kind: Any = extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
        usual_evolve = kind.evolve

        def evolve(validator: Any, **changes: Any) -> Any:
            """It is called for each step into a subschema, where `$schema` would bring the usual back."""
            self._keep_time()
            if isinstance(inner := changes.get("schema", validator.schema), Mapping) and "$schema" in inner:
                changes["schema"] = {key: value for key, value in inner.items() if key != "$schema"}
            return usual_evolve(validator, **changes)

        kind.evolve = evolve
        return kind

    def _keep_time(self) -> None:
        if time.thread_time() > self._ends:
            raise TooMuchWork

    @cached_property
    def _matcher(self) -> "subprocess.Popen[bytes]":
        command, pipe = [sys.executable, "-I", "-S", "-c", _MATCHER], subprocess.PIPE
        self._stack.enter_context(suppress(BrokenPipeError))
        matcher = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        return self._stack.enter_context(matcher)

    def _matches(self, pattern: str, text: str) -> bool:
        self._keep_time()
        asking, answers = self._matcher.stdin, self._matcher.stdout
        assert asking and answers
        with suppress(BrokenPipeError):
            asking.write(json.dumps([pattern, text]).encode() + b"\n")
            asking.flush()
        if not (answer := answers.readline()):
            raise TooMuchWork
        return answer == b"1\n"

    def _pattern(self, validator: Any, pattern: str, value: Any, _: Any) -> Problems:
        if isinstance(value, str) and not self._matches(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def _pattern_properties(self, validator: Any, patterns: Any, value: Any, _: Any) -> Problems:
        for pattern, inner in patterns.items() if isinstance(value, dict) else ():
            for name, item in value.items():
                if self._matches(pattern, name):
                    yield from validator.descend(item, inner, path=name, schema_path=pattern)

    def _additional_properties(self, validator: Any, inner: Any, value: Any, schema: Any) -> Problems:
        if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
            matched = [name for name in value if any(self._matches(pattern, name) for pattern in patterns)]
            schema = {"properties": {**schema.get("properties", {}), **dict.fromkeys(matched)}}
        yield from _USUAL["additionalProperties"](validator, inner, value, schema)

    def _unevaluated_properties(self, validator: Any, inner: Any, value: Any, schema: Any) -> Problems:
        # The usual one would match those patterns itself.
        if "'patternProperties'" in repr(self._schema):
            raise TooMuchWork
        yield from _USUAL["unevaluatedProperties"](validator, inner, value, schema)


def _unique_items(validator: Any, is_wanted: bool, value: Any, _: Any) -> Problems:
    if is_wanted and isinstance(value, list) and len(set(map(_frozen, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _frozen(value: Any) -> Hashable:
    """Equal for what JSON holds equal: 1 and 1.0, but not 1 and true."""
    if isinstance(value, dict):
        return frozenset((name, _frozen(item)) for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)
