"""Where replicas go, and whether they fit. The functions that ask Ray block."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import ray
from ray._private import state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reach_fabric.actors.release import Role
from reach_fabric.fabric.agent import Agent
from reach_fabric.protocols.errors import ConfigError

_NAMED_RESOURCES = {"num_cpus": "CPU", "num_gpus": "GPU", "memory": "memory"}
_CONSTRAINTS = {*_NAMED_RESOURCES, "resources", "accelerator_type", "scheduling_strategy", "label_selector"}
_OPTIONS = {*_CONSTRAINTS, "runtime_env"}


def check_options(agent: Agent[Any, Any]) -> None:
    if unknown := agent.policy.ray.keys() - _OPTIONS:
        raise ConfigError(
            f"agent {agent.name}: ray= has no {min(unknown)!r}; it takes {', '.join(sorted(_OPTIONS))}"
        )


def goes_anywhere(role: Role) -> bool:
    return not role.at_home and not any(role.ray.get(option) for option in _CONSTRAINTS)


def on_node(node: str) -> dict[str, Any]:
    """Soft, so that it restarts elsewhere if that node is lost."""
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True)}


def live_nodes() -> dict[str, Mapping[str, float]]:
    """Each with all its resources."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}  # type: ignore[no-untyped-call]


def ordinary_nodes() -> list[str]:
    """Not a head that was given no CPU, nor a GPU node, which a replica would keep from scaling away."""
    nodes = live_nodes()
    working = [node for node, resources in nodes.items() if resources.get("CPU")]
    return [node for node in working if not nodes[node].get("GPU")] or working or list(nodes)


def emptiest(nodes: Sequence[str], alike: Counter[str], everything: Counter[str]) -> str:
    return min(nodes, key=lambda node: (alike[node], everything[node]))


def needs(role: Role) -> dict[str, float]:
    named = {resource: role.ray.get(option) for option, resource in _NAMED_RESOURCES.items()}
    wanted = {**named, **(role.ray.get("resources") or {})}
    return {name: amount for name, amount in wanted.items() if isinstance(amount, int | float) and amount}


class Room:
    """Nodes' resources, used up by trial."""

    def __init__(self, nodes: Iterable[Mapping[str, float]]) -> None:
        self._nodes = [dict(resources) for resources in nodes]

    @classmethod
    def whole(cls) -> "Room":
        return cls(live_nodes().values())

    @classmethod
    def unused(cls) -> "Room":
        return cls(state.available_resources_per_node().values())  # type: ignore[no-untyped-call]

    def take(self, role: Role, count: int) -> bool:
        """All of them, or none."""
        wanted, nodes = needs(role), [dict(node) for node in self._nodes]
        for _ in range(count if wanted else 0):
            fitting = (n for n in nodes if all(n.get(name, 0) + 1e-9 >= wanted[name] for name in wanted))
            if (node := next(fitting, None)) is None:
                return False
            node.update({name: node[name] - amount for name, amount in wanted.items()})
        self._nodes = nodes
        return True

    def require(self, role: Role, count: int) -> None:
        """For a local Ray, which never grows, so that an actor that does not fit would wait for ever."""
        if not self.take(role, count):
            free = self._nodes[0]
            resource = min(needs(role), key=lambda name: free.get(name, 0) / needs(role)[name])
            raise ConfigError(
                f"agent {role.address} needs {needs(role)[resource] * count:g} of {resource}, and this "
                f"machine has {free.get(resource, 0):g} left. Ask for less in ray=, or use a cluster."
            )
