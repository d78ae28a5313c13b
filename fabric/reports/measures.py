"""What each grouped report counts. docs/reports.md defines the same terms in words."""

from reach_fabric.fabric.reports.grouped import Grouped, Measure
from reach_fabric.protocols.reports import Kind

_DELIVERY, _AGENTS_TASK = "kind = 'delivery'", "kind = 'task' AND NOT contains(address, ':')"
_CHANNELS_TASK = "kind = 'task' AND starts_with(address, 'channel:')"
_STEPS = ("sent", "delivered", "opened", "clicked", "replied", "unsubscribed", "converted", "failed")
_RATES = {
    "delivery_rate": "delivered",
    "open_rate": "opened",
    "click_rate": "clicked",
    "reply_rate": "replied",
    "unsubscribe_rate": "unsubscribed",
    "conversion_rate": "converted",
}


def _count(name: str, where: str) -> Measure:
    return Measure(name, "count", f"coalesce(sum(n) FILTER ({where}), 0)")


def _events(*names: str) -> list[Measure]:
    return [_count(name, f"event = '{name}'") for name in names]


def _amount(name: str, of: str, where: str = "true") -> Measure:
    """Rounding hides the order in which threads happen to add."""
    return Measure(name, "amount", f"round(coalesce(sum({of}) FILTER ({where}), 0), 6)")


def _ratio(name: str, part: str, whole: str, kind: Kind = "rate") -> Measure:
    return Measure(name, kind, f'"{part}" / nullif("{whole}", 0)')


def _waits(where: str = "true") -> str:
    return f"list(latency_ms) FILTER ({where}) AS waits"


def _percentiles(prefix: str, where: str, *percents: int) -> list[Measure]:
    """By nearest rank, so each is a wait that really happened."""
    shares = [percent / 100 for percent in percents]
    found = f"list_aggregate(flatten(list(waits) FILTER ({where})), 'quantile_disc', {shares})"
    return [
        Measure(f"{prefix}p{percent}", "seconds", f"{found}[{place}] / 1000")
        for place, percent in enumerate(percents, 1)
    ]


FUNNEL = Grouped(
    f"{_DELIVERY} AND event NOT IN ('turn', 'resolved')",
    facts=("event",),
    measures=(*_events(*_STEPS), *(_ratio(rate, step, "sent") for rate, step in _RATES.items())),
    charted=("sent", "delivered", "opened", "clicked"),
    rank="sent",
)

FAILURES = Grouped(
    f"event = 'failed' AND ({_DELIVERY} OR {_AGENTS_TASK} OR {_CHANNELS_TASK})",
    facts=("kind", "address"),
    measures=(
        _count("messages", _DELIVERY),
        _count("given_up", _CHANNELS_TASK),
        _count("tasks", _AGENTS_TASK),
    ),
    charted=("messages", "given_up", "tasks"),
    rank="messages + given_up + tasks",
    clock="time",
)

LATENCY = Grouped(
    f"{_DELIVERY} AND event IN ('sent', 'delivered')",
    facts=("event",),
    sums=(_waits(),),
    measures=(
        *_events("sent"),
        *_percentiles("send_", "event = 'sent'", 50, 90, 99),
        *_events("delivered"),
        *_percentiles("delivery_", "event = 'delivered'", 50, 90, 99),
    ),
    charted=("send_p50", "send_p90", "send_p99"),
    rank="sent",
)

TASKS = Grouped(
    _AGENTS_TASK,
    facts=("event",),
    sums=(_waits("event = 'done'"), "sum(cost) AS costs"),
    measures=(
        _count("tasks", "true"),
        *_events("done", "failed", "cancelled"),
        _ratio("failure_rate", "failed", "tasks"),
        *_percentiles("", "event = 'done'", 50, 90, 99),
        _amount("spent", "costs"),
    ),
    charted=("done", "failed"),
    rank="tasks",
    clock="time",
)

CONVERSATIONS = Grouped(
    f"{_DELIVERY} AND (event IN ('turn', 'resolved') OR event IN ('sent', 'replied') AND NOT is_reply)",
    facts=("event",),
    sums=(_waits("event = 'replied'"),),
    measures=(
        _count("sends", "event = 'sent'"),
        _count("turns", "event = 'turn'"),
        _ratio("turns_per_send", "turns", "sends", "number"),
        *_events("replied"),
        _ratio("reply_rate", "replied", "sends"),
        *_percentiles("first_response_", "event = 'replied'", 50, 90),
        *_events("resolved"),
        _ratio("resolution_rate", "resolved", "sends"),
    ),
    charted=("reply_rate", "resolution_rate"),
    rank="sends",
)

VALUE = Grouped(
    f"cost > 0 OR kind = 'record' OR {_DELIVERY} AND event IN ('sent', 'converted')",
    facts=("kind", "event"),
    sums=("sum(cost) AS costs", "sum(value) AS worth"),
    measures=(
        _count("sent", f"{_DELIVERY} AND event = 'sent'"),
        _count("converted", f"{_DELIVERY} AND event = 'converted'"),
        _amount("send_cost", "costs", _DELIVERY),
        _amount("spent", "costs", "kind = 'task'"),
        _amount("cost", "costs"),
        _amount("value", "worth"),
        Measure("net", "amount", 'round("value" - "cost", 6)'),
        _ratio("value_per_cost", "value", "cost", "number"),
        _ratio("cost_per_conversion", "cost", "converted", "amount"),
    ),
    charted=("cost", "value"),
    rank='"cost" + abs("value")',
)
