"""What a door is given, and what it gives the gateway to serve."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, Request
from starlette import types
from starlette.requests import HTTPConnection

from reach_fabric.adapters.gateway.caller import Caller
from reach_fabric.adapters.http.guard import UrlGuard
from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.session import Session
from reach_fabric.protocols.config import Config
from reach_fabric.protocols.gateway import GatewaySettings, Scope


@dataclass(frozen=True)
class Door:
    router: APIRouter
    public: Sequence[str] = ()
    """The paths, written as routes are, that a GET reaches with no token."""


@dataclass(frozen=True)
class Gateway:
    session: Session
    agents: Sequence[Agent[Any, Any]]
    fabric: Fabric
    """It checks no scope. A request has its caller's own."""
    config: Config
    settings: GatewaySettings
    urls: UrlGuard
    waits: set[asyncio.Future[Any]] = field(default_factory=set)
    """Each is given None when the gateway stops, so that its request can still say which task it made."""

    @property
    def data_dir(self) -> Path:
        return Path(self.session.settings.data_dir)

    def base_url(self, request: HTTPConnection) -> str:
        return self.settings.public_url or f"{request.url.scheme}://{request.url.netloc}"


def caller_of(request: HTTPConnection | types.Scope) -> Caller:
    caller: Caller = request["user"]
    return caller


def gateway_of(request: HTTPConnection) -> Gateway:
    gateway: Gateway = request.scope["gateway"]
    return gateway


def needs(scope: Scope) -> Any:
    """For the `dependencies` of a router or a route."""

    async def require(request: Request) -> None:
        caller_of(request).require(scope)

    return Depends(require)
