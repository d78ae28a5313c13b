"""The gateway as a service of an app. It imports no server."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.service import Service
from reach_fabric.fabric.session import Session
from reach_fabric.protocols.config import Config


def gateway_services(config: Config) -> list[Service]:
    if config.gateway and not config.gateway.enabled:
        return []
    return [Service("gateway", partial(_serve, config), is_implied=config.gateway is None)]


def _serve(
    config: Config, session: Session, agents: Sequence[Agent[Any, Any]]
) -> AbstractAsyncContextManager[object]:
    from reach_fabric.adapters.gateway.server import serve_gateway

    return serve_gateway(config, session, agents)
