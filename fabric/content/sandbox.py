"""Jinja2's sandbox, narrowed so that all that `{{ }}` prints is text, and a runaway stops at once."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextvars import ContextVar
from functools import cache, lru_cache, wraps
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.filters import do_urlencode
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range
from jinja2.visitor import NodeTransformer

from reach_fabric.protocols.wording import clip

LONGEST = 1_000_000
"""Characters of one output, and characters or items of any value that is made on the way."""
MOST_TURNS = 100_000
MOST_SECONDS = 2
_MOST_BITS = 4096

_FILTERS = (
    "abs capitalize count d default dictsort filesizeformat first float format groupby int items join last "
    "length list lower map max min reject rejectattr replace reverse round select selectattr sort string sum "
    "title trim truncate unique upper wordcount"
)
_METHODS = frozenset(
    {"capitalize", "endswith", "get", "isoformat", "items", "keys", "lower", "lstrip", "removeprefix"}
    | {"removesuffix", "rstrip", "split", "splitlines", "startswith", "strftime", "strip", "title"}
    | {"upper", "values"}
)
# These capture what is printed, or read other templates.
_UNSUPPORTED: dict[type[nodes.Node], str] = {
    nodes.Macro: "macro",
    nodes.CallBlock: "call",
    nodes.FilterBlock: "filter",
    nodes.AssignBlock: "set ... endset",
    nodes.Block: "block",
    nodes.Extends: "extends",
    nodes.Include: "include",
    nodes.Import: "import",
    nodes.FromImport: "from",
    nodes.ScopedEvalContextModifier: "autoescape",
}
# Jinja's `trim_blocks` would also join the next line to one that merely ends in {% endif %}.
_TAG_ON_ITS_OWN_LINE = re.compile(r"^[ \t]*(\{%(?!\s*raw)(?:(?!%\}).)*%\})[ \t]*\n", re.M)
_HUGE_FIELD = re.compile(r"%(?:\([^)%]*\))?[-+ #0_^]*+(?:\d*\.)?(?:\d{4}|\*)")


class TemplateFault(ValueError):
    """Its message holds no parameter's value."""


class UrlEncoded(str):
    """Text that needs no further encoding within a URL."""


