"""The tasks that a drill sends, and those for a user's app: from samples, or else from its schemas."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from reach_fabric.drill.schemas import example_of
from reach_fabric.fabric.agent import Agent
from reach_fabric.protocols.errors import ConfigError, Rejected
from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.options import check_text
from reach_fabric.protocols.wording import suggest

_KEYS = 32
_GUESSES = 200

_Agents = Mapping[str, Agent[Any, Any]]


@dataclass(frozen=True)
class Job:
    agent: Agent[Any, Any]
    payload: Any
    key: str | None = None
    tasks: int = 1
    """How many tasks it is known to become."""


Load = Callable[[Random], Iterator[Job]]
"""An endless stream that depends on nothing but its argument."""


class _Line(msgspec.Struct, forbid_unknown_fields=True):
    agent: str
    payload: msgspec.Raw = msgspec.Raw(b"null")
    key: str | None = None


def read_samples(agents: _Agents, given: Sequence[str], file: Path | None) -> list[Job]:
    samples = []
    for sample in given:
        name, equals, payload = sample.partition("=")
        if not equals:
            raise ConfigError(f"--sample takes AGENT=JSON, such as summarize='\"some text\"', not {sample!r}")
        samples.append(_sample(agents, f"--sample {name}", name, payload, None))
    if file is None:
        return samples
    lines = [(number, text) for number, text in enumerate(file.read_bytes().splitlines(), 1) if text.strip()]
    if not lines:
        raise ConfigError(f"{file} holds no samples")
    for number, text in lines:
        origin = f"{file}, line {number}"
        try:
            line = msgspec.json.decode(text.decode("utf-8-sig"), type=_Line)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ConfigError(f'{origin}: {error}. Write {{"agent": NAME, "payload": JSON}}.') from None
        samples.append(_sample(agents, origin, line.agent, bytes(line.payload).decode(), line.key))
    return samples


def _sample(agents: _Agents, origin: str, name: str, payload: str, key: str | None) -> Job:
    if name not in agents:
        raise ConfigError(f"{origin}: the app has no agent {name!r}. {suggest(name, agents)}")
    try:
        value = agents[name].target.payload.decode(payload)
        return Job(agents[name], value, None if key is None else check_text("key", key, Limits()))
    except Rejected as error:
        raise ConfigError(f"{origin}: {error}") from None


def load_for(agents: _Agents, samples: Sequence[Job]) -> Load:
    """With samples, only their agents are sent to."""
    if not agents:
        raise ConfigError("the app has no agent to drill")
    schemas = {} if samples else {agent: agent.target.payload.schema() for agent in agents.values()}
    for agent, schema in schemas.items():
        _generated(agent, schema, Random(0))

    def load(chance: Random) -> Iterator[Job]:
        while True:
            job = (
                chance.choice(samples) if samples else _generated(*chance.choice([*schemas.items()]), chance)
            )
            if job.key is None and (job.agent.state or chance.random() < 0.5):
                job = replace(job, key=f"drill-{chance.randrange(_KEYS)}")
            yield job

    return load


def _generated(agent: Agent[Any, Any], schema: dict[str, Any], chance: Random) -> Job:
    codec = agent.target.payload
    for _ in range(_GUESSES):
        try:
            payload = codec.decode(json.dumps(example_of(schema, chance)))
            codec.encode(payload, Limits())
            return Job(agent, payload)
        except (Rejected, RecursionError) as error:
            why_not = error
    raise ConfigError(
        f"cannot generate a payload for {agent.name} ({why_not}). Give one with --sample {agent.name}=JSON."
    )
