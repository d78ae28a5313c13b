"""`reach report`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from reach_fabric.cli.common import AppName, AsJson, DataDir, RedisUrl, finish

if TYPE_CHECKING:
    from reach_fabric.cli.place import Place
    from reach_fabric.protocols.reports import ReportQuery

Filter = Annotated[str | None, typer.Option(help="Only this one.", rich_help_panel="Filters")]
_NAMES = "funnel, failures, latency, tasks, conversations, value, experiments or person."


def _names(typed: str) -> list[str]:
    from reach_fabric.protocols.reports import REPORTS

    return [name for name in REPORTS if name.startswith(typed)]


def report(
    name: Annotated[str, typer.Argument(help=_NAMES, autocompletion=_names)] = "funnel",
    whose: Annotated[str | None, typer.Argument(metavar="[PERSON]", help="The same as --person.")] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(help="channel, template, variant, campaign, agent, action, intent, arm, day or hour."),
    ] = None,
    since: Annotated[str | None, typer.Option(help="24h, 7d, today, a date or a time. Default: 30d.")] = None,
    until: Annotated[str | None, typer.Option(help="The same. A date is included.")] = None,
    channel: Filter = None,
    template: Filter = None,
    variant: Filter = None,
    campaign: Filter = None,
    agent: Filter = None,
    action: Filter = None,
    intent: Filter = None,
    arm: Filter = None,
    person: Filter = None,
    metric: Annotated[str | None, typer.Option(help="What experiments compare. Default: opened.")] = None,
    limit: Annotated[int | None, typer.Option(help="The most rows. Default: 100, or all with --csv.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV that is safe in a spreadsheet.")] = False,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Show what was sent and what came of it, with a chart."""
    from reach_fabric.cli.place import Place

    if as_csv and as_json:
        raise typer.BadParameter("give either --csv or --json")
    if whose and person:
        raise typer.BadParameter("give the person once")
    query: ReportQuery = {
        "by": by,
        "since": since,
        "until": until,
        "channel": channel,
        "template": template,
        "variant": variant,
        "campaign": campaign,
        "agent": agent,
        "action": action,
        "intent": intent,
        "arm": arm,
        "person": whose or person,
        "metric": metric,
        "limit": limit,
    }
    finish(show_report(Place(redis, data_dir, app), name, query, as_csv, as_json), as_json)


async def show_report(place: "Place", name: str, query: "ReportQuery", as_csv: bool, as_json: bool) -> int:
    from reach_fabric.cli.output import err, print_json
    from reach_fabric.cli.report_drawing import draw
    from reach_fabric.fabric.reports.cells import to_csv
    from reach_fabric.fabric.reports.client import report as report_of
    from reach_fabric.protocols.reports import MOST_ROWS

    if as_csv and query.get("limit") is None:
        query = {**query, "limit": MOST_ROWS}
    async with place.open(even_if_stopped=True) as fabric:
        found = await report_of(fabric._session, name, **query)
    if as_csv:
        sys.stdout.buffer.write(to_csv(found))
    else:
        print_json(found) if as_json else draw(found)
    if found.more and not as_json:
        err.print(f"{found.more:,} more rows are past the limit. Raise --limit, or narrow the report.")
    return 0
