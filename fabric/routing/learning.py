"""How likely a person is to open a message on each channel, and what that adds to its score. Pure functions.

lua/core/responses.lua keeps the figures.
"""

import math
from collections.abc import Iterable, Sequence

from msgspec import Struct

from reach_fabric.fabric.content.tracking import tracks_opens
from reach_fabric.fabric.routing.case import Case
from reach_fabric.fabric.store.routes import Count, Counts, Watch
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.split import place_of

_EVERYONE = ""
_ASSUMED = 0.3
"""The open rate where nothing is known."""
_TRUST_IN_ASSUMED, _TRUST_IN_ALL_CHANNELS, _TRUST_IN_EVERYONE, _TRUST_IN_GROUP = 10, 10, 20, 3
"""For how many messages each rate counts, as the starting point of the next."""
_OPTIMISM = 0.75
"""In standard deviations."""
_TELLING, _IGNORED = 1.5, 4.5
"""Between whole numbers, since counts fade: one message says nothing, and five unopened ones say enough."""
_SCOUTS, _SCOUTED = 0.1, 50
"""The share of people who try a channel that is new to everyone, and the messages that it takes."""

_NONE = Count()
_NO_COUNTS: Counts = {}


class Estimate(Struct, frozen=True, gc=False):
    rate: float
    doubt: float
    """The rate's standard deviation."""
    group_rate: float
    own: Count
    is_seen: bool
    """Whether an open of this message would be reported."""
    is_known: bool
    """Whether an open of this message or of earlier ones could be."""


def group_of(case: Case) -> str | None:
    tags, listed = case.person.tags, case.settings.policy.learning.groups
    return next((tag for tag in listed or tags if tag in tags), None)


def _sees_opens(case: Case, message: Message, channel: str) -> bool:
    settings = case.settings
    abilities = settings.channels[channel].abilities
    return "read" in abilities.receipts or tracks_opens(
        message, abilities, settings.templates, settings.callbacks.public_url
    )


def _shrunk(count: Count, without: Count, towards: float, trust: float) -> float:
    """What is counted again at the next level is left out of this one."""
    judged = max(count.judged - without.judged, 0)
    opened = min(max(count.opened - without.opened, 0), judged)
    return (opened + trust * towards) / (judged + trust)


def _total(counts: Counts) -> Count:
    opened = judged = 0.0
    for count in counts.values():
        opened, judged = opened + count.opened, judged + count.judged
    return Count(opened, judged)


def estimates_for(case: Case, channels: Iterable[str]) -> dict[str, Estimate]:
    """Each level starts from the one above: all channels, everyone on this one, their group, the person."""
    responses, group, message = case.view.responses, group_of(case), case.delivery.message
    of_everyone = case.groups.get(_EVERYONE, _NO_COUNTS)
    of_group = case.groups.get(group, _NO_COUNTS) if group else _NO_COUNTS
    in_all = _total(responses)
    overall = _shrunk(_total(of_everyone), in_all, _ASSUMED, _TRUST_IN_ASSUMED)
    found = {}
    for channel in channels:
        own, everyone = responses.get(channel, _NONE), of_everyone.get(channel, _NONE)
        theirs = of_group.get(channel, own)
        usual = _shrunk(everyone, theirs, overall, _TRUST_IN_ALL_CHANNELS)
        group_rate = usual if theirs is own else _shrunk(theirs, own, usual, _TRUST_IN_EVERYONE)
        told = own if in_all.judged > _TELLING else _NONE
        rate = _shrunk(told, _NONE, group_rate, _TRUST_IN_GROUP)
        doubt = math.sqrt(rate * (1 - rate) / (told.judged + _TRUST_IN_GROUP + 1))
        is_seen = _sees_opens(case, message, channel)
        found[channel] = Estimate(
            rate, doubt, group_rate, own, is_seen, is_seen or everyone.judged > _TELLING
        )
    return found


def _explores(case: Case) -> bool:
    """Only with mail for which nobody waits."""
    return case.is_paced and case.delivery.message.until == "sent" and case.settings.policy.learning.explores


def _may_move(case: Case, usual: str, channel: str) -> bool:
    settings, message = case.settings, case.delivery.message
    if channel in settings.policy.learning.may_use:
        return True
    old, new = settings.channels[usual].abilities, settings.channels[channel].abilities
    if new.cost > old.cost and not (message.goal and message.goal.open_rate):
        return False
    is_asked_for = message.goal and channel in (message.channels or ())
    return old.is_intrusive or not new.is_intrusive or bool(is_asked_for)


def _scouts(case: Case, usual: str, channel: str) -> bool:
    """Without them, a channel would stay unknown for as long as the usual one does no worse than usual."""
    everyone = case.groups.get(_EVERYONE, _NO_COUNTS)
    return (
        everyone.get(channel, _NONE).sent < _SCOUTED <= everyone.get(usual, _NONE).judged
        and channel not in case.view.responses
        and place_of(f"scout:{channel}", case.person.id) < _SCOUTS
    )


def _storming(case: Case, channels: Sequence[str]) -> str | None:
    storms, now = case.ledger.storms, case.view.now
    return next((c for c in channels if c in storms and storms[c].due + storms[c].gap > now), None)


def outlook(
    case: Case, estimates: dict[str, Estimate], cutting: Sequence[str]
) -> dict[str, tuple[float, float]]:
    """For each channel, the open rate that it is credited with, and what is added to that for being in doubt.

    The first of `estimates` is the usual channel: the one that fixed weights choose.
    """
    usual, *others = estimates
    base = estimates[usual]
    if not base.is_known:
        # Nothing can be shown to do better than a channel that cannot report opens.
        return {}
    explores = base.is_seen and _explores(case)
    hope = _OPTIMISM * base.doubt if explores else 0
    found = {usual: (base.rate, hope)}
    for channel in others:
        other = estimates[channel]
        if not other.is_known:
            is_ignored = base.own.judged > _IGNORED and base.rate < _ASSUMED / 2
            rate, more = _ASSUMED if is_ignored else base.rate, hope
        elif not explores:
            rate, more = other.rate, -other.doubt
        elif other.is_seen and _scouts(case, usual, channel):
            rate, more = other.rate, 2 - other.rate
        else:
            rate, more = other.rate, _OPTIMISM * other.doubt if other.is_seen else 0
        is_barred = not _may_move(case, usual, channel) or (channel in cutting and usual not in cutting)
        found[channel] = found[usual] if is_barred and rate + more > base.rate + hope else (rate, more)
    # A storm is counted by channel, and must not begin anew on another.
    if case.ledger.storms and (stormy := _storming(case, list(estimates))):
        return {channel: found[stormy] if channel == stormy else (0, 0) for channel in found}
    return found


def watch_of(case: Case, message: Message, channel: str) -> tuple[str, Watch] | None:
    """How a send is to be counted, if at all. With one channel, there is nothing to learn about a person."""
    has_choice, goal = len(case.person.addresses) > 1, case.delivery.message.goal
    is_personal = has_choice and case.settings.policy.learning.enabled
    # Whoever has just written reads the reply.
    if not (is_personal or goal) or case.via or not _sees_opens(case, message, channel):
        return None
    expected = estimates_for(case, [channel])[channel].rate if goal else None
    return channel, Watch(is_personal, group_of(case), expected)
