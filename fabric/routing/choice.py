"""Which of a person's channels can carry a message, and which is best. Pure functions."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from reach_fabric.fabric.delivery.isolation import barrier
from reach_fabric.fabric.routing.case import Case
from reach_fabric.fabric.routing.fitting import lack_of
from reach_fabric.fabric.routing.goals import overspends, prices
from reach_fabric.fabric.routing.guards import cap_reached
from reach_fabric.fabric.routing.learning import estimates_for, outlook
from reach_fabric.protocols.address import CHANNEL
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.goal import Goal
from reach_fabric.protocols.policy import Cap, Weights

_FAIR_LATENCY = 2.0
"""Seconds for a send that earns half the points for latency."""
_URGENCY = {"critical": 1, "normal": 0, "bulk": -1}
_USUAL_WEIGHTS = Weights()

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
    is_rationed: bool = False
    """A cheaper one could take it, so this one must stay within the goal's ceiling."""
    overspends: bool = False
    displaces: str | None = None
    """The channel that fixed weights alone would choose."""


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
    lack = lack_of(case, channel)
    if lack and lack.fatal:
        return Option(channel, Bar("content", lack.reason))
    return Option(channel, _delayed(case, channel, heeds_caps, is_copy), lack.reason if lack else None)


def _parts(case: Case, channel: str, dearest: float, preferred: Sequence[str]) -> dict[str, float]:
    weights, person, delivery = case.cohort.rules.weights, case.person, case.delivery
    known = case.health.get(CHANNEL + channel)
    success = known.success_rate if known else None
    latency = known.latency if known else None
    # Only a send closes a breaker. That falls to mail that is in no hurry, once the failures are old.
    is_suspect = channel in case.view.ailing and (success is not None or delivery.priority == "critical")
    urgency = weights.urgency * _URGENCY[delivery.priority]
    cost = case.settings.channels[channel].abilities.cost
    return {
        "health": 0 if is_suspect else weights.health,
        "latency": weights.latency * (1 + urgency) / (1 + (latency or 0) / _FAIR_LATENCY),
        "success": weights.success * (1 if success is None else success),
        "preference": weights.preference / (preferred.index(channel) + 1) if channel in preferred else 0,
        "order": weights.order / (list(person.addresses).index(channel) + 1),
        "cost": -weights.cost * (1 - urgency) * cost / dearest if cost else 0,
    }


def _ration(case: Case, goal: Goal, options: list[Option], weight: float) -> None:
    costs = {option.channel: case.settings.channels[option.channel].abilities.cost for option in options}
    price, cheapest = prices(case, goal, costs), min(costs.values())
    for option in options:
        option.parts["goal"] = -weight * price[option.channel]
        option.is_rationed = goal.cost is not None and costs[option.channel] > cheapest
        option.overspends = option.is_rationed and overspends(case, goal, costs[option.channel])


def _steer(case: Case, options: list[Option]) -> bool:
    """Add what was learned, and a goal's price, to options that fixed weights have ranked. False if none."""
    goal = case.delivery.message.goal if case.delivery.priority != "critical" else None
    weight = case.cohort.rules.weights.response if case.settings.policy.learning.enabled else 0
    if goal:
        weight = weight or _USUAL_WEIGHTS.response
    elif not (weight and case.groups):
        return False
    estimates = estimates_for(case, [option.channel for option in options])
    if credited := outlook(case, estimates, [option.channel for option in options if option.cuts]):
        for option in options:
            rate, more = credited[option.channel]
            option.parts["response"], option.parts["doubt"] = weight * rate, weight * more
    if goal:
        _ration(case, goal, options, weight)
    for option in options:
        option.score = sum(option.parts.values())
    return True


def _place(channel: str, among: Sequence[str]) -> int:
    return among.index(channel) if channel in among else len(among)


def _rank(case: Case, options: list[Option]) -> None:
    channels, message, weights = case.settings.channels, case.delivery.message, case.cohort.rules.weights
    dearest = max(channels[option.channel].abilities.cost for option in options)
    preferred = case.person.preferred(message.intent, case.delivery.priority)
    for option in options:
        option.parts = _parts(case, option.channel, dearest, preferred)
        option.score = sum(option.parts.values())
    chosen = case.route.channels or ([case.via] if case.via else [])

    def standing(option: Option) -> tuple[float, ...]:
        return (
            weights.health > 0 and not option.parts["health"],
            _place(option.channel, chosen) if chosen else 0,
            not channels[option.channel].abilities.confirms(message.until),
            _place(option.channel, preferred) if preferred and weights.preference else 0,
            option.overspends,
            -option.score,
        )

    options.sort(key=standing)
    usual = options[0]
    if len(options) == 1 or usual.channel in chosen or any(option.channel in preferred for option in options):
        return
    if _steer(case, options):
        options.sort(key=standing)
        options[0].displaces = None if options[0] is usual else usual.channel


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
