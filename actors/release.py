"""One deployment of an app's code on Ray: the names of its actors, and what they read when they start.

That lives in Ray's own store rather than in actors' arguments, so that a restarted actor gets the config
as it is now. It holds secrets, so it is never in Redis. The methods that reach Ray block.
"""

import pickle
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import ray
from ray import cloudpickle
from ray.experimental import internal_kv

from reach_fabric.actors.surroundings import Surroundings
from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.schedules import Schedule
from reach_fabric.fabric.service import Service
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.identity import random_id
from reach_fabric.protocols.limits import Replicas

NAMESPACE = "reach"
HEALTH, SUPERVISOR = "health", "supervisor"

# Agents mostly wait on models, so they reserve no CPU. Ray would put an actor that reserves nothing at all on
# a random node, whatever its strategy says; hence the one byte.
_ACTOR_DEFAULTS = {"num_cpus": 0, "memory": 1, "max_restarts": -1, "namespace": NAMESPACE}
_LARGEST_CODE = 9_000_000


@dataclass(frozen=True)
class Role:
    """What a supervisor knows of an agent, without importing its code."""

    address: str
    replicas: Replicas
    concurrency: int
    ray: Mapping[str, Any]
    at_home: bool = False


@dataclass(frozen=True)
class Roster:
    """A later version may read it, to stop the release. So a new field needs a default."""

    redis_url: str = field(repr=False)
    surroundings: Surroundings
    home: str
    """The id of the node that deployed it."""
    roles: Mapping[str, Role]
    schedules: Sequence[Schedule]
    coded: Collection[str] = ()
    """The addresses that come from the app's code, rather than its config."""
    services: Collection[str] = ()
    stop_last: Collection[str] = ()
    """The services that outlive the hosts."""
    dropped: Sequence[str] = ()
    """The addresses to remove once they have no work."""
    is_active: bool = False
    """Until then its actors load their code, and take no work."""


@dataclass(frozen=True, order=True)
class Release:
    """Of two releases of one app, the later is the greater."""

    app: str
    id: str

    @classmethod
    def new(cls, app: str, *, lasting: bool) -> Self:
        # The last one may have come from a machine whose clock is ahead.
        later = [int(release.id.partition("-")[0]) + 1 for release in cls.stored(app)]
        moment = max([time.time_ns() // 10**6, *later])
        return cls(app, f"{moment:013d}-{random_id()[:6]}-{'deploy' if lasting else 'run'}")

    @classmethod
    def of(cls, name: str) -> Self:
        return cls(*name.split("/")[:2])

    @classmethod
    def stored(cls, app: str | None = None) -> list[Self]:
        keys = internal_kv._internal_kv_list(f"{app}/" if app else "", namespace=NAMESPACE)
        return sorted({cls.of(key.decode()) for key in keys})

    @property
    def is_lasting(self) -> bool:
        """Whether it outlives the process that deployed it."""
        return self.id.endswith("deploy")

    def name(self, *parts: str) -> str:
        return "/".join([self.app, self.id, *parts])

    def actor_options(self, *name: str) -> dict[str, Any]:
        lifetime = "detached" if self.is_lasting else None
        return {**_ACTOR_DEFAULTS, "name": self.name(*name), "lifetime": lifetime}

    def actors(self) -> dict[str, Any]:
        listed: list[Any] = ray.util.list_named_actors(all_namespaces=True)
        names = [actor["name"] for actor in listed if actor["namespace"] == NAMESPACE]
        found = {name: find_actor(name) for name in names if name.startswith(self.name(""))}
        return {name: actor for name, actor in found.items() if actor}

    def put_agent(self, agent: Agent[Any, Any]) -> Role:
        self._put(f"code/{agent.address}", _pickled(agent))
        policy = agent.policy
        return Role(agent.address, policy.replicas, policy.concurrency, policy.ray, agent.at_home)

    def code(self, address: str) -> bytes:
        return self._get(f"code/{address}")

    def put_services(self, roster: Roster, services: Sequence[Service]) -> Roster:
        """Returns the roster with them in it."""
        for service in services:
            self._put(f"service/{service.name}", cloudpickle.dumps(service))  # type: ignore[no-untyped-call]
        last = [service.name for service in services if service.stops_last]
        return replace(roster, services=[service.name for service in services], stop_last=last)

    def service(self, name: str) -> Service:
        service: Service = pickle.loads(self._get(f"service/{name}"))
        return service

    def put_roster(self, roster: Roster) -> None:
        self._put("roster", cloudpickle.dumps(roster))  # type: ignore[no-untyped-call]

    def roster(self) -> Roster:
        roster: Roster = pickle.loads(self._get("roster"))
        return roster

    def end(self) -> None:
        """Kill what is left of it, and forget it."""
        for actor in self.actors().values():
            ray.kill(actor)
        internal_kv._internal_kv_del(self.name(""), del_by_prefix=True, namespace=NAMESPACE)

    def _put(self, key: str, value: bytes) -> None:
        internal_kv._internal_kv_put(self.name(key), value, namespace=NAMESPACE)

    def _get(self, key: str) -> bytes:
        value: bytes | None = internal_kv._internal_kv_get(self.name(key), namespace=NAMESPACE)
        if value is None:
            raise ConfigError(f"this deployment of {self.app} was stopped, or replaced by a later one")
        return value


def find_actor(name: str) -> Any:
    """None if it is dead for good."""
    try:
        return ray.get_actor(name, NAMESPACE)
    except ValueError:
        return None


def address_of(actor_name: str) -> str | None:
    """None for an actor that hosts no address."""
    parts = actor_name.split("/")
    return parts[2] if len(parts) == 4 else None


def _pickled(agent: Agent[Any, Any]) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(agent)  # type: ignore[no-untyped-call]
    except Exception as error:
        raise ConfigError(
            f"{agent.name} cannot be sent to its actor: {error}. It uses a global that cannot be pickled. "
            "Build that in the constructor of a class agent, or define the agent in an importable module."
        ) from error
    if len(pickled) > _LARGEST_CODE:
        raise ConfigError(
            f"{agent.name} and the globals it uses are {len(pickled):,} bytes, over the limit of "
            f"{_LARGEST_CODE:,}. Load large data in the constructor of a class agent, or define the agent "
            "in an importable module."
        )
    return pickled
