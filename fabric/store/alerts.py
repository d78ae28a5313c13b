"""The app's alerts."""

from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.alerts import Alert, Alerts
from reach_fabric.protocols.events import instant


async def store_alert(
    store: Store, claim: tuple[str, int], kind: str, subject: str, text: str, alerts: Alerts
) -> bool:
    """Whether it is news, rather than a repeat."""
    alert = {"kind": kind, "subject": subject, "text": text, "title": f"{store.app}: {kind} ({subject})"}
    sending = {"to": list(dict.fromkeys(alerts.to)), "every": round(alerts.every * 1000)}
    return bool(await store.call("alert", *claim, alert | sending))


async def latest_alerts(store: Store, most: int) -> list[Alert]:
    return [Alert(**{**entry, "at": instant(entry["at"])}) for entry in await store.call("alerts", most)]
