"""An instant, as people and spreadsheets write it. With no offset it is in UTC."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Literal

from reach_fabric.protocols.wording import clip

DateOrder = Literal["dmy", "mdy"]

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)
}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_TIME = re.compile(
    r"(?:,? (?:at )?|t)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)? ?(?:z|utc|gmt)?"
    r"(?:([+-])(\d\d?):?(\d\d)?)?$"
)
_DAY = re.compile(
    r"(\d{1,4}|[a-z]+)(?:st|nd|rd|th)?[-/. 年]+(\d\d?|[a-z]+)(?:st|nd|rd|th)?[-/., 月]+(\d{1,4})日?"
)
_NUMBER = re.compile(r"\d+([.,]\d+)?")
_EPOCH, _SPREADSHEET_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1899, 12, 30, tzinfo=UTC)
_ISO = "Write it as 2026-03-31 or 2026-03-31T14:30+02:00"


class _Unclear(ValueError):
    pass


def read_instant(given: object, order: DateOrder | None = None) -> datetime:
    """Raises `ValueError`. `order` says how to read 03/04/2026."""
    if isinstance(given, datetime):
        return given.astimezone(UTC)
    text = given.isoformat() if isinstance(given, date) else " ".join(str(given).split())
    try:
        found = _read(text, order)
    except _Unclear as cause:
        raise ValueError(f"{clip(text, 60)!r} {cause}") from None
    except (ValueError, OverflowError):
        raise ValueError(f"{clip(text, 60)!r} is no date. {_ISO}") from None
    if found <= _EPOCH:
        raise ValueError(f"{text!r} is not after 1970-01-01. If it stands for no date, leave it empty")
    return found


def _read(text: str, order: DateOrder | None) -> datetime:
    if _NUMBER.fullmatch(text) and len(text) != len("20260331"):
        return _from_number(float(text.replace(",", ".")))
    with suppress(ValueError):
        found = datetime.fromisoformat(text)
        return found if found.tzinfo else found.replace(tzinfo=UTC)
    text = _WEEKDAY.sub("", text.lower())
    time = _TIME.search(text)
    day = _day(text[: time.start()] if time else text, order)
    return day + _time_of_day(time) if time else day


def _from_number(number: float) -> datetime:
    if 20_000 < number < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(days=number)
    for per_second in (1, 1000):
        if 1e8 < number / per_second < 1e10:
            return _EPOCH + timedelta(seconds=number / per_second)
    raise ValueError


def _day(text: str, order: DateOrder | None) -> datetime:
    if not (parts := _DAY.fullmatch(text)):
        raise ValueError
    first, second, year = parts.groups()
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, year
    elif not (first.isdigit() and second.isdigit()):
        day, month = (first, second) if first.isdigit() else (second, first)
    elif len(year) < 4 and not (order or "." in text):
        raise _Unclear(f"has no year of four digits. {_ISO}, or set date_order to dmy or mdy")
    elif (order or ("dmy" if "." in text else _only_order(int(first), int(second)))) == "dmy":
        day, month = first, second
    else:
        month, day = first, second
    full_year = datetime.strptime(year, "%y").year if len(year) == 2 else int(year)
    return datetime(full_year, _MONTH_NUMBERS.get(month) or int(month), int(day), tzinfo=UTC)


def _only_order(first: int, second: int) -> DateOrder:
    if first != second and max(first, second) <= 12:
        raise _Unclear("may have the day or the month first. Set date_order (--date-order) to dmy or mdy")
    return "dmy" if first > 12 else "mdy"


def _time_of_day(time: re.Match[str]) -> timedelta:
    hour, minute, second = int(time[1]), int(time[2]), float((time[3] or "0").replace(",", "."))
    half, sign, offset_hours, offset_minutes = time.groups()[3:]
    if hour > (12 if half else 23) or minute > 59 or second >= 61:
        raise ValueError
    if half:
        hour = hour % 12 + 12 * (half == "p")
    offset = timedelta(hours=int(offset_hours or 0), minutes=int(offset_minutes or 0))
    return timedelta(hours=hour, minutes=minute, seconds=second) + (offset if sign == "-" else -offset)
