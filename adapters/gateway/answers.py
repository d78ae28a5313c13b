"""Answers as JSON, and each error as its HTTP status."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import pydantic_core
from starlette.responses import Response

from reach_fabric.protocols.errors import ConfigError, ReachError, Rejected, TaskGone, Unconfirmed
from reach_fabric.protocols.gateway import Forbidden
from reach_fabric.protocols.wording import clip

logger = logging.getLogger("reach_fabric")

JSON, JSON_LINES = "application/json", "application/x-ndjson"

encode = msgspec.json.Encoder(enc_hook=pydantic_core.to_jsonable_python).encode

_STATUSES = {"conflict": 409, "stopping": 409, "unknown": 404, "full": 503, "unavailable": 503}


class Problem(msgspec.Struct, omit_defaults=True):
    code: str
    message: str
    task_id: str | None = None


INTERNAL = Problem("internal", "the request failed inside the gateway, whose log says why")


@dataclass(frozen=True)
class ErrorAnswer:
    error: Problem


@dataclass(frozen=True)
class Changed:
    changed: bool


class Refusal(ReachError):
    """An error with a status of its own."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers


def too_fast(seconds: float, message: str) -> Refusal:
    return Refusal(429, "too_many_requests", message, {"retry-after": str(math.ceil(seconds))})


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(value), status, {"cache-control": "no-store", **(headers or {})}, JSON)


def problem_of(error: Exception) -> tuple[int, Problem]:
    message = clip(str(error), 2000)
    match error:
        case Refusal():
            return error.status, Problem(error.code, message)
        case Forbidden():
            return 403, Problem("forbidden", message)
        case Rejected():
            return _STATUSES.get(error.code, 400), Problem(error.code, message)
        case ConfigError():
            return 400, Problem("not_configured", message)
        case TaskGone():
            return 404, Problem("gone", message)
        case Unconfirmed():
            message = "Redis did not answer, so this may or may not be stored"
            return 503, Problem("unconfirmed", message, error.task_id or None)
    logger.error("a request to the gateway failed", exc_info=error)
    return 500, INTERNAL


def error_response(error: Exception) -> Response:
    status, problem = problem_of(error)
    headers = error.headers if isinstance(error, Refusal) else {"retry-after": "1"} if status == 503 else None
    return json_response(ErrorAnswer(problem), status, headers)
