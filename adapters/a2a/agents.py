"""The agents that A2A adds to an app: one for each remote agent, and one for errands."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from reach_fabric.adapters.a2a import sdk
from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.host.context import Context
from reach_fabric.protocols.a2a import ERRANDS
from reach_fabric.protocols.address import check_name
from reach_fabric.protocols.config import Config
from reach_fabric.protocols.gateway import GatewaySettings
from reach_fabric.protocols.remote_agents import RemoteAgent
from reach_fabric.protocols.section import config_fault

if TYPE_CHECKING:
    from reach_fabric.adapters.a2a.errands import Errands

_OPTIONS = ("attempts", "timeout", "concurrency", "replicas", "handoff", "repeatable")

_Said = Annotated[Any, Field(description="What to ask of the agent, as text or as JSON.")]


class _Remote:
    def __init__(self, name: str, settings: RemoteAgent) -> None:
        sdk.load()
        from reach_fabric.adapters.a2a.peer import Peer
        from reach_fabric.adapters.a2a.remote import converse

        self._peer, self._converse = Peer(name, settings), converse

    async def __call__(self, ctx: Context, message: _Said) -> Any:
        return await self._converse(ctx, self._peer, message)

    async def aclose(self) -> None:
        await self._peer.aclose()


class _Errands:
    def __init__(self, remotes: dict[str, RemoteAgent], allowed_urls: list[str]) -> None:
        self._arguments = remotes, allowed_urls
        self._errands: Errands | None = None

    async def __call__(self, ctx: Context, errand: dict[str, Any]) -> None:
        if self._errands is None:
            # Not before, since most apps never have an errand and `app.test` hosts every agent.
            sdk.load()
            from reach_fabric.adapters.a2a.errands import Errands

            self._errands = Errands(*self._arguments)
        await self._errands.run(ctx, errand)

    async def aclose(self) -> None:
        if self._errands:
            await self._errands.aclose()


def _remote_agent(name: str, settings: RemoteAgent) -> Agent[Any, Any]:
    options = {option: getattr(settings, option) for option in _OPTIONS}
    agent: Agent[Any, Any] = Agent(_Remote, {"name": name, **options}, arguments=(name, settings))
    agent.description = settings.description or f"Ask the remote agent {name}."
    return agent


def remote_agents(
    config: Config, own: Collection[str], *, but: Collection[str] = (), is_test: bool = False
) -> dict[str, Agent[Any, Any]]:
    """`own` has the names of the app's own agents. A test reads no `${NAME}`, and so may lack a URL."""
    if config.a2a and not sdk.is_installed():
        raise config_fault(config.origin, ["a2a"], "needs the extra: pip install 'reach-fabric[a2a]'")
    for name, settings in config.a2a.items():
        if check_name(name, "a remote agent") in own:
            raise config_fault(config.origin, ["a2a", name], "the app has an agent of this name")
        if settings.url is None and not is_test and name not in but:
            raise config_fault(config.origin, ["a2a", name, "url"], "Field required")
        if settings.ask == name:
            raise config_fault(
                config.origin, ["a2a", name, "ask"], "an agent cannot answer its own questions"
            )
    return {name: _remote_agent(name, settings) for name, settings in config.a2a.items() if name not in but}


def errand_agents(config: Config) -> list[Agent[Any, Any]]:
    is_served = config.gateway is None or config.gateway.enabled
    if not (sdk.is_installed() and (is_served or config.a2a)):
        return []
    arguments = config.a2a, list((config.gateway or GatewaySettings()).allow_urls)
    options = {"name": ERRANDS, "replicas": (0, 1)}
    agent: Agent[Any, Any] = Agent(_Errands, options, address=ERRANDS, arguments=arguments)
    agent.at_home, agent.is_implied = True, not config.a2a and config.gateway is None
    return [agent]
