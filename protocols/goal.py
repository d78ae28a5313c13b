"""What a send is meant to achieve."""

from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints, model_validator

from reach_fabric.protocols.codec import Terse

MessageT = TypeVar("MessageT", bound=BaseModel)


def _fraction(given: Any) -> Any:
    if isinstance(given, str) and given.strip().endswith("%"):
        return float(given.strip().removesuffix("%")) / 100
    if isinstance(given, int | float) and 1 < given <= 100:
        raise ValueError(f'a rate is at most 1: write {given / 100:g} or "{given:g}%"')
    return given


class Goal(Terse):
    """The router shifts the mix of channels to meet it. Where the two conflict, `cost` wins."""

    open_rate: Annotated[float, BeforeValidator(_fraction), Field(gt=0, le=1)] | None = None
    """The share of messages to be opened, as cheaply as can be."""
    cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The most that a message may cost on average, in the unit of the channels' `cost`."""
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=255)] | None = None
    """Sends of one name are counted together. A campaign is counted on its own."""

    @model_validator(mode="after")
    def _require_an_aim(self) -> Self:
        if self.open_rate is None and self.cost is None:
            raise ValueError("a goal needs an open_rate, a cost or both")
        return self


def with_goal_named(message: MessageT, name: str) -> MessageT:
    """Unless it has no goal, or one with a name."""
    goal: Goal | None = getattr(message, "goal", None)
    if goal is None or goal.name:
        return message
    return message.model_copy(update={"goal": goal.model_copy(update={"name": name})})
