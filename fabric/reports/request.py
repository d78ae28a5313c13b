"""A report's options, checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from reach_fabric.protocols.address import CHANNEL, PERSON
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.options import check_count, check_text
from reach_fabric.protocols.reports import FILTERS, MOST_ROWS, PERIODS, REPORTS, Offer, ReportQuery
from reach_fabric.protocols.wording import clip, suggest

_USUAL_SPAN, _USUAL_ROWS, _MOST_GROUPS = timedelta(days=30), 100, 3
_DAY, _EPOCH = timedelta(days=1), datetime(1970, 1, 1, tzinfo=UTC)
# There is no `m`, which in a report may as well mean months.
_SPAN = re.compile(r"([0-9]{1,6}(?:\.[0-9]+)?) *(min(?:ute)?s?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?)")
_UNITS = {"m": timedelta(minutes=1), "h": timedelta(hours=1), "d": _DAY, "w": 7 * _DAY}
_DAYS_AGO = {"today": 0, "yesterday": 1}
_PREFIXES = {"person": PERSON, "channel": CHANNEL}


@dataclass(frozen=True)
class Request:
    offer: Offer
    by: tuple[str, ...]
    since: datetime
    until: datetime
    """The first instant that is left out."""
    filters: Mapping[str, str]
    metric: str
    limit: int

    @property
    def period(self) -> str | None:
        return next((group for group in self.by if group in PERIODS), None)


def request_for(name: str, query: Mapping[str, Any], now: datetime, limits: Limits) -> Request:
    offer = REPORTS[_one_of(name, tuple(REPORTS), "there is no report")]
    for option in query:
        _one_of(option, tuple(ReportQuery.__annotations__), "there is no option")
    # A form sends its empty fields too.
    given = {option: value for option, value in query.items() if value is not None and value != ""}
    until = _instant("until", given["until"], now) if "until" in given else now + timedelta(milliseconds=1)
    since = _instant("since", given.get("since", max(min(until, now) - _USUAL_SPAN, _EPOCH)), now)
    if since >= until:
        raise Rejected(
            f"since ({since:%Y-%m-%d %H:%M} UTC) must be before until ({until:%Y-%m-%d %H:%M} UTC)"
        )
    by = _groups(offer, given.get("by", offer.default_by))
    metric = given.get("metric", next(iter(offer.metrics), ""))
    if metric != "":
        metric = _one_of(metric, offer.metrics, f"the report {offer.name} has no metric")
    usual_limit = _USUAL_ROWS if set(by).isdisjoint(PERIODS) else MOST_ROWS
    limit = check_count("limit", given.get("limit", usual_limit), MOST_ROWS)
    return Request(offer, by, since, until, _filters(offer, given, limits), metric, limit)


def _one_of(word: object, known: tuple[str, ...], lack: str) -> str:
    folded = str(word).strip().lower()
    if folded not in known:
        hint = suggest(folded, known) if known else ""
        raise Rejected(f"{lack} {clip(repr(word), 60)}. {hint}".strip())
    return folded


def _groups(offer: Offer, given: object) -> tuple[str, ...]:
    words = given if isinstance(given, list | tuple) else [given]
    lack = f"the report {offer.name} cannot be grouped by"
    named = [_one_of(part, offer.by, lack) for word in words for part in str(word).split(",") if part.strip()]
    # A variant's name means something only within its template.
    groups = dict.fromkeys(
        g for name in named for g in (("template", name) if name == "variant" else (name,))
    )
    if len(set(named)) > _MOST_GROUPS or set(PERIODS) <= groups.keys():
        raise Rejected(f"by takes up to {_MOST_GROUPS} groups, and only one of day and hour")
    return tuple(sorted(groups, key=lambda group: group not in PERIODS)) or offer.default_by


def _filters(offer: Offer, given: Mapping[str, Any], limits: Limits) -> dict[str, str]:
    if missing := [name for name in offer.needs if name not in given]:
        raise Rejected(f"the report {offer.name} needs a {missing[0]}")
    lack = f"the report {offer.name} has no filter"
    return {
        _one_of(name, offer.filters, lack): check_text(name, given[name], limits).removeprefix(
            _PREFIXES.get(name, "")
        )
        for name in FILTERS
        if name in given
    }


def _instant(name: str, given: object, now: datetime) -> datetime:
    """A day is taken whole, at either end of a range."""
    try:
        moment = _read(given, now) if isinstance(given, str) else given
        if isinstance(moment, timedelta):
            moment = now - moment
        elif isinstance(moment, date) and not isinstance(moment, datetime):
            moment = datetime.combine(moment + _DAY if name == "until" else moment, time())
        if isinstance(moment, datetime):
            return max(moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC), _EPOCH)
    except (ValueError, OverflowError):
        pass
    raise Rejected(
        f"{name} must be a span such as 24h or 7d, today, yesterday, a date such as 2030-01-31, "
        f"or a time such as 2030-01-31T09:00+01:00, not {clip(repr(given), 60)}"
    )


def _read(typed: str, now: datetime) -> timedelta | date:
    word = typed.strip().lower()
    if span := _SPAN.fullmatch(word):
        return float(span[1]) * _UNITS[span[2][0]]
    if word in _DAYS_AGO:
        return now.date() - _DAYS_AGO[word] * _DAY
    try:
        return date.fromisoformat(word)
    except ValueError:
        return datetime.fromisoformat(word.upper())
