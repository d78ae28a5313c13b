"""A task's question to its caller, for callers that use the plain HTTP API."""

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from reach_fabric.adapters.gateway.answers import Changed, json_response
from reach_fabric.adapters.gateway.schema import returns
from reach_fabric.adapters.gateway.tasks import task_of
from reach_fabric.fabric.client.asked import Asked

router = APIRouter(prefix="/v1/tasks", tags=["tasks"])


@dataclass(frozen=True)
class TaskQuestion:
    question: Asked | None


class TaskAnswer(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    answer: Any = Field(description="Text, a choice, or a value that fits the question's schema.")
    cursor: int | None = Field(
        None, description="The question's, so that a repeat cannot answer the next one."
    )


@router.get("/{task_id}/question", responses=returns(TaskQuestion))
async def get_task_question(request: Request, task_id: str) -> Response:
    """What it is asking of its caller, if anything."""
    return json_response(TaskQuestion(await task_of(request, task_id).question()))


@router.post("/{task_id}/answer", responses=returns(Changed))
async def answer_task(request: Request, task_id: str, given: TaskAnswer) -> Response:
    """Answer that question."""
    await task_of(request, task_id).answer(given.answer, cursor=given.cursor)
    return json_response(Changed(True))
