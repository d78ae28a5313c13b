"""The routes of audiences and campaigns."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from reach_fabric.adapters.gateway.answers import JSON, Changed, Refusal, json_response
from reach_fabric.adapters.gateway.door import Door, Gateway, caller_of, needs
from reach_fabric.adapters.gateway.schema import returns, takes
from reach_fabric.adapters.gateway.submitting import checked, idempotency_key
from reach_fabric.fabric.audiences.client import MOST_LISTED, Campaigns
from reach_fabric.fabric.client.submission import Moment, Submission, Text
from reach_fabric.fabric.target import target_named
from reach_fabric.protocols.address import AUDIENCE
from reach_fabric.protocols.campaigns import Campaign
from reach_fabric.protocols.envelope import Priority
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.wording import explain

router = APIRouter(prefix="/v1", tags=["campaigns"], dependencies=[needs("campaigns")])


class Audience(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    audience: Text = Field(examples=["active in the last 30 days and not in the last 7"])

    @property
    def address(self) -> str:
        return AUDIENCE + self.audience.removeprefix(AUDIENCE)


class NewCampaign(Audience):
    message: Text | dict[str, Any]
    idempotency_key: Text | None = None
    priority: Priority | None = Field(None, description="Of each send. The default is bulk.")
    delay: Moment | None = None
    deadline: Moment | None = None
    progress_to: Text | None = None


@dataclass(frozen=True)
class AudienceSize:
    members: int


@dataclass(frozen=True)
class CampaignList:
    campaigns: list[Campaign]


BodyT = TypeVar("BodyT", bound=Audience)


async def _body(request: Request, model: type[BodyT]) -> BodyT:
    try:
        return model.model_validate_json(await request.body())
    except ValidationError as error:
        raise Refusal(422, "invalid", explain(error)) from None


def _campaigns(request: Request) -> Campaigns:
    return caller_of(request).fabric.campaigns


async def _require_its_audience(request: Request, campaign_id: str) -> None:
    """The token that started it may have been replaced by a narrower one."""
    caller, address = caller_of(request), AUDIENCE + (await _campaigns(request).get(campaign_id)).audience
    # A campaign has its audience in one spelling, and the token as it was typed.
    for allowed in caller.grant.to or ():
        with suppress(Rejected):
            if target_named(allowed).address == address:
                return
    caller.require_address(address)


@router.post("/audiences/count", responses=returns(AudienceSize), openapi_extra=takes(Audience, JSON))
async def count_audience(request: Request) -> Response:
    """How many people it has now."""
    given = await _body(request, Audience)
    caller_of(request).require_address(given.address)
    return json_response(AudienceSize(await _campaigns(request).count(given.address)))


@router.post(
    "/campaigns", status_code=202, responses=returns(Campaign, 202), openapi_extra=takes(NewCampaign, JSON)
)
async def start_campaign(request: Request) -> Response:
    """Send a message to an audience. The campaign's id is also that of its task."""
    given, fabric, headers = (
        await _body(request, NewCampaign),
        caller_of(request).fabric,
        dict(request.headers.raw),
    )
    options = given.model_dump(exclude={"audience", "message"}, exclude_unset=True)
    submission = Submission(to=given.address, payload=given.message, **options)
    task = await fabric._submit(checked(fabric, submission, idempotency_key(headers), headers))
    return json_response(await fabric.campaigns.get(task.id), 202)


@router.get("/campaigns", responses=returns(CampaignList))
async def list_campaigns(
    request: Request, limit: Annotated[int, Query(ge=1, le=MOST_LISTED)] = 50
) -> Response:
    """The newest first."""
    return json_response(CampaignList(await _campaigns(request).list(limit)))


@router.get("/campaigns/{campaign_id}", responses=returns(Campaign))
async def get_campaign(request: Request, campaign_id: str) -> Response:
    return json_response(await _campaigns(request).get(campaign_id))


@router.post("/campaigns/{campaign_id}/pause", responses=returns(Changed))
async def pause_campaign(request: Request, campaign_id: str) -> Response:
    """Send nothing more until it is resumed."""
    return json_response(Changed(await _campaigns(request).pause(campaign_id)))


@router.post("/campaigns/{campaign_id}/resume", responses=returns(Changed))
async def resume_campaign(request: Request, campaign_id: str) -> Response:
    await _require_its_audience(request, campaign_id)
    return json_response(Changed(await _campaigns(request).resume(campaign_id)))


@router.post("/campaigns/{campaign_id}/cancel", responses=returns(Changed))
async def cancel_campaign(request: Request, campaign_id: str) -> Response:
    """End it and its open sends."""
    return json_response(Changed(await _campaigns(request).cancel(campaign_id)))


@router.post("/campaigns/{campaign_id}/rerun", status_code=202, responses=returns(Campaign, 202))
async def rerun_campaign(request: Request, campaign_id: str) -> Response:
    """Start a campaign for the members that this one missed."""
    await _require_its_audience(request, campaign_id)
    campaigns = _campaigns(request)
    return json_response(await campaigns.get((await campaigns.rerun(campaign_id)).id), 202)


@asynccontextmanager
async def open_door(gateway: Gateway) -> AsyncIterator[Door]:
    yield Door(router)
