"""`reach ask`."""

import asyncio
from collections.abc import Mapping
from typing import Any

import pydantic_core

from reach_fabric.cli.output import err, lines_of, out, print_json
from reach_fabric.cli.place import Place
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.wording import inert


class StillOpen(TimeoutError):
    def __init__(self, task_id: str) -> None:
        super().__init__(f"task {task_id} has not ended yet, and goes on")
        self.task_id = task_id


def read_payload(given: str, as_text: bool) -> Any:
    if as_text:
        return given
    try:
        return pydantic_core.from_json(given, allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        if given.lstrip().startswith(("{", "[")):
            raise Rejected(
                f"the payload is not valid JSON: {error}. Pass --text to send it as text."
            ) from None
        return given


async def send_and_follow(
    place: Place,
    address: str,
    payload: str,
    as_text: bool,
    options: Mapping[str, Any],
    timeout: float | None,
    as_json: bool,
) -> int:
    value = read_payload(payload, as_text)
    async with place.open() as fabric:
        task = await fabric.submit(address, value, **options)
        try:
            async with asyncio.timeout(timeout):
                if not as_json:
                    err.print(f"task {task.id}", style="dim")
                    async for event in task.events(tree=True):
                        if event.kind in ("progress", "retry", "handoff"):
                            err.print(f"{event.agent} {event.kind}: {inert(event.text)}", style="dim")
                result = await task.result()
        except TimeoutError:
            raise StillOpen(task.id) from None
    if as_json:
        print_json({"task_id": task.id, "result": result})
    elif isinstance(result, str):
        print(lines_of(result) if out.is_terminal else result)
    else:
        print_json(result, indent=2)
    return 0
