"""Reads a config from a YAML file or a mapping, and fills in `${NAME}` from the environment."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from reach_fabric.protocols.config import Config
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.section import config_fault
from reach_fabric.protocols.wording import suggest

DEFAULT_FILE = Path("reach.yaml")

_MAX_DEPTH = 32
_MAX_VALUES = 1_000_000
_TOO_DEEP = f"is nested more than {_MAX_DEPTH} levels deep"
_QUOTE_IT = "If this is a value, put it in quotes"
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_CURLY_QUOTES = tuple("\u2018\u201c\u201e")
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)\})?")

_PLAIN_SPACES = "Replace the no-break or full-width space with a plain one."
_GENERAL_CURE = (
    "Check the indentation, put a space after each colon, and quote a value that starts with a symbol "
    'or holds ": ".'
)
_SLIPS = {
    r"^ *\t": "Indent with spaces, not tabs.",
    r"^\W?```": "Remove the Markdown code fence.",
    r"[\xa0\u202f\u3000]": _PLAIN_SPACES,
    r"^[^:#]*\uff1a": "Replace the full-width colon with a plain one and a space.",
    r"[{\[].*[ \[]\$\{": 'Inside {...} and [...], write "${NAME}" in quotes.',
}

_FieldPath = tuple[object, ...]


ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None


def load_config(source: ConfigSource, *, read_environment: bool = True) -> Config:
    """The config in a file or a mapping. None means ./reach.yaml if present, else an empty config.

    Any fault is a `ConfigError` that shows no secret. Without `read_environment`, a `${NAME}` in a channel
    or an address stays as typed, and any other field that has one is left out.
    """
    if source is None:
        # A dangling link is a config that someone meant to be read.
        source = DEFAULT_FILE if os.path.lexists(DEFAULT_FILE) else {}
    if isinstance(source, Mapping):
        origin, given = "config", source
    else:
        origin = os.fspath(source)
        given = _read_file(origin)
    return Config.parse(_Expander(origin, read_environment).expand(given, ()), origin)


def _read_file(origin: str) -> Any:
    try:
        content = Path(origin).read_bytes()
    except OSError as error:
        raise config_fault(origin, (), f"cannot be read: {error.strerror}") from None
    given = _YamlReader(origin, content).read()
    if not isinstance(given, dict | None):
        raise config_fault(origin, (), "must hold sections such as `channels:` and `people:`")
    return given


class _YamlReader:
    """Builds dicts, lists and strings from the parser's events.

    A scalar stays the text that was typed, and the field that takes it decides what it is. YAML's own
    guesses would turn `007` into 7, `12:30` into 750 and `no` into False.
    """

    def __init__(self, origin: str, content: bytes) -> None:
        import yaml

        self._origin = origin
        self._content = content
        self._events: Iterator[Any] = yaml.parse(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self._anchors: dict[str, Any] = {}

    def read(self) -> Any:
        import yaml

        found = None
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    document = self._value(next(self._events), ())
                    if found is not None and document is not None:
                        raise self._fault(event, (), "`---` starts a second document; a config is one")
                    found = document if found is None else found
        except yaml.MarkedYAMLError as error:
            raise self._syntax_fault(error) from None
        except yaml.YAMLError:
            rule = "is not UTF-8 text, or holds a control character. Save it as UTF-8."
            raise config_fault(self._origin, (), rule) from None
        return found

    def _value(self, event: Any, path: _FieldPath) -> Any:
        import yaml

        if len(path) > _MAX_DEPTH:
            raise self._fault(event, path[:3], _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._fault(event, path, f"`*` names no anchor that ends above it. {_QUOTE_IT}.")
            return self._anchors[event.anchor]
        if event.tag and not re.fullmatch(r"tag:yaml\.org,2002:(str|int|float|bool|map|seq)", event.tag):
            raise self._fault(event, path, f"`!` starts a YAML tag, which is not supported. {_QUOTE_IT}.")
        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(event, path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*path, index)) for index, item in enumerate(self._children())]
        else:
            value = self._scalar(event, path)
        if event.anchor:
            if value is None:
                raise self._fault(event, path, f"`&` starts an anchor, but nothing follows. {_QUOTE_IT}.")
            self._anchors[event.anchor] = value
        return value

    def _children(self) -> Iterator[Any]:
        import yaml

        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, start: Any, path: _FieldPath) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        first_lines: dict[str, int] = {}
        for key_event in self._children():
            key = self._key(key_event, path)
            value_event = next(self._events)
            if start.flow_style and getattr(value_event, "value", None) == "" and not value_event.style:
                # The key is not shown: in `{password:abc}` and `{password: a,bc}` it is part of a secret.
                rule = "an entry in {...} has no value. Put a space after each colon, and quote any comma."
                raise self._fault(key_event, path, rule)
            if key in entries:
                raise self._fault(
                    key_event, (*path, key), f"is given twice, first on line {first_lines[key]}"
                )
            first_lines[key] = key_event.start_mark.line + 1
            entries[key] = self._value(value_event, (*path, key))
        merged = entries.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise self._fault(start, path, "`<<` takes a mapping or a list of mappings")
            entries |= {key: value for key, value in defaults.items() if key not in entries}
        return entries

    def _key(self, event: Any, path: _FieldPath) -> str:
        import yaml

        if not isinstance(event, yaml.ScalarEvent):
            raise self._fault(event, path, f"a key must be plain text. {_QUOTE_IT}.")
        self._scalar(event, path)
        return event.value

    def _scalar(self, event: Any, path: _FieldPath) -> str | None:
        text: str = event.value
        if event.style or event.tag:
            return text
        if text.startswith(_CURLY_QUOTES):
            raise self._fault(event, path, 'curly quotes do not quote in YAML. Use straight ones: "..."')
        if text != text.strip():
            raise self._fault(event, path, _PLAIN_SPACES)
        # As in `title: Order #12` and `chat: #general`. After any other value, it is surely a comment.
        may_go_on = path[:1] == ("templates",) or (not text and len(path) > 2)
        if may_go_on and re.match(r"\s*#\S", self._rest_of_line(event.end_mark)):
            raise self._fault(
                event, path, "YAML drops all from ` #` on as a comment. Put the text in quotes."
            )
        return None if text in _NULLS else text

    def _rest_of_line(self, mark: Any) -> str:
        return "".join(self._lines[mark.line : mark.line + 1])[mark.column :]

    @cached_property
    def _lines(self) -> list[str]:
        return self._content.decode(errors="replace").splitlines()

    def _fault(self, event: Any, path: _FieldPath, rule: str) -> ConfigError:
        return config_fault(f"{self._origin}, line {event.start_mark.line + 1}", path, rule)

    def _syntax_fault(self, error: Any) -> ConfigError:
        mark = error.problem_mark
        # PyYAML's own text quotes the line, and its pure Python parser quotes words from it too.
        problem = re.sub(r""" ?(['"])[^'" <]*\w[^'" ]*\1""", "", error.problem)
        if error.context_mark and error.context_mark.line != mark.line:
            problem += f" ({error.context} from line {error.context_mark.line + 1})"
        # The parser often stumbles one line after the slip.
        lines = self._lines[max(mark.line - 1, 0) : mark.line + 1]
        cures = (cure for line in reversed(lines) for slip, cure in _SLIPS.items() if re.search(slip, line))
        rule = f"is not valid YAML: {problem}. {next(cures, _GENERAL_CURE)}"
        return config_fault(f"{self._origin}, line {mark.line + 1}, column {mark.column + 1}", (), rule)


class _Expander:
    """Copies parsed values with `${NAME}` filled in, so what a variable holds is never read as YAML.

    Aliases are shared until this copy, which makes it the place to bound what they expand to.
    """

    def __init__(self, origin: str, read_environment: bool) -> None:
        self._origin = origin
        self._read_environment = read_environment
        self._values = 0

    def expand(self, value: Any, path: _FieldPath) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES:
            raise config_fault(self._origin, (), f"holds or expands to more than {_MAX_VALUES:,} values")
        if len(path) > _MAX_DEPTH:
            raise config_fault(self._origin, path[:3], _TOO_DEEP)
        match value:
            # Templates go to Redis, so they must hold no secret; and `${{ price }}` is common in them.
            case str() if "${" in value and self._read_environment and path[:1] != ("templates",):
                return _REFERENCE.sub(lambda reference: self._look_up(reference, path), value)
            case Mapping():
                fields = [(key, item) for key, item in value.items() if self._keeps(item, path)]
                return {key: self.expand(item, (*path, key)) for key, item in fields}
            case list() | tuple():
                return [self.expand(item, (*path, index)) for index, item in enumerate(value)]
        return value

    def _keeps(self, value: Any, section: _FieldPath) -> bool:
        is_unfilled = not self._read_environment and isinstance(value, str) and "${" in value
        return (
            not is_unfilled or section[:1] in (("channels",), ("templates",)) or "addresses" in section[-1:]
        )

    def _look_up(self, reference: re.Match[str], path: _FieldPath) -> str:
        if reference[0] == "$${":
            return "${"
        name = reference["name"]
        if name is None:
            rule = "`${` must be followed by a variable's name and `}`. Write `$${` for a literal `${`."
            raise config_fault(self._origin, path, rule)
        if name not in os.environ:
            rule = f"the environment variable {name} is not set."
            if nearest := difflib.get_close_matches(name.upper(), os.environ, n=1, cutoff=0.8):
                rule += f" {suggest(name, nearest)}"
            elif Path(".env").is_file():
                rule += " The file .env is read only with `--env-file .env`."
            raise config_fault(self._origin, path, rule)
        return os.environ[name]
