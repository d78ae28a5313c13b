"""`reach ask`."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from reach_fabric.cli.output import err, lines_of, out, print_json
from reach_fabric.cli.payloads import reader_for
from reach_fabric.cli.place import Place
from reach_fabric.cli.trace import print_link
from reach_fabric.fabric.telemetry.environment import trace_ui
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.wording import inert


class StillOpen(TimeoutError):
    def __init__(self, task_id: str) -> None:
        super().__init__(f"task {task_id} has not ended yet, and goes on")
        self.task_id = task_id


@asynccontextmanager
async def waiting_at_most(timeout: float | None, task_id: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(timeout):
            yield
    except TimeoutError:
        raise StillOpen(task_id) from None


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
        value = (await reader_for(fabric, address, as_text))(payload)
        # A bad REACH_JAEGER_URL must be refused before the task is sent.
        trace_ui()
        task = await fabric.submit(address, value, **options)
        trace_url = None
        # The task is stored, so an outage here must not read as a refusal.
        with suppress(Rejected):
            trace_url = await task.trace_url()
        async with waiting_at_most(timeout, task.id):
            if not as_json:
                err.print(f"task {task.id}", style="dim")
                print_link(err, trace_url)
                async for event in task.events(tree=True):
                    if event.kind in ("progress", "retry", "handoff"):
                        err.print(f"{event.agent} {event.kind}: {inert(event.text)}", style="dim")
                    elif event.kind == "question":
                        choices = "".join(f" [{choice}]" for choice in event.data["choices"])
                        err.print(f"{event.agent} asks: {inert(event.text + choices)}")
                        err.print(f"Answer with `reach review answer {task.id} WORDS`.", style="dim")
            result = await task.result()
    if as_json:
        print_json({"task_id": task.id, "result": result, "trace_url": trace_url})
    elif isinstance(result, str):
        print(lines_of(result) if out.is_terminal else result)
    else:
        print_json(result, indent=2)
    return 0
