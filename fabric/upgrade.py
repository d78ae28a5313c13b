"""Whether a new version of an app can take over what the store holds."""

from collections.abc import Sequence
from typing import Any

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.plan import Plan, tool_of
from reach_fabric.fabric.store.control import Control
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.health import QueueOverview
from reach_fabric.protocols.wording import clip


async def obstacles(
    plan: Plan, store: Store, queues: Sequence[QueueOverview], dropped: Sequence[str]
) -> list[str]:
    """What would be stranded or fail, and its cure. `queues` are those deployed now."""
    control, found = Control(store), list[str | None]()
    for queue in queues:
        if queue.address in dropped and queue.open:
            found.append(
                f"{queue.address} is not in the new version, and has {queue.open:,} unfinished tasks. "
                "Keep it until they have ended."
            )
        elif queue.open and (agent := plan.agents.get(queue.address)):
            found.append(await _unreadable_task(agent, control))
    found += [await _unreadable_state(agent, control) for agent in plan.agents.values()] if queues else []
    return [obstacle for obstacle in found if obstacle]


async def _unreadable_state(agent: Agent[Any, Any], control: Control) -> str | None:
    if agent.state:
        async for key, state in control.states(agent.address):
            try:
                agent.state.decode(state)
            except Rejected as error:
                return (
                    f"for the key {clip(key, 60)!r}, {error}. "
                    "Give new fields defaults, or convert the old form in a validator."
                )
    return None


async def _unreadable_task(agent: Agent[Any, Any], control: Control) -> str | None:
    # Finding an agent's tasks reads every task, so it is done only if what the agent takes has changed.
    if await control.tool(agent.address) == tool_of(agent):
        return None
    async for task_id, key, payload in control.open_tasks(agent.address):
        try:
            agent.target.payload.decode(payload)
        except Rejected as error:
            return f"for the unfinished task {task_id}, {error}. Accept the old form until it has ended."
        if agent.state and not key:
            return f"{agent.name} now keeps state, and its task {task_id} has no key. Let it end first."
    return None