class Rendering:
    """One set of parameters, and one allowance of work for all the templates that they fill."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self._params = params
        self._turns, self._deadline = 0, time.thread_time() + MOST_SECONDS
        self._printed = 0
        self._show: Callable[[str], str] = str

    def render(self, source: str, show: Callable[[str], str] = str) -> str:
        """`show` is given the text of each `{{ }}`, and returns what stands in its place."""
        self._show, self._printed, token = show, 0, _rendering.set(self)
        try:
            pieces, length = [], 0
            for piece in compiled(source).generate(self._params):
                pieces.append(piece)
                _bound(length := length + len(piece))
            return "".join(pieces)
        except TemplateFault:
            raise
        except jinja2.TemplateError as error:
            raise TemplateFault(clip(str(error), 200)) from None
        except Exception as error:
            # Only a TypeError is sure to name types rather than values.
            detail = f": {error}" if isinstance(error, TypeError) else ""
            raise TemplateFault(
                f"a parameter does not suit its use ({type(error).__name__}{detail})"
            ) from None
        finally:
            _rendering.reset(token)

    def take_turn(self) -> None:
        self._turns += 1
        if self._turns > MOST_TURNS or time.thread_time() > self._deadline:
            raise TemplateFault(
                f"it takes more than {MOST_TURNS:,} loop turns and filters, or {MOST_SECONDS} s"
            )

    def print(self, value: Any) -> str:
        if value is None:
            raise TemplateFault('it prints a value that is None. Give one, or write {{ name or "" }}')
        if isinstance(value, Iterator) or (callable(value) and not isinstance(value, jinja2.Undefined)):
            raise TemplateFault("it prints a method or a sequence. Call the one, or join the other")
        text = value if isinstance(value, str) else str(_bounded(value))
        self._printed += len(text)
        _bound(self._printed)
        return self._show(text)


_rendering: ContextVar[Rendering] = ContextVar("rendering")


@lru_cache(maxsize=4096)
def compiled(source: str) -> jinja2.Template:
    environment = _environment()
    try:
        tree = _Guards().visit(environment.parse(_TAG_ON_ITS_OWN_LINE.sub(r"\1{#\n#}", source)))
        tree.set_environment(environment)
        return environment.from_string(tree)
    except jinja2.TemplateSyntaxError as error:
        raise TemplateFault(f"line {error.lineno}: {error.message}") from None
    except (RecursionError, SyntaxError):
        raise TemplateFault("it is nested too deeply") from None


def _bound(size: int) -> None:
    if size > LONGEST:
        raise TemplateFault(f"it makes more than {LONGEST:,} characters or items")


def _weight(value: Any) -> int:
    """About the length of its text. Lists that share their parts are far longer than they look."""
    total, waiting = 0, [value]
    while waiting and total <= LONGEST:
        part = waiting.pop()
        total += len(part) if isinstance(part, Sized) else 1
        if isinstance(part, Mapping | list | tuple | set):
            waiting += part.items() if isinstance(part, Mapping) else part
    return total


def _bounded(value: Any) -> Any:
    _bound(_weight(value))
    return value


def _check_format(pattern: Any) -> None:
    if isinstance(pattern, str) and _HUGE_FIELD.search(pattern):
        raise TemplateFault("a format's field is at most 999 wide")


def _turns(items: Iterable[Any]) -> Iterator[Any]:
    rendering = _rendering.get()
    for item in items:
        rendering.take_turn()
        yield item


def _guarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """A filter that cannot multiply its input past the limit."""

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        _rendering.get().take_turn()
        # Jinja gives some filters its own state first.
        start = int(hasattr(function, "jinja_pass_arg"))
        value, *rest = args[start:]
        rest += kwargs.values()
        if name == "join":
            value = list(value)
            if "attribute" not in kwargs:
                _bounded(value)
            _bound(len(value) * _weight(rest[0] if rest else ""))
        elif name == "replace":
            _bound(str(value).count(str(rest[0])) * _weight(rest[1]))
        elif name == "format":
            _check_format(value)
        elif name == "round" and any(isinstance(digits, int) and abs(digits) > 99 for digits in rest):
            raise TemplateFault("round takes at most 99 digits")
        return function(*args[:start], value, *args[start + 1 :], **kwargs)

    return guarded


class _Guards(NodeTransformer):
    """Refuses what is not supported, and puts a check on each loop and on each value that is built."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        recursive = isinstance(node, nodes.For) and node.recursive
        if tag := "for ... recursive" if recursive else _UNSUPPORTED.get(type(node)):
            raise TemplateFault(f"line {node.lineno}: {{% {tag} %}} is not supported")
        if isinstance(node, nodes.Filter) and node.name not in _environment().filters:
            known = ", ".join(sorted(name for name in _environment().filters if name.isalpha()))
            raise TemplateFault(f"line {node.lineno}: no filter is called {node.name!r}. Known: {known}")
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _through("_turns", node.iter)
        builds = isinstance(node, nodes.Concat | nodes.List | nodes.Dict | nodes.Tuple)
        return _through("_bounded", node) if builds and getattr(node, "ctx", "load") == "load" else node


def _through(name: str, node: nodes.Node) -> nodes.Node:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _Missing(jinja2.StrictUndefined):
    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        if self._undefined_hint:
            return self._undefined_hint
        if self._undefined_obj is jinja2.utils.missing:
            return f"the parameter {self._undefined_name!r} is missing"
        return f"a parameter has no {self._undefined_name!r}"


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        """`order.items` is the order's items, not a method of its dict."""
        if isinstance(obj, Mapping) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, jinja2.Undefined):
            function()
        name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
        if not (name in _METHODS or function is safe_range or isinstance(owner, LoopContext)):
            raise TemplateFault(f"{name}() cannot be called in a template. A filter may do it")
        if name == "strftime":
            _check_format(args[0])
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            _check_format(left)
        elif operator != "+" and isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > _MOST_BITS:
                raise TemplateFault(f"it makes a number of more than {_MOST_BITS} bits")
        elif operator == "*":
            for times, repeated in (left, right), (right, left):
                if isinstance(times, int) and isinstance(repeated, Sized):
                    _bound(times * _weight(repeated))
        return _bounded(super().call_binop(context, operator, left, right))


@jinja2.pass_context
def _print(context: Context, value: Any) -> str:
    """It takes the context so that Jinja never runs it ahead of time on a constant."""
    return _rendering.get().print(value)


@cache
def _environment() -> _Sandbox:
    environment = _Sandbox(undefined=_Missing, finalize=_print, optimized=False)
    filters: dict[str, Any] = {name: _guarded(name, environment.filters[name]) for name in _FILTERS.split()}
    environment.filters = filters | {
        "urlencode": lambda value: UrlEncoded(do_urlencode(value).replace("/", "%2F")),
        "_turns": _turns,
        "_bounded": _bounded,
    }
    environment.globals = {"range": safe_range}
    return environment
