"""The app's alerts."""

from typing import Any

from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.alerts import Alert, Alerts
from reach_fabric.protocols.events import instant


def alert_terms(store: Store, kind: str, subject: str, text: str, alerts: Alerts) -> dict[str, Any]:
    alert = {"kind": kind, "subject": subject, "text": text, "title": f"{store.app}: {kind} ({subject})"}
    return alert | {"to": list(dict.fromkeys(alerts.to)), "every": round(alerts.every * 1000)}


async def store_alert(
    store: Store, claim: tuple[str, int], kind: str, subject: str, text: str, alerts: Alerts
) -> bool:
    """Whether it is news, rather than a repeat."""
    return bool(await store.call("alert", *claim, alert_terms(store, kind, subject, text, alerts)))


async def latest_alerts(store: Store, most: int) -> list[Alert]:
    return [Alert(**{**entry, "at": instant(entry["at"])}) for entry in await store.call("alerts", most)]
