"""Pieces of error messages and other text that people read."""

import difflib
import re
from collections.abc import Iterable
from datetime import timedelta

from pydantic import ValidationError

_SHOWN = 5
# Control characters other than tab, line and paragraph separators, and overrides of text direction.
_ACTS_ON_A_TERMINAL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or lists a few."""
    by_folded = {candidate.casefold(): candidate for candidate in sorted(known)}
    # A shared `person:` would make any two short ids look alike.
    scheme = "".join(re.findall(r"^\w+:", name.casefold()))
    by_rest = {folded.removeprefix(scheme): candidate for folded, candidate in by_folded.items()}
    if nearest := difflib.get_close_matches(name.casefold().removeprefix(scheme)[:200], by_rest, n=1):
        return f"Did you mean {by_rest[nearest[0]]!r}?"
    if not by_folded:
        return "None is defined."
    more = ", ..." if len(by_folded) > _SHOWN else "."
    return "Known: " + ", ".join(list(by_folded.values())[:_SHOWN]) + more


def explain(error: ValidationError) -> str:
    """The fields and rules that failed, without the values: those may be private."""
    problems = [
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" if problem["loc"] else problem["msg"]
        for problem in error.errors(include_input=False, include_url=False)[:_SHOWN]
    ]
    if error.error_count() > _SHOWN:
        problems.append(f"and {error.error_count() - _SHOWN} more")
    return "; ".join(problems)


def inert(line: str) -> str:
    """One line that cannot act on a terminal."""
    return _ACTS_ON_A_TERMINAL.sub(lambda found: found[0].encode("unicode_escape").decode(), line)


def clip(text: str, length: int) -> str:
    """At most `length` characters, all of which can be stored as UTF-8."""
    if len(text) > length:
        text = text[: length - 1] + "…"
    return text.encode(errors="backslashreplace").decode()


def duration(span: timedelta) -> str:
    seconds = span.total_seconds()
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else str(timedelta(seconds=round(seconds)))
