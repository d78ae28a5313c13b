"""What `reach campaign` prints. Each function gives the exit code."""

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from reach_fabric.cli.common import TASK_FAILED
from reach_fabric.cli.output import err, out, print_json
from reach_fabric.fabric.audiences.client import Campaigns
from reach_fabric.protocols.campaigns import Campaign
from reach_fabric.protocols.wording import clip, inert


def _standing(campaign: Campaign) -> str:
    if campaign.state == "freezing":
        return "freezing its members"
    held = f", {campaign.held:,} held" if campaign.held else ""
    waits = f"; it waits for {campaign.waits_for}" if campaign.waits_for else ""
    return f"{campaign.state}: {campaign.counts}{held}{waits}"


async def show_count(campaigns: Campaigns, audience: str, as_json: bool) -> int:
    members = await campaigns.count(audience)
    print_json({"members": members}) if as_json else out.print(f"{members:,}")
    return 0


async def show_list(campaigns: Campaigns, limit: int, as_json: bool) -> int:
    found = await campaigns.list(limit)
    if as_json:
        print_json({"campaigns": found})
        return 0
    table = Table(box=None, pad_edge=False)
    table.add_column("id", min_width=32)
    for name in ("audience", "message", "state"):
        table.add_column(name)
    for one in found:
        table.add_row(one.id, inert(clip(one.audience, 60)), inert(clip(one.title, 40)), _standing(one))
    out.print(table if found else "There are no campaigns.")
    return 0


def show_change(campaign: Campaign, changed: bool, as_json: bool) -> int:
    if as_json:
        print_json({"changed": changed, "campaign": campaign})
    else:
        out.print(_standing(campaign) if changed else f"Nothing changed. It is {_standing(campaign)}")
    return 0


async def show(campaigns: Campaigns, campaign_id: str, follow: bool, as_json: bool) -> int:
    """As JSON, there is a line for each change."""
    campaign = await campaigns.get(campaign_id)
    if as_json and follow:
        async for campaign in campaigns.watch(campaign_id):
            print_json(campaign)
    elif as_json:
        print_json(campaign)
    else:
        out.print(f"campaign {campaign.id} to {inert(campaign.audience)}")
        campaign = await _follow(campaigns, campaign) if follow else campaign
        out.print(_standing(campaign))
        _advise(campaign)
    return TASK_FAILED if follow and campaign.state != "done" else 0


async def _follow(campaigns: Campaigns, campaign: Campaign) -> Campaign:
    campaign_id = campaign.id
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as progress:
        bar, logged = progress.add_task("", total=None), None
        async for campaign in campaigns.watch(campaign_id):
            counts = campaign.counts
            progress.update(
                bar, total=counts.members or None, completed=counts.ended, description=_standing(campaign)
            )
            # A log gets a line for each tenth.
            if (
                progress.disable
                and campaign.is_open
                and logged != (step := (campaign.state, int(campaign.fraction * 10)))
            ):
                err.print(_standing(campaign))
                logged = step
    return campaign


def _advise(campaign: Campaign) -> None:
    if campaign.state == "failed":
        out.print(f"`reach status {campaign.id}` says why.")
    if campaign.failures:
        out.print(f"`reach status {campaign.failures[0]}` says why one of its sends failed.")
    if not campaign.is_open and campaign.counts.missed > campaign.counts.dropped:
        out.print(f"`reach campaign rerun {campaign.id}` sends it to those it missed.")
