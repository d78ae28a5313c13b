"""The agents that are served, and their cards."""

import asyncio
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import msgspec
import pydantic_core
from a2a import types

from reach_fabric.adapters.a2a.intake import takes_text_as_is, wants_whole_message
from reach_fabric.adapters.a2a.parts import JSON
from reach_fabric.adapters.a2a.protobuf import as_json
from reach_fabric.fabric.client.tools import Description
from reach_fabric.fabric.store.control import Control
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.identity import derived_id

_TEXT, _FRESH_FOR = "text/plain", 2


@dataclass(frozen=True)
class Served:
    name: str
    description: str
    payload: dict[str, Any]
    """The JSON Schema of what it takes."""
    result: dict[str, Any]
    keyed: bool


def _served(stored: str) -> Served:
    tool = msgspec.json.decode(stored, type=Description)
    payload = tool.parameters
    if tool.wrapped_in:
        definitions = {"$defs": payload["$defs"]} if "$defs" in payload else {}
        payload = {**payload["properties"].get(tool.wrapped_in, {"type": "null"}), **definitions}
    return Served(tool.address, tool.description, payload, tool.result or {}, tool.keyed)


class Catalog:
    """It reads the store, which also knows the agents that are down or whose code this node cannot load."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, tuple[float, Served]] = {}

    async def find(self, name: str) -> Served | None:
        now = asyncio.get_running_loop().time()
        read_at, served = self._known.get(name, (0, None))
        if served and now - read_at < _FRESH_FOR:
            return served
        stored = None if ":" in name else await Control(self._store).tool(name)
        if stored is None:
            self._known.pop(name, None)
            return None
        self._known[name] = now, _served(stored)
        return self._known[name][1]

    async def all(self) -> list[Served]:
        return list(filter(None, await asyncio.gather(*map(self.find, sorted(await self._store.names())))))


def _modes(schema: dict[str, Any], takes: bool) -> list[str]:
    if wants_whole_message(schema) or (not takes and b'"const":"artifact"' in pydantic_core.to_json(schema)):
        return [_TEXT, JSON, "*/*"]
    if schema.get("type") == "string":
        return [_TEXT]
    return [_TEXT, JSON] if takes_text_as_is(schema) else [JSON, _TEXT] if takes else [JSON]


def card_of(agent: Served, app: str, base_url: str) -> dict[str, Any]:
    description = agent.description or f"The agent {agent.name} of {app}."
    about_skill = description
    if not (takes_text_as_is(agent.payload) or wants_whole_message(agent.payload)):
        schema = pydantic_core.to_json(agent.payload).decode()
        about_skill += f"\n\nSend one data part that fits this JSON Schema: {schema}"
    url = f"{base_url}/a2a/{quote(agent.name)}"
    card = types.AgentCard(
        name=agent.name,
        description=description,
        version=derived_id(repr(agent))[:8],
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
            for binding in ("JSONRPC", "HTTP+JSON")
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=True),
        security_schemes={
            "token": types.SecurityScheme(
                http_auth_security_scheme=types.HTTPAuthSecurityScheme(scheme="Bearer")
            )
        },
        security_requirements=[types.SecurityRequirement(schemes={"token": types.StringList()})],
        default_input_modes=_modes(agent.payload, takes=True),
        default_output_modes=_modes(agent.result, takes=False),
        skills=[types.AgentSkill(id=agent.name, name=agent.name, description=about_skill, tags=[app])],
    )
    return as_json(card)
