"""`reach campaign`."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach_fabric.cli.common import AppName, AsJson, DataDir, RedisUrl, finish

if TYPE_CHECKING:
    from reach_fabric.fabric.audiences.client import Campaigns

campaign = typer.Typer(help="Count an audience, send to it, and follow or steer that.", no_args_is_help=True)

Audience = Annotated[str, typer.Argument(help='Such as "vip and not active in the last 30 days".')]
CampaignId = Annotated[str, typer.Argument(metavar="ID")]
Follow = Annotated[bool, typer.Option(help="Show its progress until it ends. Ctrl-C only stops that.")]


def _run(
    work: Callable[["Campaigns"], Awaitable[int]],
    redis: str | None,
    data_dir: Path | None,
    app: str | None,
    as_json: bool,
    even_if_stopped: bool = True,
) -> None:
    from reach_fabric.cli.place import Place

    async def run() -> int:
        async with Place(redis, data_dir, app).open(even_if_stopped=even_if_stopped) as fabric:
            return await work(fabric.campaigns)

    finish(run(), as_json)


@campaign.command()
def count(
    audience: Audience,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Count the people in an audience."""
    from reach_fabric.cli.campaign_views import show_count

    _run(lambda campaigns: show_count(campaigns, audience, as_json), redis, data_dir, app, as_json)


@campaign.command()
def send(
    audience: Audience,
    text: Annotated[
        str | None, typer.Argument(help="Text, or a Message as JSON; - reads standard input.")
    ] = None,
    as_text: Annotated[
        bool, typer.Option("--text", help="Take it as text even if it reads as JSON.")
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="The text is Markdown.")] = False,
    title: str | None = None,
    template: Annotated[str | None, typer.Option(help="In place of a text.")] = None,
    params: Annotated[list[str] | None, typer.Option("--param", metavar="NAME=VALUE")] = None,
    intent: Annotated[str | None, typer.Option(help="As preferences and unsubscribes name it.")] = None,
    channels: Annotated[list[str] | None, typer.Option("--channel", help="Allow only these.")] = None,
    priority: Annotated[str, typer.Option(help="Of each send.")] = "bulk",
    delay: Annotated[float | None, typer.Option(help="Seconds until the first send.")] = None,
    deadline: Annotated[float | None, typer.Option(help="Seconds after which nothing more is sent.")] = None,
    idempotency_key: Annotated[str | None, typer.Option(help="A repeat within a day sends nothing.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not count and ask first.")] = False,
    follow: Follow = True,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Send a message to everyone in an audience."""
    from reach_fabric.cli.campaign_views import show
    from reach_fabric.cli.payloads import read_message
    from reach_fabric.fabric.target import message_codec

    pairs = [param.partition("=") for param in params or ()]
    if not all(name and sign for name, sign, _ in pairs):
        raise typer.BadParameter("write NAME=VALUE", param_hint="--param")
    if text == "-" and not yes:
        raise typer.BadParameter("standard input cannot also answer the question, so pass --yes")
    given = sys.stdin.read() if text == "-" else text
    fields = {
        "title": title,
        "template": template,
        "params": {name: value for name, _, value in pairs},
        "intent": intent,
        "channels": channels,
    }
    options: Any = {
        "priority": priority,
        "delay": delay,
        "deadline": deadline,
        "idempotency_key": idempotency_key,
    }

    async def work(campaigns: "Campaigns") -> int:
        body = read_message(given, as_text or markdown)
        whole = body if isinstance(body, dict) else {"markdown" if markdown else "text": body or None}
        message = message_codec().validate(whole | {name: value for name, value in fields.items() if value})
        if not yes:
            typer.confirm(f"Send it to {await campaigns.count(audience):,} people?", abort=True, err=True)
        return await show(
            campaigns, (await campaigns.start(audience, message, **options)).id, follow, as_json
        )

    _run(work, redis, data_dir, app, as_json, even_if_stopped=False)


@campaign.command("list")
def list_campaigns(
    limit: int = 20,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """List the latest campaigns."""
    from reach_fabric.cli.campaign_views import show_list

    _run(lambda campaigns: show_list(campaigns, limit, as_json), redis, data_dir, app, as_json)


@campaign.command()
def status(
    campaign_id: CampaignId,
    follow: Follow = False,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Show how a campaign stands."""
    from reach_fabric.cli.campaign_views import show

    _run(
        lambda campaigns: show(campaigns, campaign_id, follow, as_json),
        redis,
        data_dir,
        app,
        as_json,
        not follow,
    )


@campaign.command()
def rerun(
    campaign_id: CampaignId,
    follow: Follow = True,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Send a campaign's message to the members that it missed."""
    from reach_fabric.cli.campaign_views import show

    async def work(campaigns: "Campaigns") -> int:
        return await show(campaigns, (await campaigns.rerun(campaign_id)).id, follow, as_json)

    _run(work, redis, data_dir, app, as_json, even_if_stopped=False)


def _add_steering(name: str, about: str) -> None:
    @campaign.command(name, help=about)
    def steer(
        campaign_id: CampaignId,
        redis: RedisUrl = None,
        data_dir: DataDir = None,
        app: AppName = None,
        as_json: AsJson = False,
    ) -> None:
        from reach_fabric.cli.campaign_views import show_change

        async def work(campaigns: "Campaigns") -> int:
            changed = await getattr(campaigns, name)(campaign_id)
            return show_change(await campaigns.get(campaign_id), changed, as_json)

        _run(work, redis, data_dir, app, as_json)


_add_steering("pause", "Send nothing more of a campaign until it is resumed.")
_add_steering("resume", "Go on with a paused campaign.")
_add_steering("cancel", "End a campaign and its open sends.")
