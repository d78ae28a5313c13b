"""The order of decisions: from a case to the one thing to do next. Pure functions."""

from datetime import UTC, datetime

from msgspec import Struct

from reach_fabric.fabric.routing.case import Case
from reach_fabric.fabric.routing.choice import Option, survey
from reach_fabric.fabric.routing.guards import pace, quiet_until
from reach_fabric.fabric.routing.ledger import Ledger
from reach_fabric.fabric.routing.route import Note, Route
from reach_fabric.fabric.store.routes import Hurry
from reach_fabric.protocols.delivery import DeliveryStatus

_LOOKS_PER_SECOND = 500
"""However many people an outage holds, the router spends no more than this on seeing whether it is over."""
_PATIENT_ROUNDS = 3
_STEERING = {
    "response": ("learning", "they are likelier to open it than on"),
    "doubt": ("exploration", "it may prove better for them than"),
    "goal": ("goal", "it serves the goal better than"),
}
"""By the part of the score that did most to change a choice, the rule and the reason."""


class Step(Struct, gc=False):
    note: Note
    options: list[Option]


class Send(Step, gc=False):
    channel: str
    ledger: Ledger
    whole_on: str | None = None
    merges: bool = False


class Hold(Step, gc=False):
    due: int | None
    """None: until the mail ahead of it has gone."""
    aside: bool = True
    """Whether it waits among the mail on hold, where questions and replies can pass it."""
    ledger: Ledger | None = None


class HurryAhead(Step, gc=False):
    how: Hurry


class Drop(Step, gc=False):
    status: DeliveryStatus


class Unreachable(Step, gc=False):
    pass


def _when(due: int) -> str:
    return f"{datetime.fromtimestamp(due / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _is_hopeless(options: list[Option]) -> bool:
    return all(option.bar and option.bar.until is None for option in options)


def refusal(case: Case, options: list[Option]) -> Drop | Unreachable | None:
    """Why the message will never go, if so."""
    if case.is_repeat:
        return Drop(Note("no_repeat", "dropped", "they were lately sent the same"), options, "duplicate")
    if not _is_hopeless(options):
        return None
    bars = {option.channel: option.bar for option in options if option.bar and option.bar.rule != "allowed"}
    rules = {bar.rule for bar in bars.values()}
    if "consent" in rules and "failure" not in rules:
        return Drop(Note("consent", "dropped", "they have unsubscribed"), options, "dropped")
    reasons = "; ".join(f"{channel}: {bar.reason}" for channel, bar in bars.items())
    reason = f"no channel can reach {case.person.id} ({reasons})"
    if not bars:
        allower = "the message allows" if case.route.channels is None else "the message and the gates allow"
        reason = f"{case.person.id} has no address on a channel that {allower}"
    return Unreachable(Note("channels", "failed", reason), options)


def _quiet(case: Case) -> tuple[int | None, bool]:
    """Until when quiet hours hold it, and whether they would but for an exemption."""
    if case.delivery.priority != "bulk":
        return None, False
    rules, intent = case.cohort.rules, case.delivery.message.intent
    until = quiet_until(rules, case.person, case.view.now)
    if until and (case.via or (intent and intent.casefold() in rules.quiet_hours.exempt_intents)):
        return None, True
    return until, False


def _await_a_channel(case: Case, options: list[Option], aside: bool) -> Hold:
    limits, view = case.settings.limits, case.view
    pause = limits.breaker_pause
    if case.route.failed:
        pause = min(limits.backoff * 2 ** min(case.route.rounds, 32), pause)
    look_again = view.now + round(1000 * max(pause, view.crowd / _LOOKS_PER_SECOND))
    waits = [
        (o.bar.until or look_again, o.channel, o.bar) for o in options if o.bar and o.bar.until is not None
    ]
    due, channel, bar = min(waits)
    note = Note("outage", "held", "no channel can send it now")
    if bar.rule in ("cap", "quota"):
        note = Note(bar.rule, "held", f"{bar.reason}, until {_when(due)}", channel)
    return Hold(note, options, due, aside)


