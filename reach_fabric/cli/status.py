"""`reach status`."""

from collections.abc import Mapping
from datetime import UTC, datetime

from rich.table import Column, Table

from reach_fabric.adapters.history.checkup import judge_archive
from reach_fabric.cli.output import out, print_json
from reach_fabric.cli.place import Place
from reach_fabric.fabric.client.explain import state_of, why_waiting
from reach_fabric.protocols.address import SYSTEM
from reach_fabric.protocols.events import Status
from reach_fabric.protocols.health import HealthTable, Overview, QueueOverview
from reach_fabric.protocols.wording import duration, inert

_SHOWN_FAILURES = 10


async def show_status(place: Place, task_id: str | None, as_json: bool) -> int:
    async with place.open(even_if_stopped=True) as fabric:
        if task_id:
            status = await fabric.task(task_id).status()
            print_json(status) if as_json else _show_task(status)
            return 0
        overview, health = await fabric.overview(), await fabric.health()
        failures = [await task.status() for task in await fabric.review(_SHOWN_FAILURES)]
        history = await fabric.history.status()
    if as_json:
        print_json(
            {"overview": overview, "health": health, "history": history, "oldest_under_review": failures}
        )
    else:
        _show_app(overview, health, failures)
        if history and (finding := judge_archive(history)).status != "ok":
            out.print(f"History is not being archived: {inert(finding.message)}", style="red")
    return 0


def _show_task(status: Status) -> None:
    ago = duration(datetime.now(UTC) - status.since)
    out.print(
        f"task {status.id} at {inert(status.address)}: {status.state} ({ago}), attempt {status.attempt}"
    )
    for reason in why_waiting(status):
        out.print(f"  {inert(reason)}")
    if status.last_error:
        out.print(f"  last error: {inert(status.last_error)}")
    if status.under_review:
        out.print("  kept for review")


def _actors_of(queue: QueueOverview) -> str:
    wanted, count = queue.scale or queue.replicas, len(queue.hosts)
    return str(count) if wanted == (count, count) else f"{count} of {wanted}"


def queue_table(overview: Overview, health: HealthTable, rates: Mapping[str, float] | None = None) -> Table:
    table = Table(Column("address", no_wrap=True), "state", box=None, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in (
        "actors",
        "open",
        "ready",
        "running",
        "waiting",
        "success",
        "latency",
        *["done/s"] * (rates is not None),
    ):
        table.add_column(heading, justify="right")
    for queue in sorted(overview.queues, key=lambda queue: (":" in queue.address, queue.address)):
        if queue.address.startswith(SYSTEM) and not (queue.hosts or queue.open or queue.replicas.least):
            continue
        known = health.get(queue.address)
        table.add_row(
            queue.address,
            state_of(queue),
            _actors_of(queue),
            *(f"{count:,}" for count in (queue.open, queue.ready, queue.running, queue.waiting)),
            f"{known.success_rate:.0%}" if known and known.success_rate is not None else "-",
            f"{known.latency * 1000:,.1f} ms" if known and known.latency is not None else "-",
            *([] if rates is None else [f"{rates[queue.address]:,.1f}" if rates else "-"]),
        )
    return table


def totals_of(overview: Overview) -> str:
    memory = f"{overview.memory_used / 2**20:,.0f} of {overview.memory_limit / 2**20:,.0f} MiB"
    return f"Open tasks: {overview.open:,}. Failures to review: {overview.review:,}. Redis uses {memory}."


def _show_app(overview: Overview, health: HealthTable, failures: list[Status]) -> None:
    out.print(queue_table(overview, health))
    out.print(f"\n{totals_of(overview)}")
    for failure in failures:
        out.print(f"  {failure.id} {inert(failure.first_address)}: {inert(failure.last_error or '')}")
