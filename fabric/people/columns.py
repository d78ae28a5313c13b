"""Which field of a profile each column of a file fills."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from reach_fabric.fabric.people.reading import ACTIVE_AT, Reader
from reach_fabric.fabric.people.rows import BadFile
from reach_fabric.fabric.people.spelling import EMAIL, PHONE, check_not_rounded
from reach_fabric.protocols.people import DEFAULT, Profile, as_list, check_person_id
from reach_fabric.protocols.wording import clip, suggest

_Field = tuple[str, str | None]
"""A field, and the entry within it."""

_ID = ("id", None)
_GROUPS = ("addresses", "aliases", "preferences")
_LISTS = ("tags", "aliases", "preferences", "unsubscribed")
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019")
_FIELDS: dict[str, _Field] = {
    **{name: (name, None) for name in Profile.model_fields},
    **dict.fromkeys(["id", "personid", "userid"], _ID),
    **dict.fromkeys(["email", "emailaddress"], ("addresses", EMAIL)),
    **dict.fromkeys(["phone", "phonenumber", "mobile", "telephone"], ("addresses", PHONE)),
    **dict.fromkeys(
        ["activeat", "lastactive", "lastactiveat", "lastactivity", "lastseen", "lastseenat"],
        (ACTIVE_AT, None),
    ),
    "fullname": ("name", None),
    "tz": ("timezone", None),
    "locale": ("language", None),
    "lang": ("language", None),
}
# What databases and spreadsheets write for no value. As an address, it would be bound to someone.
_NO_VALUE = frozenset({"", "-", "\u2013", "\u2014", "n/a", "#n/a", "na", "nan", "null", "none", "\\n"})
_NO_TIME = frozenset({"never", "nat", "0", "0000-00-00", "0000-00-00 00:00:00"})
_NO_NAME = frozenset({"", "-", "N/A", "#N/A", "NULL", "\\N"})
_MATTERS = re.compile(
    r"opt(ed)?(in|out)|subscri|consent|donot|dnc|dnd|suppress|bounce|block|istest|mail|phone|mobile"
)
_FLAG = re.compile(
    r"true|false|yes|no|[01xyn]|ja|nein|oui|non|s[ií]|sim|não|wahr|falsch|vrai|faux|да|нет|是|否"
    r"|(un)?subscribed|opt(ed)?.?(in|out)|bounced|cleaned|blocked|(in)?active",
    re.IGNORECASE,
)
_CURE = 'Rename it with columns={"NAME": "FIELD"} (--column NAME=FIELD); None (NAME=) leaves it out'
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0")
_MOST_COLUMNS = 1000


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


class Columns:
    """Its methods raise `ValueError` for a row, and `BadFile` for a whole column."""

    def __init__(self, reader: Reader, renamed: Mapping[str, str | None]) -> None:
        self._reader = reader
        self._renamed = {_folded(name): field for name, field in renamed.items()}
        self._keys = {_folded(key): key for key in reader.kinds}
        self.ignored: set[str] = set()
        self._found: dict[str, _Field | None] = {}

    def is_id(self, name: str) -> bool:
        return _FIELDS.get(_folded(self._renamed.get(_folded(name), name) or "")) == _ID

    def check_header(self, names: Iterable[str]) -> None:
        taken: dict[_Field, str] = {}
        for name in filter(None, names):
            if (field := self._field(name)) in taken:
                raise ValueError(
                    f"the columns {taken[field]!r} and {name!r} mean the same. Rename or drop one"
                )
            if field:
                taken[field] = name

    def _field(self, name: str) -> _Field | None:
        if name not in self._found:
            if len(self._found) == _MOST_COLUMNS:
                raise BadFile(f"has more than {_MOST_COLUMNS:,} columns")
            meant = self._renamed.get(_folded(name), name)
            self._found[name] = None if meant is None else self._look_up(meant)
            if meant and meant != name and meant in self.ignored:
                raise BadFile(f"{name!r} cannot be renamed to {meant!r}, which is no field or channel")
        return self._found[name]

    def _look_up(self, name: str) -> _Field | None:
        folded, (group, dot, entry) = _folded(name), name.partition(".")
        field = _FIELDS.get(folded)
        if folded in self._keys and (not field or field[1]):
            return "addresses", self._keys[folded]
        if field:
            return field
        if dot and _folded(group) in _GROUPS and entry.strip():
            group = _folded(group)
            return group, self._reader.key(entry) if group == "addresses" else entry.strip()
        known = ["id", *Profile.model_fields, *self._reader.kinds]
        if _MATTERS.search(folded) or get_close_matches(name.casefold(), known, n=1, cutoff=0.8):
            raise BadFile(f"no field or channel is called {clip(name, 60)!r}. {suggest(name, known)} {_CURE}")
        self.ignored.add(name)
        return None

    def _check_ignorable(self, name: str, value: Any) -> None:
        """Whatever a column is called, it may hold opt-outs."""
        if name in self.ignored and _FLAG.fullmatch(text := str(value).strip()):
            raise BadFile(
                f"the column {clip(name, 60)!r} holds {text!r}, so it may say who has opted out. {_CURE}"
            )

    def profile(self, cells: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """The id, and the fields that have a value."""
        fields: dict[str, Any] = {}
        aliases: list[str] = []
        for name, value in cells.items():
            field = self._field(name)
            if field is None:
                self._check_ignorable(name, value)
                continue
            if _is_blank(field, value):
                continue
            group, entry = field
            if group in ("id", "addresses", "aliases", "tags"):
                value = _without_point(value)
            if group in _LISTS and isinstance(value, str) and not (group == "aliases" and entry):
                value = _without_brackets(value)
                if not value:
                    continue
            if group == "preferences" and entry is None and not isinstance(value, dict):
                entry = DEFAULT
            if group == "aliases" and entry:
                aliases.append(f"{entry}:{value}")
            elif entry:
                _put(fields.setdefault(group, {}), entry, value)
            elif group in ("addresses", "preferences") and isinstance(value, dict):
                for key, item in value.items():
                    if not _is_blank(field, item):
                        _put(fields.setdefault(group, {}), key, _without_point(item))
            elif group == "addresses":
                raise ValueError("addresses: give each channel a column of its own")
            else:
                _put(fields, group, value)
        if aliases:
            given = as_list(fields.get("aliases", []))
            fields["aliases"] = given + aliases if isinstance(given, list) else given
        person_id = fields.pop("id", None)
        if not isinstance(person_id, str):
            raise ValueError("has no id")
        try:
            check_not_rounded(person_id)
        except ValueError as error:
            raise ValueError(f"id: {error}") from None
        return check_person_id(person_id.strip()), fields


def _is_blank(field: _Field, value: Any) -> bool:
    if not isinstance(value, str):
        return value is None
    if field[0] == ACTIVE_AT and value.strip().lower() in _NO_TIME:
        return True
    # Na, Nan and Null are names too.
    return value.strip() in _NO_NAME if field[0] in ("id", "name") else value.strip().lower() in _NO_VALUE


def _without_point(value: Any) -> Any:
    """Data frames write a column of whole numbers as floats once it has a gap."""
    whole = _WHOLE_NUMBER.fullmatch(value) if isinstance(value, str) else None
    return whole[1] if whole else value


def _without_brackets(cell: str) -> str:
    """Exports write a list as `['a', 'b']`, `{a,"b c"}` or `"a","b"`."""
    inner = cell[1:-1] if cell[:1] + cell[-1:] in ("[]", "{}") and cell[:1] not in cell[1:] else cell
    items = (item.strip() for item in as_list(inner))
    return ",".join(item[1:-1] if item[0] + item[-1] in _QUOTES else item for item in items)


def _put(fields: dict[str, Any], name: str, value: Any) -> None:
    if name in fields:
        raise ValueError(f"{name}: is given twice")
    fields[name] = value
