"""Splitting people into groups that stay the same in every process and on every day."""

import math
from collections.abc import Mapping
from hashlib import sha256
from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def without_percent_sign(given: Any) -> Any:
    return given.strip().removesuffix("%").strip() if isinstance(given, str) else given


Share = Annotated[float, BeforeValidator(without_percent_sign), Field(ge=0, le=100, allow_inf_nan=False)]


def place_of(name: str, person: str) -> float:
    """From 0 up to 1, evenly over people, and unrelated to their place under another name."""
    return int.from_bytes(sha256(f"{name}\0{person}".encode()).digest()[:6]) / 2**48


def arm_of(experiment: str, person: str, shares: Mapping[str, float]) -> str:
    """Shares are relative. Adding an arm, or raising its share, moves people only to that arm."""

    def finish(arm: str) -> float:
        # Of exponential clocks, each rings first in proportion to its rate.
        return -math.log1p(-place_of(f"{experiment}\0{arm}", person)) / shares[arm]

    return min((arm for arm in shares if shares[arm] > 0), key=finish)
