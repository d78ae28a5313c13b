"""The registry's entries for servers outside, and the mark that keeps a call from being made twice."""

from reach_fabric.fabric.store.store import Store


async def deployed_tools(store: Store) -> list[str]:
    """The descriptions of the agents and channels, up or not."""
    return list(await store.call("deployed_tools"))


async def offer_tools(store: Store, address: str, tools: str | None) -> None:
    """For a host of `address`. None says that it cannot reach its server."""
    await store.call("offer_tools", address, tools is not None, tools or "")


async def begin_effect(store: Store, task_id: str, run: int) -> bool:
    """False if an earlier run began it, and nobody knows what came of that."""
    return bool(await store.call("begin_effect", task_id, run))


def void_effect(store: Store, task_id: str, run: int) -> None:
    """Queued ahead of the commit."""
    store.link.send(("void_effect", task_id, run))
