"""Which of a person's channels can carry a message, and which is best. Pure functions."""

from typing import Literal

from msgspec import Struct

from reach_fabric.fabric.content.prepare import shortfall
from reach_fabric.fabric.delivery.isolation import barrier
from reach_fabric.fabric.routing.case import Case
from reach_fabric.fabric.routing.guards import cap_reached
from reach_fabric.protocols.address import CHANNEL
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.policy import Cap

_FAIR_LATENCY = 2.0
"""Seconds for a send that earns half the points for latency."""
_URGENCY = {"critical": 1, "normal": 0, "bulk": -1}

Rule = Literal[
    "allowed", "canary", "test", "consent", "address", "content", "cap", "quota", "breaker", "failure"
]
_AILMENTS: dict[str, tuple[Rule, str]] = {
    "down": ("breaker", "it is down"),
    "throttled": ("breaker", "its provider has asked for a pause"),
    "quota": ("quota", "its daily quota is used up"),
}


class Bar(Struct, frozen=True, gc=False):
    rule: Rule
    reason: str
    until: int | None = None
    """None for good; 0 for as long as an outage lasts."""


class Option(Struct, gc=False):
    channel: str
    bar: Bar | None = None
    cuts: str | None = None
    """Why it cannot carry the whole message."""
    score: float = 0
    parts: dict[str, float] = {}
    """What the score is the sum of."""


def forbidden(case: Case, message: Message, rerouted: list[str] | None, channel: str) -> Bar | None:
    """Why this message may never go to this person on this channel."""
    person, settings = case.person, case.settings
    if message.channels and channel not in message.channels:
        return Bar("allowed", "the message does not allow it")
    if rerouted is not None and channel not in rerouted:
        return Bar("allowed", "a gate chose other channels")
    if channel in case.cohort.withheld:
        return Bar("canary", f"it is only for the canary {case.cohort.withheld[channel]}")
    if why := barrier(message, settings.environment, settings.channels[channel].test, person.test):
        return Bar("test", why)
    if person.is_unsubscribed(channel, message.intent):
        return Bar("consent", "they have unsubscribed")
    if channel in person.suppressed:
        return Bar("address", "their address is suppressed")
    return None


def _describe(cap: Cap) -> str:
    span = f"in {cap.per / 3600:.3g} h" if cap.per else "for the day"
    return f"they have had their {cap.most} {span}{' on it' if cap.channel else ''}"


def _delayed(case: Case, channel: str, heeds_caps: bool, is_copy: bool) -> Bar | None:
    route, rules, view = case.route, case.cohort.rules, case.view
    if heeds_caps and rules.caps:
        reached = cap_reached(rules, case.person, case.ledger, channel, view.now, is_copy)
        if reached:
            return Bar("cap", _describe(reached[1]), reached[0])
    if route.resting.get(channel, 0) > view.now:
        return Bar("failure", "it asked for a pause", route.resting[channel])
    ailment = view.ailing.get(channel)
    if ailment and ailment.kind != "probing":
        return Bar(*_AILMENTS[ailment.kind], ailment.ends)
    if channel in route.failed:
        return Bar("failure", "it has just failed", 0)
    return None


def _option(case: Case, channel: str, heeds_caps: bool, is_copy: bool) -> Option:
    if bar := forbidden(case, case.delivery.message, case.route.channels, channel):
        return Option(channel, bar)
    if channel in case.route.refused:
        return Option(channel, Bar("failure", case.route.refused[channel]))
    settings = case.settings
    lack = shortfall(
        case.delivery, channel, settings.channels[channel].abilities, settings.callbacks.public_url
    )
    if lack and lack.fatal:
        return Option(channel, Bar("content", lack.reason))
    return Option(channel, _delayed(case, channel, heeds_caps, is_copy), lack.reason if lack else None)


def _parts(case: Case, channel: str, dearest: float) -> dict[str, float]:
    weights, person, delivery = case.cohort.rules.weights, case.person, case.delivery
    known = case.health.get(CHANNEL + channel)
    success = known.success_rate if known else None
    latency = known.latency if known else None
    # Only a send closes a breaker. That falls to mail that is in no hurry, once the failures are old.
    is_suspect = channel in case.view.ailing and (success is not None or delivery.priority == "critical")
    urgency = weights.urgency * _URGENCY[delivery.priority]
    preferred = person.preferred(delivery.message.intent, delivery.priority)
    cost = case.settings.channels[channel].abilities.cost
    return {
        "health": 0 if is_suspect else weights.health,
        "latency": weights.latency * (1 + urgency) / (1 + (latency or 0) / _FAIR_LATENCY),
        "success": weights.success * (1 if success is None else success),
        "preference": weights.preference / (preferred.index(channel) + 1) if channel in preferred else 0,
        "order": weights.order / (list(person.addresses).index(channel) + 1),
        "cost": -weights.cost * (1 - urgency) * cost / dearest if cost else 0,
    }


def _rank(case: Case, options: list[Option]) -> None:
    channels, until = case.settings.channels, case.delivery.message.until
    dearest = max(channels[option.channel].abilities.cost for option in options)
    for option in options:
        option.parts = _parts(case, option.channel, dearest)
        option.score = sum(option.parts.values())
    chosen = case.route.channels or ([case.via] if case.via else [])
    heeds_health = case.cohort.rules.weights.health > 0
    options.sort(
        key=lambda option: (
            heeds_health and not option.parts["health"],
            chosen.index(option.channel) if option.channel in chosen else len(chosen),
            not channels[option.channel].abilities.confirms(until),
            -option.score,
        )
    )


def survey(case: Case, *, heeds_caps: bool, is_copy: bool = False, scores_one: bool = False) -> list[Option]:
    """The person's channels that the message has not used: the open ones, best first, then the rest."""
    known, used = case.settings.channels, case.route.used
    options = [
        _option(case, channel, heeds_caps, is_copy)
        for channel in case.person.addresses
        if channel in known and channel not in used
    ]
    if len(options) == 1 and not scores_one:
        return options
    usable = [option for option in options if not option.bar]
    if usable:
        _rank(case, usable)
    return usable + [option for option in options if option.bar]
