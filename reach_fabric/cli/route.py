"""`reach route`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from reach_fabric.cli.common import AppName, AsJson, DataDir, RedisUrl, finish

if TYPE_CHECKING:
    from reach_fabric.cli.place import Place
    from reach_fabric.fabric.routing.explain import Explanation

_OUTCOMES = {
    "send": "would be sent",
    "hold": "would be held",
    "drop": "would be dropped",
    "fail": "would fail",
}


def route(
    person: Annotated[str, typer.Argument(help="A person's id, or person:ID.")],
    message: Annotated[
        str, typer.Argument(help="Plain text, a Message as JSON, or - for standard input.")
    ] = "Hello",
    priority: Annotated[str, typer.Option(help="critical, normal or bulk.")] = "normal",
    intent: Annotated[str | None, typer.Option(help="Why it is sent.")] = None,
    text: Annotated[bool, typer.Option("--text", help="Take it as text even if it reads as JSON.")] = False,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Explain how a message would reach a person now. Nothing is sent or counted, and no gate is asked."""
    from reach_fabric.cli.place import Place

    given = sys.stdin.read() if message == "-" else message
    finish(show_route(Place(redis, data_dir, app), person, given, priority, intent, as_json, text), as_json)


async def show_route(
    place: "Place",
    person: str,
    given: str,
    priority: str,
    intent: str | None,
    as_json: bool,
    as_text: bool = False,
) -> int:
    from reach_fabric.cli.output import print_json
    from reach_fabric.cli.payloads import read_message
    from reach_fabric.fabric.routing.explain import explain
    from reach_fabric.protocols.address import PERSON

    payload = read_message(given, as_text)
    if intent:
        payload = {**(payload if isinstance(payload, dict) else {"text": payload}), "intent": intent}
    async with place.open(even_if_stopped=True) as fabric:
        found = await explain(fabric, PERSON + person.removeprefix(PERSON), payload, priority.strip().lower())
    print_json(found) if as_json else _show(found)
    return 0


def _show(found: "Explanation") -> None:
    from rich.table import Table

    from reach_fabric.cli.output import out
    from reach_fabric.protocols.wording import inert

    where = f" on {found.channel}" if found.channel and found.outcome == "send" else ""
    out.print(inert(f"A message to {found.person} {_OUTCOMES[found.outcome]}{where}: {found.reason}."))
    if found.whole_on:
        out.print(f"It would be cut there, and go whole on {found.whole_on}.")
    if found.canaries:
        out.print(inert(f"Canaries: {', '.join(found.canaries)}"))
    if found.arm:
        out.print(inert(f"Experiment: {found.arm}"))
    if not found.candidates:
        return
    parts = list(found.candidates[0].parts)
    table = Table("channel", box=None, pad_edge=False)
    for heading in ["score", *parts]:
        table.add_column(heading, justify="right")
    for candidate in found.candidates:
        figures = [] if candidate.score is None else [candidate.score, *candidate.parts.values()]
        table.add_row(candidate.channel, *([f"{figure:.2f}" for figure in figures] or ["-"]))
    out.print()
    # A narrow terminal may wrap the lines, but no figure or heading is cut.
    table.width = out.measure(table, options=out.options.update_width(1000)).maximum
    out.print(table, crop=False)
    for candidate in found.candidates:
        if candidate.reason:
            verdict = "is ruled out" if candidate.barred_by else "would cut it"
            out.print(inert(f"{candidate.channel} {verdict}: {candidate.reason}"))
    if found.responses:
        _show_responses(found)
    if (goal := found.goal) and goal.cost is not None:
        opens = f"{_percent(goal.open_rate)} opened and {_percent(goal.expected_open_rate)} expected, "
        so_far = (
            f"{goal.messages:,.0f} messages, {'' if goal.open_rate is None else opens}{goal.cost:.3g} each"
        )
        out.print()
        out.print(inert(f"Goal {goal.name}: {so_far}"))


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.0%}"


def _show_responses(found: "Explanation") -> None:
    from rich.table import Table

    from reach_fabric.cli.output import out
    from reach_fabric.protocols.wording import inert

    table = Table("channel", box=None, pad_edge=False)
    group = inert(f"group {found.group}") if found.group else "everyone"
    for heading in ("sent", "opened", group, "expected"):
        table.add_column(heading, justify="right")
    for one in found.responses:
        counts = ("-", "-") if one.rate is None else (f"{one.sent:.1f}", f"{one.opened:.1f}")
        table.add_row(one.channel, *counts, _percent(one.group_rate), _percent(one.rate))
    out.print()
    out.print(table)
    for one in found.responses:
        if one.rate is None:
            out.print(f"{one.channel} cannot report opens, which does not count against it")
