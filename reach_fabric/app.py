"""The app: a named set of agents, channels and schedules."""

import inspect
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack, overload

from reach_fabric.adapters.channels.function import Send, channel_of
from reach_fabric.adapters.channels.registry import ChannelPlan, plan_channels
from reach_fabric.adapters.config_file import ConfigSource, load_config
from reach_fabric.adapters.history.service import check_storage
from reach_fabric.fabric.agent import Agent, AgentOptions
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.plan import Plan
from reach_fabric.fabric.routing.gates import Gate, GateFunction
from reach_fabric.fabric.schedules import Recurrence
from reach_fabric.fabric.telemetry.environment import trace_ui
from reach_fabric.fabric.telemetry.metrics import check_metrics_environment
from reach_fabric.planning import make_plan, with_test_remotes
from reach_fabric.protocols.address import check_name
from reach_fabric.protocols.channel import Channel
from reach_fabric.protocols.config import Config
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.options import Options

if TYPE_CHECKING:
    from reach_fabric.testing.kit import TestFabric

P = TypeVar("P")
R = TypeVar("R")
P_contra = TypeVar("P_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)
AdapterT = TypeVar("AdapterT", bound=type[Channel[Any]] | Send)
GateT = TypeVar("GateT", bound=GateFunction | Agent[Any, Any])


class _Handler(Protocol[P_contra, R_co]):
    def __call__(self, ctx: Context[Any], payload: P_contra, /) -> R_co: ...


class _AgentDecorator(Protocol):
    @overload
    def __call__(self, handler: type[_Handler[P, Awaitable[R]]], /) -> Agent[P, R]: ...
    @overload
    def __call__(self, handler: type[_Handler[P, R]], /) -> Agent[P, R]: ...
    @overload
    def __call__(self, handler: Callable[[Context[Any], P], Awaitable[R]], /) -> Agent[P, R]: ...
    @overload
    def __call__(self, handler: Callable[[Context[Any], P], R], /) -> Agent[P, R]: ...


class App:
    def __init__(self, name: str, config: ConfigSource = None) -> None:
        """`config` is a path or a dict, read when the app runs. The default is reach.yaml, if present."""
        self.name, self.config = check_name(name, "an app"), config
        self.agents: dict[str, Agent[Any, Any]] = {}
        self._adapters: dict[str, type[Channel[Any]]] = {}
        self._gates: dict[str, Gate] = {}
        self._recurrences: list[Recurrence] = []

    @overload
    def agent(
        self, handler: type[_Handler[P, Awaitable[R]]], /, **options: Unpack[AgentOptions]
    ) -> Agent[P, R]: ...
    @overload
    def agent(self, handler: type[_Handler[P, R]], /, **options: Unpack[AgentOptions]) -> Agent[P, R]: ...
    @overload
    def agent(
        self, handler: Callable[[Context[Any], P], Awaitable[R]], /, **options: Unpack[AgentOptions]
    ) -> Agent[P, R]: ...
    @overload
    def agent(
        self, handler: Callable[[Context[Any], P], R], /, **options: Unpack[AgentOptions]
    ) -> Agent[P, R]: ...
    @overload
    def agent(self, /, **options: Unpack[AgentOptions]) -> _AgentDecorator: ...
    def agent(self, handler: Any = None, /, **options: Unpack[AgentOptions]) -> Any:
        """Make an agent of an async function, a plain function or a class with `__call__`."""
        if handler is None:
            return lambda handler: self.agent(handler, **options)
        agent: Agent[Any, Any] = Agent(handler, options)
        earlier = self.agents.get(agent.name)
        # Running a notebook's cell again defines the same agent anew.
        if earlier and _origin(earlier.handler) != _origin(handler):
            raise ConfigError(f"two agents are called {agent.name}. Give one another with name=...")
        self.agents[agent.name] = agent
        return agent

    @overload
    def channel(self, adapter: AdapterT, /, *, name: str | None = None) -> AdapterT: ...
    @overload
    def channel(self, /, *, name: str | None = None) -> Callable[[AdapterT], AdapterT]: ...
    def channel(self, adapter: Any = None, /, *, name: str | None = None) -> Any:
        """Add a channel type: a `Channel` subclass, or an async function that takes a `Delivery`."""
        if adapter is None:
            return lambda adapter: self.channel(adapter, name=name)
        if not (inspect.isclass(adapter) or inspect.iscoroutinefunction(adapter)):
            raise ConfigError("@app.channel takes a Channel subclass or an async function")
        adapter_type: Any = adapter if inspect.isclass(adapter) else channel_of(adapter)
        self._adapters[check_name(name or adapter.__name__, "a channel")] = adapter_type
        return adapter

    def gate(self, gate: GateT, /) -> GateT:
        """Have a function of an `Outgoing`, or an agent that takes one, judge each message to a person.

        It returns a `Verdict`, or None to let the message pass. Gates are asked in the order of their adding.
        """
        if isinstance(gate, Agent):
            if self.agents.get(gate.name) is not gate:
                raise ConfigError(f"gate {gate.name} must be an agent of this app")
            self._gates[gate.name] = Gate(gate.name)
            return gate
        try:
            inspect.signature(gate).bind(None)
        except (TypeError, ValueError):
            raise ConfigError(
                "@app.gate takes a function of one Outgoing, or an agent: put it above @app.agent"
            ) from None
        name = getattr(gate, "__name__", type(gate).__name__)
        earlier = self._gates.get(name)
        # Running a notebook's cell again replaces its gate, but two lambdas or closures are two gates.
        if earlier and not (_origin(earlier.function) == _origin(gate) == (gate.__module__, name)):
            name = f"{name}-{len(self._gates) + 1}"
        self._gates[name] = Gate(name, gate)
        return gate

    def schedule(
        self,
        address: Agent[Any, Any] | str,
        payload: object = None,
        *,
        cron: str,
        timezone: str = "UTC",
        name: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Send `payload` at each time of a cron expression, once however many processes run."""
        self._recurrences.append(Recurrence(address, payload, cron, timezone, name, options))

    def run(
        self,
        redis_url: str | None = None,
        ray_address: str | None = None,
        data_dir: str | os.PathLike[str] | None = None,
    ) -> AbstractAsyncContextManager[Fabric]:
        """Deploy the app for the length of an `async with` block, which gets a `Fabric`.

        With no addresses, here or in `REACH_REDIS_URL` and `RAY_ADDRESS`, it starts a private Redis in
        `data_dir` (`REACH_DATA_DIR`, or .reach) and a local Ray.
        """
        from reach_fabric.actors.launch import launch

        return launch(self.plan().without_implied_services(), redis_url, ray_address, data_dir)

    def plan(self) -> Plan:
        """Read the config, and check the app against it. Raises `ConfigError`."""
        config = load_config(self.config)
        check_metrics_environment()
        check_storage(config.history)
        return self._plan(config, self.agents, plan_channels(config, self._adapters), trace_ui())

    def test(
        self, replace: Mapping[Any, Callable[..., Any]] | None = None, config: ConfigSource = None
    ) -> "AbstractAsyncContextManager[TestFabric]":
        """The real engine in this process, with no Ray, a throwaway Redis and every channel captured.

        `replace` maps agents, or their names, to handlers that stand in for them.
        """
        from reach_fabric.testing.capture import Outbox, stand_ins
        from reach_fabric.testing.kit import run_in_process

        loaded = load_config(self.config if config is None else config, read_environment=False)
        outbox = Outbox()
        agents = stand_ins(with_test_remotes(loaded, self.agents), replace or {})
        plan = self._plan(loaded, agents, outbox.capture(loaded, self._adapters))
        return run_in_process(plan, outbox)

    def _plan(
        self,
        config: Config,
        agents: Mapping[str, Agent[Any, Any]],
        channels: Mapping[str, ChannelPlan],
        ui: str | None = None,
    ) -> Plan:
        gates, recurrences = list(self._gates.values()), self._recurrences
        return make_plan(
            self.name,
            config,
            self.agents,
            channels,
            agents=agents,
            gates=gates,
            recurrences=recurrences,
            trace_ui=ui,
        )


def _origin(handler: Any) -> tuple[object, object]:
    return getattr(handler, "__module__", None), getattr(handler, "__qualname__", id(handler))
