"""How a goal shifts the mix of channels. Pure functions of its tally, which lua/core/goals.lua keeps.

A goal puts a price on cost, in opens. It rises as the budget runs out, or as the target is passed. So the
dearer channels go to those people for whom they make the most difference.
"""

from reach_fabric.fabric.routing.case import Case, goal_name
from reach_fabric.fabric.store.routes import Charge, Tally, Watch
from reach_fabric.protocols.goal import Goal
from reach_fabric.protocols.split import place_of

_SPARE_OPENS, _SPARE_RATE = 3, 0.02
"""By how much the target is passed when the price is at its highest."""
_SPARE_MESSAGES, _SPARE_BUDGET = 2, 0.04
"""How much of the budget is left when the price is nothing."""
_ROUNDING = 1 + 1e-9


def _clamp(share: float) -> float:
    return min(max(share, 0), 1)


def _new_messages(case: Case) -> int:
    """An escalation, or the whole of a cut text, adds only its cost."""
    return 0 if case.route.used else 1


def _budget(case: Case, ceiling: float) -> float:
    return ceiling * (case.view.tally.messages + _new_messages(case))


def _price_of_target(tally: Tally, target: float) -> float:
    surplus = tally.opened + tally.expected - target * tally.watched
    return _clamp(surplus / (_SPARE_OPENS + _SPARE_RATE * tally.watched))


def _price_of_ceiling(case: Case, ceiling: float, cost: float) -> float:
    budget = _budget(case, ceiling)
    left = budget - case.view.tally.spent - cost
    return _clamp(1 - left / (_SPARE_MESSAGES * cost + _SPARE_BUDGET * budget))


def overspends(case: Case, goal: Goal, cost: float) -> bool:
    return goal.cost is not None and case.view.tally.spent + cost > _budget(case, goal.cost) * _ROUNDING


def prices(case: Case, goal: Goal, costs: dict[str, float]) -> dict[str, float]:
    """By how much more often each channel must be opened than the cheapest, to be worth its cost."""
    cheapest, dearest = min(costs.values()), max(costs.values())
    for_target = _price_of_target(case.view.tally, goal.open_rate) if goal.open_rate else 0
    # People who look alike would otherwise all change sides at the same moment.
    spread = 1 + place_of("goal", case.delivery.id) / 4
    found = dict.fromkeys(costs, 0.0)
    for channel, cost in costs.items():
        if cost > cheapest:
            is_dear = goal.cost is not None and cost > goal.cost
            for_ceiling = _price_of_ceiling(case, goal.cost or 0, cost) if is_dear else 0
            found[channel] = max(for_target, for_ceiling) * spread * (cost - cheapest) / (dearest - cheapest)
    return found


def charge_of(case: Case, goal: Goal, channel: str, is_rationed: bool, watch: Watch | None) -> Charge:
    cost, name = case.settings.channels[channel].abilities.cost, goal_name(case.delivery.message)
    assert name
    messages = _new_messages(case)
    expected = watch.expected if watch and messages else None
    return Charge(name, messages, cost, expected, goal.cost if is_rationed else None)
