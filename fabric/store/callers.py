"""Questions to a tree's caller, and the errand that follows if a task is left unfinished."""

import msgspec

from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.envelope import Envelope


async def shown_question(store: Store, task_id: str) -> tuple[int, Envelope] | None:
    found = await store.call("caller_question", task_id)
    return msgspec.convert(found, tuple[int, Envelope]) if found else None


async def answer_caller(
    store: Store, task_id: str, place: int, body: str, said: tuple[str, str] | None
) -> int | None:
    """The length of the task's log before it, or None if that question is no longer shown."""
    return await store.call("answer_caller", task_id, place, body, said or False) or None


async def has_dialogue(store: Store, task_id: str) -> bool:
    return bool(await store.call("has_dialogue", task_id))


def set_farewell(store: Store, task_id: str, address: str, errand: object | None) -> None:
    store.link.send(
        ("set_farewell", task_id, address, msgspec.json.encode(errand).decode() if errand else False)
    )
