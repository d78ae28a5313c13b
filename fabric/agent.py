"""An agent's definition: its handler, its types and its options."""

import inspect
import pkgutil
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from types import SimpleNamespace
from typing import Annotated, Any, Generic, TypedDict, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PydanticUserError, field_validator

from reach_fabric.fabric.target import Target
from reach_fabric.protocols.address import CHANNEL, TOPIC, check_name, inbound_topic
from reach_fabric.protocols.codec import Codec
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.limits import Replicas
from reach_fabric.protocols.outcomes import Addressable
from reach_fabric.protocols.section import validate_section

P = TypeVar("P")
R = TypeVar("R")


class AgentOptions(TypedDict, total=False):
    name: str
    state: type[Any]
    """One value of this type is kept for each key. It must be buildable with no arguments."""
    concurrency: int
    """Handlers executing at once in each replica. Waiting ones do not count."""
    replicas: int | tuple[int, int] | range
    """A number, or the least and the most, between which they follow the backlog."""
    attempts: int
    timeout: float | timedelta
    """Running time of one attempt."""
    handoff: str | Addressable | Sequence[str | Addressable]
    repeatable: bool
    """A rerun may replace its request to this agent with a different one."""
    subscribes: str | Sequence[str]
    """Topics, and channels whose inbound messages it gets, as text and keyed by person."""
    ray: Mapping[str, Any]
    """Actor options, such as `num_cpus`, `num_gpus`, `resources` and `runtime_env`."""


def _addresses(given: Any) -> Any:
    many = given if isinstance(given, list | tuple) else [given]
    return [getattr(one, "address", one) for one in many]


def _seconds(given: Any) -> Any:
    return given.total_seconds() if isinstance(given, timedelta) else given


def _replicas(given: object) -> Replicas:
    replicas = Replicas.parse(given)
    if not replicas.most:
        raise ValueError("an agent needs at least 1 replica, or a range such as (0, 4)")
    return replicas


