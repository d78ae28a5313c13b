"""Which field of a profile each column of a file fills."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from reach_fabric.fabric.people.reading import Reader
from reach_fabric.fabric.people.spelling import EMAIL, PHONE, check_not_rounded
from reach_fabric.protocols.people import DEFAULT, Profile, as_list, check_person_id
from reach_fabric.protocols.wording import clip, suggest

_Field = tuple[str, str | None]
"""A field, and the entry within it."""

_ID = ("id", None)
_GROUPS = ("addresses", "aliases", "preferences")
_FIELDS: dict[str, _Field] = {
    **{name: (name, None) for name in Profile.model_fields},
    **dict.fromkeys(["id", "personid", "userid"], _ID),
    **dict.fromkeys(["email", "emailaddress"], ("addresses", EMAIL)),
    **dict.fromkeys(["phone", "phonenumber", "mobile", "telephone"], ("addresses", PHONE)),
    "fullname": ("name", None),
    "tz": ("timezone", None),
    "locale": ("language", None),
    "lang": ("language", None),
}
# What databases and spreadsheets write for no value. As an address, it would be bound to someone.
_NO_VALUE = frozenset({"", "-", "\u2013", "\u2014", "n/a", "#n/a", "na", "nan", "null", "none", "\\n"})
_NO_NAME = frozenset({"", "-", "N/A", "#N/A", "NULL", "\\N"})
_MOST_REMEMBERED = 1000


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


class Columns:
    """Its methods raise `ValueError`."""

    def __init__(self, reader: Reader, renamed: Mapping[str, str | None]) -> None:
        self._reader = reader
        self._renamed = {_folded(name): field for name, field in renamed.items()}
        self._keys = {_folded(key): key for key in reader.kinds}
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
            if len(self._found) > _MOST_REMEMBERED:
                self._found.clear()
            meant = self._renamed.get(_folded(name), name)
            self._found[name] = None if meant is None else self._look_up(meant)
        return self._found[name]

    def _look_up(self, name: str) -> _Field:
        folded, (group, dot, entry) = _folded(name), name.partition(".")
        field = _FIELDS.get(folded)
        if folded in self._keys and (not field or field[1]):
            return "addresses", self._keys[folded]
        if field:
            return field
        if dot and _folded(group) in _GROUPS and entry.strip():
            group = _folded(group)
            return group, self._reader.key(entry) if group == "addresses" else entry.strip()
        # Leaving it out in silence could lose an opt-out.
        shown, nearest = clip(name, 60), suggest(name, ["id", *Profile.model_fields, *self._reader.kinds])
        raise ValueError(
            f"no field or channel is called {shown!r}. {nearest} "
            'Rename it with columns={"NAME": "FIELD"} (--column NAME=FIELD); None (NAME=) leaves it out'
        )

    def profile(self, cells: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """The id, and the fields that have a value."""
        fields: dict[str, Any] = {}
        aliases: list[str] = []
        for name, value in cells.items():
            field = self._field(name)
            if field is None or _is_blank(field, value):
                continue
            group, entry = field
            if group == "preferences" and entry is None and not isinstance(value, dict):
                entry = DEFAULT
            if group == "aliases" and entry:
                aliases.append(f"{entry}:{value}")
            elif entry:
                _put(fields.setdefault(group, {}), entry, value)
            elif group in ("addresses", "preferences") and isinstance(value, dict):
                for key, item in value.items():
                    if not _is_blank(field, item):
                        _put(fields.setdefault(group, {}), key, item)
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
    # Na, Nan and Null are names too.
    return value.strip() in _NO_NAME if field[0] in ("id", "name") else value.strip().lower() in _NO_VALUE


def _put(fields: dict[str, Any], name: str, value: Any) -> None:
    if name in fields:
        raise ValueError(f"{name}: is given twice")
    fields[name] = value
