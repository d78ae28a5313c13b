"""Named news for an open task, such as a receipt or an answer."""

from typing import Literal

from reach_fabric.fabric.store.store import Store

Signalled = Literal["signalled", "repeat", "closed"]


async def send_signal(store: Store, task_id: str, name: str, body: str = "") -> Signalled:
    """The first of each name wins, and is kept until the task ends."""
    verdict: Signalled = await store.call("signal", task_id, name, body)
    return verdict
