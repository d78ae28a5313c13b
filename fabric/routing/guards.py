"""Quiet hours, caps and storms. Pure functions; times are milliseconds on the store's clock."""

from datetime import datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from reach_fabric.fabric.routing.ledger import Ledger, Storm
from reach_fabric.protocols.people import Person
from reach_fabric.protocols.policy import Cap, Rules, Storms


def _local(rules: Rules, person: Person, now: int) -> datetime:
    return datetime.fromtimestamp(now / 1000, ZoneInfo(person.timezone or rules.timezone))


def _at(local: datetime, clock: time, days: int = 0) -> int:
    moment = datetime.combine(local.date() + timedelta(days), clock, local.tzinfo)
    # In the hour that the end of summer time repeats, it is the later of the two that lies ahead.
    return round((moment.replace(fold=local.fold) if days == 0 else moment).timestamp() * 1000)


def quiet_until(rules: Rules, person: Person, now: int) -> int | None:
    """When the person's quiet hours end, if they are in them."""
    quiet = rules.quiet_hours
    if not quiet.enabled or any(tag in person.tags for tag in quiet.exempt_tags):
        return None
    local = _local(rules, person, now)
    has_begun, has_ended = local.time() >= quiet.start, local.time() >= quiet.end
    if has_begun and not has_ended if quiet.start < quiet.end else has_begun or not has_ended:
        return _at(local, quiet.end, days=has_ended)
    return None


def _reopens(cap: Cap, rules: Rules, person: Person, ledger: Ledger, now: int) -> int | None:
    times = [s.at for s in ledger.sent if (s.channel == cap.channel if cap.channel else not s.is_copy)]
    if len(times) < cap.most:
        return None
    oldest = times[-cap.most]
    if cap.per:
        reopens = oldest + round(cap.per * 1000)
    else:
        reopens = _at(_local(rules, person, oldest), time(0), days=1)
    return reopens if reopens > now else None


def cap_reached(
    rules: Rules, person: Person, ledger: Ledger, channel: str, now: int, is_copy: bool = False
) -> tuple[int, Cap] | None:
    """Of the caps that bar this channel, the one that does so longest, after when it stops."""
    caps = [cap for cap in rules.caps if cap.channel == channel or not (cap.channel or is_copy)]
    reached = [(until, cap) for cap in caps if (until := _reopens(cap, rules, person, ledger, now))]
    return max(reached, key=lambda pair: pair[0], default=None)


class Pace(NamedTuple):
    storm: Storm | None = None
    """The channel's storm from now on."""
    waits: bool = False
    """Until the storm's next digest is due."""
    merges: bool = False
    """It goes now, as a digest with the others on hold."""


_CALM = Pace()


def pace(
    storms: Storms, ledger: Ledger, channel: str, now: int, held_at: int, backlog: int, is_hurried: bool
) -> Pace:
    """For a notice that has been on hold since `held_at`, or 0, and is the first of `backlog`."""
    storm = ledger.storms.get(channel)
    if storm and held_at and held_at <= storm.released:
        return Pace(storm, merges=True)
    if storm and now < storm.due:
        return Pace(storm._replace(released=now), merges=True) if is_hurried else Pace(storm, waits=True)
    if storm and held_at and now < storm.due + storm.gap:
        # A trickle must not keep the gap growing. The first gap is too short to tell by.
        if storm.released and backlog <= storms.after:
            return Pace(merges=True)
        gap = min(2 * storm.gap, round(storms.max_gap * 1000))
        return Pace(Storm(gap, now + gap, now), merges=True)

    since = now - storms.window * 1000
    if sum(sent.channel == channel and sent.at > since for sent in ledger.sent) + backlog <= storms.after:
        return _CALM
    gap = round(storms.gap * 1000)
    if held_at and (backlog > 1 or is_hurried):
        return Pace(Storm(gap, now + gap, now), merges=True)
    return Pace(Storm(gap, now + gap), waits=True)
