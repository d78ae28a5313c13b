"""Small, plain values for a JSON schema. A rule that it does not know is left to the caller's validation."""

import math
import uuid
from random import Random
from typing import Any

_WORDS = ("amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heath")
_DEEPEST = 4
# Handlers really run, so no generated address belongs to anyone.
_FORMATS = {
    "date": "2030-01-15",
    "date-time": "2030-01-15T12:00:00Z",
    "duration": "PT1S",
    "email": "drill@example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "time": "12:00:00",
    "uri": "https://drill.invalid/",
}


def example_of(schema: dict[str, Any], chance: Random) -> Any:
    def value(part: Any, depth: int) -> Any:
        part = part if isinstance(part, dict) else {}
        if "$ref" in part:
            return value(schema["$defs"][part["$ref"].rpartition("/")[2]], depth)
        if "const" in part:
            return part["const"]
        if choices := part.get("examples") or part.get("enum"):
            return chance.choice(choices)
        if options := part.get("anyOf") or part.get("oneOf"):
            return value(chance.choice(options), depth)
        match part.get("type"):
            case "object":
                return members(part, depth + 1)
            case "array":
                return items(part, depth + 1)
            case "integer" | "number":
                return _number(part, chance)
            case "boolean":
                return chance.random() < 0.5
            case "null":
                return None
        return _text(part, chance)

    def members(part: dict[str, Any], depth: int) -> dict[str, Any]:
        if "properties" not in part:
            rule = part.get("additionalProperties")
            return {chance.choice(_WORDS): value(rule, depth) for _ in range(chance.randint(0, 2))}
        return {
            name: value(rule, depth)
            for name, rule in part["properties"].items()
            if name in part.get("required", ()) or (depth < _DEEPEST and chance.random() < 0.5)
        }

    def items(part: dict[str, Any], depth: int) -> list[Any]:
        size = max(
            min(chance.randint(1, 3) * (depth < _DEEPEST), part.get("maxItems", 3)), part.get("minItems", 0)
        )
        return [value(rule, depth) for rule in part.get("prefixItems") or [part.get("items")] * size]

    return value(schema, 0)


def _number(rule: dict[str, Any], chance: Random) -> float:
    low = rule.get("minimum", rule.get("exclusiveMinimum"))
    high = rule.get("maximum", rule.get("exclusiveMaximum"))
    if low is None:
        low = 1 if high is None or high > 1 else high - 9
    high = low + 9 if high is None else min(high, low + 9)
    step: float | None = rule.get("multipleOf", 1 if rule["type"] == "integer" else None)
    return math.ceil(chance.uniform(low - step, high) / step) * step if step else chance.uniform(low, high)


def _text(rule: dict[str, Any], chance: Random) -> str:
    form = rule.get("format", "")
    if form.startswith("uuid"):
        return str(uuid.UUID(int=chance.getrandbits(128), version=4))
    words = "-".join(chance.sample(_WORDS, 2))
    return _FORMATS.get(form) or words.ljust(rule.get("minLength", 0), "x")[: rule.get("maxLength")]
