"""`reach trace`."""

from collections import Counter
from dataclasses import fields
from datetime import UTC, datetime

from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from reach_fabric.cli.output import out, print_json
from reach_fabric.cli.place import Place
from reach_fabric.fabric.client.explain import describe_wait, name_of
from reach_fabric.fabric.history.trace import archived_tree
from reach_fabric.fabric.telemetry.environment import trace_ui
from reach_fabric.protocols.errors import TaskGone
from reach_fabric.protocols.events import Event, TaskTree
from reach_fabric.protocols.wording import clip, duration, inert

_UNFOLDED = 3
_COLOURS = {"done": "green", "failed": "red", "cancelled": "yellow"}


async def show_trace(place: Place, task_id: str, everything: bool, as_json: bool) -> int:
    async with place.open(even_if_stopped=True) as fabric:
        task = fabric.task(task_id)
        try:
            tree, trace_url, is_archived = await task.tree(), await task.trace_url(), False
        except TaskGone:
            tree, is_archived = await archived_tree(fabric._session, task_id), True
            ui = trace_ui(fabric._session.settings.trace_ui)
            trace_url = ui and f"{ui}/trace/{tree.status.trace_id}"
    if as_json:
        parts = {part.name: getattr(tree, part.name) for part in fields(tree)}
        print_json({**parts, "trace_url": trace_url, "archived": is_archived})
    else:
        print_tree(tree, everything)
        if is_archived:
            out.print("From the history, which keeps no steps, keys or texts.", style="dim")
        print_link(out, trace_url)
    return 0


def print_link(console: Console, trace_url: str | None) -> None:
    if trace_url:
        console.print(f"Jaeger: {inert(trace_url)}", style="dim")


def print_tree(tree: TaskTree, everything: bool = False) -> None:
    out.print(f"task {tree.status.id}, trace {tree.status.trace_id}", style="dim")
    out.print(_node(tree, tree.status.created_at, everything), soft_wrap=False)


def _is_uneventful(tree: TaskTree) -> bool:
    return tree.status.state == "done" and not tree.milestones and all(map(_is_uneventful, tree.children))


def _label(tree: TaskTree, start: datetime) -> Text:
    status = tree.status
    end = status.since if status.state in _COLOURS else datetime.now(UTC)
    times = f"at +{duration(status.created_at - start)}, took {duration(end - status.created_at)}"
    if status.started_at and status.started_at > status.created_at:
        times += f" (queued {duration(status.started_at - status.created_at)})"
    name = inert(name_of(status.first_address) + (f"[{clip(status.key, 40)}]" if status.key else ""))
    return Text.assemble(
        (name, "bold"), " ", (status.state, _COLOURS.get(status.state, "cyan")), (f" {times}", "dim")
    )


def _lead_in(event: Event) -> str:
    if event.kind == "retry":
        return f"retry after attempt {event.attempt}: "
    return f"handoff from {event.agent} " if event.kind == "handoff" else ""


def _node(tree: TaskTree, start: datetime, everything: bool) -> Tree:
    node, status = Tree(_label(tree, start)), tree.status
    entries: list[tuple[datetime, Tree]] = []
    for event in tree.milestones:
        line = f"+{duration(event.at - start)} {_lead_in(event)}{clip(event.text, 300)}"
        entries.append((event.at, Tree(Text(inert(line), "yellow"))))
    uneventful = Counter[str]()
    for child in tree.children:
        if not everything and _is_uneventful(child):
            uneventful[child.status.first_address] += 1
            if uneventful[child.status.first_address] > _UNFOLDED:
                continue
        entries.append((child.status.created_at, _node(child, start, everything)))
    node.children += [entry for _, entry in sorted(entries, key=lambda timed: timed[0])]
    for address, count in uneventful.items():
        if count > _UNFOLDED:
            node.add(
                Text(
                    f"and {count - _UNFOLDED:,} more at {inert(address)}, each done at its first attempt",
                    "dim",
                )
            )
    for wait in status.waiting_for:
        if wait.kind != "subtask":
            node.add(Text(f"waits for {inert(describe_wait(wait))}", "cyan"))
    if status.state == "failed":
        cause = status.causes[0]
        node.add(Text(inert(f"{cause.reason}: {clip(cause.message, 300)} (task {status.id})"), "red"))
    return node
