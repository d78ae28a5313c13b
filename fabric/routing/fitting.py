"""Whether a channel can carry a message, found once for all the members of a campaign."""

from reach_fabric.fabric.content.prepare import Shortfall, shortfall
from reach_fabric.fabric.routing.case import Case

_MOST_KEPT, _LONGEST_KEPT = 64, 200_000

_latest: dict[tuple[str | None, ...], tuple[object, Shortfall | None]] = {}


def lack_of(case: Case, channel: str) -> Shortfall | None:
    delivery, message, settings = case.delivery, case.delivery.message, case.settings
    abilities, public_url = settings.channels[channel].abilities, settings.callbacks.public_url
    marked_up = message.markdown or message.html
    is_costly = abilities.size and (marked_up or message.action or message.variants)
    if not is_costly or message.attachments or len(marked_up or message.text or "") > _LONGEST_KEPT:
        return shortfall(delivery, channel, abilities, public_url)
    key = channel, delivery.language, message.origin.variant if message.origin else None
    given = message, abilities, public_url
    # Long messages are decided in threads, so the entry is read once.
    known = _latest.get(key)
    if known is None or known[0] != given:
        if len(_latest) >= _MOST_KEPT:
            _latest.clear()
        known = _latest[key] = given, shortfall(delivery, channel, abilities, public_url)
    return known[1]
