"""The one wide row. docs/history.md says what each column means."""

from typing import Literal, get_args

from msgspec import Struct

DeliveryEvent = Literal[
    "sent",
    "delivered",
    "opened",
    "clicked",
    "replied",
    "unsubscribed",
    "converted",
    "resolved",
    "failed",
    "turn",
]
DELIVERY_EVENTS: tuple[str, ...] = get_args(DeliveryEvent)
LABELS = ("template", "variant", "action", "intent", "campaign", "arm", "goal")
DAY = 86_400_000


class Row(Struct, omit_defaults=True, gc=False):
    """Times are milliseconds since the epoch. No column holds a payload, a message's words or a secret."""

    time: int
    kind: Literal["task", "delivery", "record"]
    event: str
    task_id: str
    parent_id: str | None = None
    root_id: str | None = None
    trace_id: str | None = None
    message_id: str | None = None
    address: str | None = None
    agent: str | None = None
    person: str | None = None
    channel: str | None = None
    template: str | None = None
    variant: str | None = None
    action: str | None = None
    intent: str | None = None
    campaign: str | None = None
    arm: str | None = None
    goal: str | None = None
    is_reply: bool = False
    created_at: int | None = None
    started_at: int | None = None
    sent_at: int | None = None
    latency_ms: int | None = None
    status: str | None = None
    failure: str | None = None
    attempts: int | None = None
    cost: float | None = None
    value: float | None = None
    record_id: str | None = None


TIMES = ("time", "created_at", "started_at", "sent_at")
COLUMNS = (
    dict.fromkeys(Row.__struct_fields__, "VARCHAR")
    | dict.fromkeys(TIMES, "TIMESTAMP")
    | {
        "is_reply": "BOOLEAN",
        "latency_ms": "BIGINT",
        "attempts": "INTEGER",
        "cost": "DOUBLE",
        "value": "DOUBLE",
    }
)
"""DuckDB's type for each."""
