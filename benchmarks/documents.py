"""Payloads that nothing was tuned on: nested, in several scripts, with escapes, and new in each run."""

import json
import random
from collections.abc import Callable
from functools import cache

from benchmarks.load import Payload

_WORDS = [
    *"the of and to in that invoice shipment reconcile quarterly threshold customer approved".split(),  # noqa: SIM905
    *[
        "Größe",
        "déjà",
        "договор",
        "订单已发货",
        "確認",
        "🙂",
        '"quoted"',
        "C:\\temp",
        "line\n",
        "<b>",
        "12.5%",
    ],
]


def prose(length: int) -> str:
    return " ".join(random.choices(_WORDS, k=length))[:length]


@cache
def _body(size: int) -> Payload:
    body: Payload = {"title": prose(40)}
    used = len(json.dumps(body, ensure_ascii=False).encode()) + 30
    while size - used > 150:
        section = {
            "text": prose(min(random.randrange(100, 1500), (size - used) * 3 // 4 - 60)),
            "score": random.random(),
            "source": {"page": random.randrange(500), "checked": random.random() < 0.5, "note": None},
        }
        body.setdefault("sections", []).append(section)
        used += len(json.dumps(section, ensure_ascii=False).encode())
    return body


def documents(length: int, size: int = 1) -> Callable[[int], Payload]:
    """Makes payloads of about `length` bytes of JSON, each with its number, and `size` for the agent."""
    body = _body(length)
    return lambda number: {"id": number, "size": size, **body}
