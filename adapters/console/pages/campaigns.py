"""Campaigns, with their progress."""

from fastapi import Response

from reach_fabric.adapters.console.visit import PAGE_SIZE, Visit
from reach_fabric.fabric.audiences.client import MOST_LISTED
from reach_fabric.protocols.errors import Rejected


async def show(visit: Visit) -> Response:
    skip = visit.place()
    found = await visit.fabric.campaigns.list(limit=min(skip + PAGE_SIZE + 1, MOST_LISTED))
    return await visit.show(
        "campaigns", campaigns=found[skip : skip + PAGE_SIZE], has_more=len(found) > skip + PAGE_SIZE
    )


async def act(visit: Visit) -> Response:
    campaigns, given = visit.fabric.campaigns, visit.request.path_params
    changes = {"pause": campaigns.pause, "resume": campaigns.resume, "cancel": campaigns.cancel}
    if given["action"] not in changes:
        raise Rejected("a campaign can be paused, resumed or cancelled")
    return await visit.go_back(given["action"] if await changes[given["action"]](given["id"]) else "nothing")
