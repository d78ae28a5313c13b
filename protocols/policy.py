"""The rules by which the router decides how and when to reach a person. Times are seconds."""

import re
from collections.abc import Mapping, Sequence
from datetime import time
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from reach_fabric.protocols.limits import Replicas
from reach_fabric.protocols.people import spell_timezone
from reach_fabric.protocols.section import Name, Section, Text, fold_case, validate_section
from reach_fabric.protocols.split import Share

T = TypeVar("T")

_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_SPAN = re.compile(r"(\d+(?:\.\d+)?)?\s*([a-z]+?)s?")
_CLOCK = re.compile(r"(\d{1,2})(?:[:.](\d\d)(?::00)?)?\s*(am|pm)?")
DAY = "day"
MOST_GROUPS = 100


def span_seconds(given: Any) -> Any:
    """Also `90s`, `5 min`, `6h`, `2 days`."""
    typed = _SPAN.fullmatch(fold_case(given)) if isinstance(given, str) else None
    if not typed or given.strip().lower().endswith("ms"):
        return given
    unit = next((size for name, size in _UNITS.items() if name.startswith(typed[2])), None)
    return given if unit is None else float(typed[1] or 1) * unit


def _time_of_day(given: Any) -> Any:
    if isinstance(given, time):
        return given.replace(tzinfo=None)
    typed = _CLOCK.fullmatch(fold_case(str(given)))
    if typed:
        hour, minute, half = int(typed[1]), int(typed[2] or 0), typed[3]
        if minute < 60 and (1 <= hour <= 12 if half else (hour, minute) <= (24, 0)):
            return time(hour % 12 + 12 * (half == "pm") if half else hour % 24, minute)
    raise ValueError('a time of day is written as "22:00" or "10pm"')


def _listed(given: Any) -> Any:
    return (
        [item for item in re.split(r"[,\uff0c\u3001\n]", given) if item.strip()]
        if isinstance(given, str)
        else given
    )


def _one_or_many(given: Any) -> Any:
    return [given] if isinstance(given, Mapping) else given


def _check_word(word: str) -> str:
    if not word.strip("* "):
        raise ValueError("a blocked word needs more than `*`")
    return word


def _check_part(name: str) -> str:
    if "/" in name:
        raise ValueError("the name of an experiment or an arm has no '/'")
    return name


_Part = Annotated[Name, Field(max_length=100), AfterValidator(_check_part)]
Span = Annotated[float, BeforeValidator(span_seconds), Field(gt=0, le=366 * 86400)]
TimeOfDay = Annotated[time, BeforeValidator(_time_of_day)]
Several = Annotated[tuple[T, ...], BeforeValidator(_listed)]
Label = Annotated[Text, AfterValidator(str.casefold)]
Weight = Annotated[float, Field(ge=0, le=100)]


class _Rule(Section):
    model_config = ConfigDict(allow_inf_nan=False)


class _Switchable(_Rule):
    """`off` in place of the section turns the rule off."""

    enabled: bool = True

    @model_validator(mode="before")
    @classmethod
    def _accept_a_switch(cls, given: Any) -> Any:
        return {"enabled": given} if isinstance(given, bool | str) else given


class Weights(_Rule):
    health: Weight = 0.5
    latency: Weight = 0.3
    success: Weight = 0.2
    preference: Weight = 0.7
    """For the channel that a person prefers for this intent or priority; half for their second, and so on."""
    order: Weight = 0.2
    """Likewise for the order of their addresses."""
    cost: Weight = 0.15
    """Taken from the dearest channel, and in proportion from the others."""
    response: Weight = 4
    """For the share of messages that the person is expected to open on a channel."""
    urgency: float = Field(default=1, ge=0, le=1)
    """How far `critical` trades cost for speed, and `bulk` speed for cost."""


class Storms(_Switchable):
    after: int = Field(default=3, ge=1, le=1000)
    """Messages that go singly to one person on one channel within `window`."""
    window: Span = 60
    gap: Span = 60
    """Before the first digest. It doubles for each next one."""
    max_gap: Span = 3600

    @model_validator(mode="after")
    def _check_gaps(self) -> Self:
        if self.gap > self.max_gap:
            raise ValueError("gap must not be longer than max_gap")
        return self


