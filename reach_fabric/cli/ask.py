"""`reach ask`."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pydantic_core

from reach_fabric.cli.output import err, lines_of, out, print_json
from reach_fabric.cli.place import Place
from reach_fabric.cli.trace import print_link
from reach_fabric.fabric.telemetry.environment import trace_ui
from reach_fabric.protocols.address import is_for_people
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.wording import inert


class StillOpen(TimeoutError):
    def __init__(self, task_id: str) -> None:
        super().__init__(f"task {task_id} has not ended yet, and goes on")
        self.task_id = task_id


def read_payload(given: str | None, as_text: bool, takes_text: bool) -> Any:
    """JSON if it reads as JSON, except that `42` or `true` stays text for an address that takes text."""
    if as_text or given is None:
        return given
    try:
        value = pydantic_core.from_json(given, allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        if given.lstrip().startswith(("{", "[")) and not takes_text:
            raise Rejected(
                f"the payload is not valid JSON: {error}. Pass --text to send it as text."
            ) from None
        return given
    return given if takes_text and not isinstance(value, str) else value


async def send_and_follow(
    place: Place,
    address: str,
    payload: str | None,
    as_text: bool,
    options: Mapping[str, Any],
    timeout: float | None,
    as_json: bool,
) -> int:
    async with place.open() as fabric:
        tools = (await fabric.tools()).only(address).values()
        is_note = is_for_people(address) and not (payload or "").lstrip().startswith("{")
        takes_text = is_note or any(tool.takes_text for tool in tools)
        value = read_payload(payload, as_text, takes_text)
        # A bad REACH_JAEGER_URL must be refused before the task is sent.
        trace_ui()
        task = await fabric.submit(address, value, **options)
        trace_url = None
        # The task is stored, so an outage here must not read as a refusal.
        with suppress(Rejected):
            trace_url = await task.trace_url()
        try:
            async with asyncio.timeout(timeout):
                if not as_json:
                    err.print(f"task {task.id}", style="dim")
                    print_link(err, trace_url)
                    async for event in task.events(tree=True):
                        if event.kind in ("progress", "retry", "handoff"):
                            err.print(f"{event.agent} {event.kind}: {inert(event.text)}", style="dim")
                result = await task.result()
        except TimeoutError:
            raise StillOpen(task.id) from None
    if as_json:
        print_json({"task_id": task.id, "result": result, "trace_url": trace_url})
    elif isinstance(result, str):
        print(lines_of(result) if out.is_terminal else result)
    else:
        print_json(result, indent=2)
    return 0
