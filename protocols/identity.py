"""Ids. Those that a rerun or another process must find again are derived, the others random."""

import os
from hashlib import blake2b


def random_id() -> str:
    return os.urandom(16).hex()


def derived_id(*parts: str | int | None, content: bytes = b"") -> str:
    return blake2b(repr(parts).encode() + content, digest_size=16).hexdigest()


def trace_id_of(trace: str | None, conversation: str) -> str:
    """Without a caller's span to join, a conversation still has a single trace."""
    return trace[3:35] if trace else derived_id("trace", conversation)


def span_id_of(task_id: str, run: int) -> str:
    return derived_id("span", task_id, run)[:16]


def is_sampled(trace: str) -> bool:
    return bool(int(trace[53:55], 16) & 1)