class QuietHours(_Switchable):
    start: TimeOfDay = time(22)
    end: TimeOfDay = time(9)
    exempt_tags: Several[Label] = ()
    exempt_intents: Several[Label] = ()

    @model_validator(mode="after")
    def _check_span(self) -> Self:
        if self.start == self.end:
            raise ValueError("start and end are the same. For no quiet hours, write `quiet_hours: off`")
        return self


class Cap(_Rule):
    most: int = Field(ge=1, le=1000)
    per: Annotated[Span | None, BeforeValidator(lambda per: None if fold_case(per) == DAY else per)] = None
    """A sliding window. `day`, the default, is the date in the person's zone."""
    channel: Name | None = None


class Rules(_Rule):
    """What a canary can change for its people."""

    weights: Weights = Weights()
    storms: Storms = Storms()
    quiet_hours: QuietHours = QuietHours()
    caps: Annotated[tuple[Cap, ...], BeforeValidator(_one_or_many)] = ()
    no_repeat: Span | None = None
    """For how long identical content is not sent to a person again."""
    timezone: Annotated[Text, AfterValidator(spell_timezone)] = "UTC"
    """For people who have none."""


class Canary(_Rule):
    share: Share = 0
    """Percent of all people."""
    tags: Several[Label] = ()
    channels: Several[Text] = ()
    """Nobody else is reached on these."""
    policy: dict[str, Any] = Field(default_factory=dict)
    """Changes to the `Rules`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.channels or self.policy):
            raise ValueError("a canary needs `channels` or `policy` to try out")
        return self


class Learning(_Switchable):
    half_life: Span = 60 * 86400
    """After this long, a message counts for half."""
    explores: bool = True
    """Whether a channel of which little is known gets the benefit of the doubt."""
    groups: Annotated[Several[Label], Field(max_length=MOST_GROUPS)] = ()
    """A person's group is the first of these tags that they have. With none listed, it is their first tag."""
    may_use: Several[Text] = ()
    """Channels to which people may be moved although they are dearer or interrupt."""


class Arm(_Rule):
    share: Share | None = None
    """Percent of all people. Arms with none divide the rest."""
    weights: dict[str, Any] = Field(default_factory=dict)
    """Changes to the `Weights`."""


class Experiment(_Rule):
    name: _Part
    arms: dict[_Part, Arm] = Field(min_length=2, max_length=20)

    @property
    def shares(self) -> dict[str, float]:
        given = [arm.share for arm in self.arms.values() if arm.share is not None]
        each = (100 - sum(given)) / max(len(self.arms) - len(given), 1)
        return {name: each if arm.share is None else arm.share for name, arm in self.arms.items()}

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        shares = self.shares.values()
        # Three arms of 33% are meant as thirds.
        if min(shares) < 0 or abs(sum(shares) - 100) > 1:
            raise ValueError("the arms' shares must add up to 100%. An arm with no share takes the rest")
        return self


class Policy(Rules):
    learning: Learning = Learning()
    experiment: Experiment | None = None
    blocked_words: Several[Annotated[Text, AfterValidator(_check_word)]] = ()
    canaries: dict[Name, Canary] = Field(default_factory=dict)
    replicas: Annotated[Replicas, BeforeValidator(Replicas.parse)] = Replicas(1, 1)
    """Of the router."""

    @model_validator(mode="after")
    def _check_replicas(self) -> Self:
        if not self.replicas.most:
            raise ValueError("replicas: the router needs at least 1, or a range such as 0-4")
        return self

    def rules_for(self, canaries: Sequence[str], origin: str = "config") -> Rules:
        """With the changes of these canaries, of which a later one wins. Raises `ConfigError`."""
        merged = self.model_dump(include=set(Rules.model_fields))
        for name in canaries:
            for rule, change in self.canaries[name].policy.items():
                if isinstance(merged.get(rule), dict) and isinstance(change, Mapping):
                    switch = {"enabled": True} if "enabled" in merged[rule] else {}
                    merged[rule] = {**merged[rule], **switch, **change}
                else:
                    merged[rule] = change
        return validate_section(Rules, merged, origin, ["policy", "canaries", *canaries[-1:], "policy"])

    def weights_for(self, arm: str, usual: Weights, origin: str = "config") -> Weights:
        """With the changes of an arm of the experiment. Raises `ConfigError`."""
        assert self.experiment
        merged = {**usual.model_dump(), **self.experiment.arms[arm].weights}
        return validate_section(Weights, merged, origin, ["policy", "experiment", "arms", arm, "weights"])