class Policy(BaseModel):
    """`AgentOptions`, checked and with the defaults."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: str
    state: Any = None
    concurrency: int = Field(default=256, ge=1)
    replicas: Annotated[Replicas, BeforeValidator(_replicas)] = Replicas(1, 1)
    attempts: int = Field(default=3, ge=1)
    timeout: Annotated[float, BeforeValidator(_seconds)] = Field(default=3600, gt=0)
    handoff: Annotated[tuple[str, ...], BeforeValidator(_addresses)] = ()
    repeatable: bool = False
    subscribes: Annotated[tuple[str, ...], BeforeValidator(_addresses)] = ()
    ray: dict[str, Any] = {}

    @field_validator("subscribes")
    @classmethod
    def _as_topics(cls, addresses: tuple[str, ...]) -> tuple[str, ...]:
        if not all(
            address.startswith((TOPIC, CHANNEL)) and address.partition(":")[2] for address in addresses
        ):
            raise ValueError("an agent subscribes to addresses of the form topic:NAME or channel:NAME")
        return tuple(inbound_topic(one) if one.startswith(CHANNEL) else one for one in addresses)


@dataclass(frozen=True)
class Signature:
    parameter: str
    payload: Any
    result: Any


class Agent(Generic[P, R]):
    """What `@app.agent` returns. Use it as an address, and its payload and result are typed."""

    at_home = False
    """One of the fabric's own that reads the data folder, and so runs on the node that deployed the app."""
    is_implied = False
    """Only an implied service needs it."""

    def __init__(
        self,
        handler: Callable[..., Any],
        options: Mapping[str, Any],
        *,
        address: str | None = None,
        arguments: tuple[Any, ...] = (),
    ) -> None:
        """`address` and `arguments`, for a class's constructor, serve the fabric's own agents."""
        if not callable(handler):
            raise ConfigError(f"@app.agent takes a function or a class, and options by name; got {handler!r}")
        name = options.get("name", getattr(handler, "__name__", None))
        self.name = name if address else check_name(name, "an agent")
        self.address = address or self.name
        self.policy = validate_section(Policy, {**options, "name": self.name}, f"agent {self.name}")
        self.handler, self.arguments = handler, arguments
        self.description = inspect.cleandoc(handler.__doc__ or self._function.__doc__ or "")
        self._parameter = self._payload_parameter()

    def __repr__(self) -> str:
        return f"<Agent {self.address}>"

    @property
    def _function(self) -> Callable[..., Any]:
        return self.handler if inspect.isroutine(self.handler) else self._class.__call__

    @property
    def _class(self) -> Any:
        return self.handler if inspect.isclass(self.handler) else type(self.handler)

    @property
    def is_async(self) -> bool:
        return any(inspect.iscoroutinefunction(f) for f in (self._function, inspect.unwrap(self._function)))

    def _payload_parameter(self) -> str:
        function = self._function
        parameters = list(inspect.signature(function).parameters.values())[function is not self.handler :]
        positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        if len(positional) != 2 or len(parameters) != 2:
            raise ConfigError(
                f"agent {self.name} must take exactly (ctx, payload), in its __call__ if it is a class. "
                "Put several values in a pydantic model."
            )
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"agent {self.name} must return its result; stream with ctx.emit")
        return positional[1].name

    @cached_property
    def signature(self) -> Signature:
        """Resolved on first use, when the names that annotations mention are defined."""
        payload = annotation_of(self._function, self._parameter)
        return Signature(self._parameter, payload, annotation_of(self._function, "return"))

    @cached_property
    def target(self) -> Target[P, R]:
        payload = self._codec(self.signature.payload, f"the payload for {self.name}")
        return Target(self.address, payload, self._codec(self.signature.result, f"the result of {self.name}"))

    @cached_property
    def state(self) -> Codec[Any] | None:
        if self.policy.state is None:
            return None
        try:
            self.policy.state()
        except Exception as error:
            message = (
                f"the state of {self.name} must be buildable with no arguments: give each field a default"
            )
            raise ConfigError(message) from error
        return self._codec(self.policy.state, f"the state of {self.name}")

    @staticmethod
    def _codec(annotation: Any, what: str) -> Codec[Any]:
        try:
            codec: Codec[Any] = Codec(annotation, what)
        except (PydanticUserError, NameError) as error:
            raise ConfigError(
                f"{what} has the type {annotation!r}, which cannot be stored as JSON"
            ) from error
        if codec.holds_secrets():
            raise ConfigError(f"{what} holds a secret type, which would be stored as asterisks")
        return codec

    def build(self) -> Callable[..., Any]:
        """The callable that one replica uses."""
        return self.handler(*self.arguments) if isinstance(self.handler, type) else self.handler

    def __reduce__(self) -> Any:
        """By name where it can be imported, so that the handler keeps its module's globals."""
        module, name = self.handler.__module__, getattr(self.handler, "__qualname__", "")
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is self:
            return pkgutil.resolve_name, (f"{module}:{name}",)
        kept = {key: value for key, value in vars(self).items() if key not in ("target", "state")}
        return object.__new__, (type(self),), {**kept, "signature": self.signature}


def annotation_of(function: Callable[..., Any], name: str) -> Any:
    """One annotation, resolved alone: the others may name what exists only for a type checker."""
    function = inspect.unwrap(function)
    annotations = getattr(function, "__annotations__", {})
    if name not in annotations:
        return Any
    holder = SimpleNamespace(__annotations__={name: annotations[name]})
    try:
        return typing.get_type_hints(holder, getattr(function, "__globals__", {}), {}, include_extras=True)[
            name
        ]
    except NameError as error:
        raise ConfigError(
            f"cannot resolve the annotation of {name!r} in {function.__qualname__}: {error}. "
            "Define or import that type at the top of its module."
        ) from None