def _chosen(case: Case, options: list[Option]) -> Note:
    best = options[0]
    rivals = [option for option in options[1:] if not option.bar]
    if not rivals:
        reason = "it is the only channel that can send it"
    elif (top := max(rivals, key=lambda rival: rival.score)).score > best.score:
        reason = "the others are failing, cannot confirm it, or are not the channel that was asked for"
        if top.overspends:
            return Note("goal", "chosen", f"{top.channel} would pass the goal's cost", best.channel)
        if best.parts["preference"] > top.parts["preference"]:
            reason = "they prefer it"
    else:
        reason = f"it scores {best.score:.2f}, and {rivals[0].channel} {rivals[0].score:.2f}"
    if best.displaces:
        usual = next(rival for rival in rivals if rival.channel == best.displaces)
        gains = {part: best.parts[part] - usual.parts[part] for part in _STEERING if part in best.parts}
        rule, why = _STEERING[max(gains, key=gains.__getitem__)]
        return Note(rule, "chosen", f"{why} {usual.channel}: {reason}", best.channel)
    return Note("score", "chosen", reason, best.channel)


def _carrier_of_whole(options: list[Option]) -> str | None:
    """One that is only down or capped for now is better than none."""
    fitting = (o for o in options if not o.cuts and (not o.bar or o.bar.until is not None))
    return next((option.channel for option in fitting), None)


def _heed_failures_ahead(case: Case) -> None:
    """Passing mail on the very channel that has just failed it would make order a matter of luck."""
    route = case.route
    if case.view.passes and route.rounds < _PATIENT_ROUNDS:
        route.failed = list(dict.fromkeys([*route.failed, *Route.read(case.view.ahead).failed]))


def decide(case: Case, *, explains: bool = False) -> Step:
    """For a message that has not been sent yet."""
    route, view, rules = case.route, case.view, case.cohort.rules
    if view.ahead:
        _heed_failures_ahead(case)
    is_paced, is_released = case.is_paced, view.hurry == "release"
    options = survey(case, heeds_caps=is_paced, scores_one=explains)
    if refused := refusal(case, options):
        return refused

    quiet_ends, is_exempt = _quiet(case)
    # What may pass the mail on hold waits in its own lane, so that it keeps its order with the like of it.
    may_pass = not quiet_ends and (is_exempt or not case.is_notice)
    if view.ahead and not view.passes:
        if may_pass or case.delivery.priority == "critical":
            note = Note("order", "held", "earlier messages are on hold, and go first if they can")
            return HurryAhead(note, options, "look" if case.is_notice else "release")
        return Hold(Note("order", "held", "earlier messages are on hold"), options, None)
    if route.not_before and route.not_before[0] > view.now:
        due, why = route.not_before
        return Hold(Note("gate", "held", f"{why}, until {_when(due)}"), options, due, not may_pass)
    if quiet_ends:
        return Hold(
            Note("quiet_hours", "held", f"it is night for them until {_when(quiet_ends)}"),
            options,
            quiet_ends,
        )

    merges = False
    if is_released and options[0].bar and any(o.bar and o.bar.rule == "cap" for o in options):
        options, merges = survey(case, heeds_caps=False), True
    best = options[0]
    if best.bar:
        return _await_a_channel(case, options, not may_pass)

    note, ledger = _chosen(case, options), case.ledger
    if merges:
        note = Note("order", "chosen", "it goes past its cap, ahead of a question or reply", best.channel)
    if is_paced and rules.storms.enabled:
        paced = pace(
            rules.storms, ledger, best.channel, view.now, route.held_at, view.backlog or 1, is_released
        )
        ledger, merges = ledger.with_storm(best.channel, paced.storm), merges or paced.merges
        if paced.waits and paced.storm:
            reason = f"it is part of a storm, whose next digest goes at {_when(paced.storm.due)}"
            return Hold(
                Note("storm", "held", reason, best.channel), options, paced.storm.due, not may_pass, ledger
            )
    return Send(note, options, best.channel, ledger, best.cuts and _carrier_of_whole(options), merges)


def decide_further(case: Case, *, is_copy: bool) -> Send | Hold | None:
    """For the whole of a text that went cut, or for an escalation. None if no channel is left for it."""
    options = survey(case, heeds_caps=case.is_paced, is_copy=is_copy)
    options = [option for option in options if not (is_copy and option.cuts)]
    if _is_hopeless(options):
        return None
    if quiet_ends := _quiet(case)[0]:
        return Hold(
            Note("quiet_hours", "held", f"it is night for them until {_when(quiet_ends)}"),
            options,
            quiet_ends,
        )
    if options[0].bar:
        return _await_a_channel(case, options, aside=False)
    if is_copy:
        note = Note("size", "chosen", "it can carry the whole", options[0].channel)
    else:
        until = case.delivery.message.until
        reason = "it did not arrive" if until == "sent" else f"it was not {until} in time"
        note = Note("escalation", "chosen", reason, options[0].channel)
    return Send(note, options, options[0].channel, case.ledger)
