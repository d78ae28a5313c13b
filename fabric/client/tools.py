"""The capability registry: agents, channels and the tools of remote servers, for a model."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any, Self, Unpack

import msgspec
import pydantic_core

from reach_fabric.protocols.codec import Codec
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.options import Options
from reach_fabric.protocols.wording import clip, suggest

CallTool = Callable[[str, str, bool, Any, Options], Awaitable[Any]]

_LONGEST_NAME = 64


class Description(msgspec.Struct):
    """A tool as the registry stores it."""

    name: str
    address: str
    description: str
    parameters: dict[str, Any]
    wrapped_in: str | None
    """The one argument that carries a payload which is not an object."""
    keyed: bool
    result: dict[str, Any] | None = None
    """The schema that a person's answer must fit, should a task be handed to one."""


class RemoteDescription(Description):
    """One of the tools that a server lists."""

    remote: str = ""
    """Its name there."""


class Listing(msgspec.Struct):
    """What the registry stores under a server's address, in place of a `Description`."""

    tools: list[RemoteDescription] | None = None


def descriptions(stored: Iterable[str]) -> list[Description]:
    """The app's own keep their names, and a remote tool whose name is taken gets a longer one."""
    own, remote = list[Description](), list[RemoteDescription]()
    for json in stored:
        if (listed := msgspec.json.decode(json, type=Listing).tools) is None:
            own.append(msgspec.json.decode(json, type=Description))
        else:
            remote += listed
    uses = Counter(tool.name for tool in [*own, *remote])
    for tool in remote:
        if uses[tool.name] > 1:
            tool.name = _set_apart(tool.name, f"{tool.address}/{tool.remote}")
    return [*own, *remote]


def tool_name(address: str) -> str:
    """Both providers allow only letters, digits, '_' and '-' in ASCII, up to 64."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", address.replace(":", "_"))
    if len(name) <= _LONGEST_NAME and name == address.replace(":", "_"):
        return name
    return _set_apart(name, address)


def _set_apart(name: str, whole: str) -> str:
    return f"{name[: _LONGEST_NAME - 7]}_{derived_id(whole)[:6]}"


def describe(
    address: str,
    description: str,
    parameter: str,
    payload: Codec[Any],
    keyed: bool,
    result: Codec[Any] | None = None,
) -> str:
    """Both providers need an object at the top of the schema."""
    schema, wrapped_in = payload.schema(), None
    if schema.get("type") == "null":
        schema, wrapped_in = {"type": "object", "properties": {}, "additionalProperties": False}, parameter
    elif "properties" not in schema:
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        shape = {"properties": {parameter: schema}, "required": [parameter], "additionalProperties": False}
        schema, wrapped_in = {"type": "object", **shape, **definitions}, parameter
    described = Description(
        tool_name(address),
        address,
        description,
        schema,
        wrapped_in,
        keyed,
        result.schema() if result else None,
    )
    return msgspec.json.encode(described).decode()


class Parameters:
    """Turns a model's arguments into a tool's payload."""

    def __init__(self, described: Description) -> None:
        self._described = described

    def payload(self, arguments: Mapping[str, Any] | str) -> Any:
        """`arguments` may be JSON text. Bad ones raise `Rejected`, in words that a model can act on."""
        described = self._described
        try:
            given = (
                pydantic_core.from_json(arguments or "{}") if isinstance(arguments, str) else dict(arguments)
            )
            given = pydantic_core.to_jsonable_python(given)
        except (ValueError, TypeError) as error:
            why = clip(str(error), 200)
            raise Rejected(f"the arguments for {described.name} are not JSON: {why}") from None
        if problem := self._problem_with(given):
            # jsonschema's other messages quote the value, which must stay out of spans and logs.
            names_only = problem.validator in ("required", "additionalProperties")
            rule = (
                problem.message
                if names_only
                else f"must satisfy {problem.validator}: {problem.validator_value}"
            )
            raise Rejected(f"bad arguments for {described.name}: at {problem.json_path}, {clip(rule, 300)}")
        if isinstance(described, RemoteDescription):
            return {"tool": described.remote, "arguments": given}
        return given.get(described.wrapped_in) if described.wrapped_in else given

    def _problem_with(self, given: Any) -> Any:
        try:
            return next(self._validator.iter_errors(given), None)
        except RecursionError:
            raise Rejected(f"the arguments for {self._described.name} nest too deeply") from None
        except Exception:
            # The server checks them too, and its schema may be in a dialect that only it can read.
            if isinstance(self._described, RemoteDescription):
                return None
            raise

    @cached_property
    def _validator(self) -> Any:
        return validator_of(self._described.parameters)


def validator_of(schema: dict[str, Any]) -> Any:
    """With a registry of its own, it fetches no `$ref` from the network."""
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    return validator_for(schema, Draft202012Validator)(schema, registry=Registry())


class Tool:
    """Call it with the model's arguments by name."""

    def __init__(self, described: Description, call: CallTool) -> None:
        self.name, self.address, self.description = described.name, described.address, described.description
        self.parameters = described.parameters
        """The JSON schema of its arguments."""
        self.remote = described.remote if isinstance(described, RemoteDescription) else None
        """For a tool of an MCP server, its name there."""
        self._described, self._call, self._parameters = described, call, Parameters(described)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    @property
    def takes_text(self) -> bool:
        """Whether its whole payload is one string."""
        wrapped_in = self._described.wrapped_in
        return bool(wrapped_in and self.parameters["properties"].get(wrapped_in, {}).get("type") == "string")

    def payload_for(self, arguments: Mapping[str, Any] | str) -> Any:
        """What a call with these arguments sends to its address."""
        return self._parameters.payload(arguments)

    async def __call__(self, /, **arguments: Any) -> Any:
        return await self.call(arguments)

    async def call(self, arguments: Mapping[str, Any] | str, **options: Unpack[Options]) -> Any:
        """`arguments` may be JSON text. Bad ones raise `Rejected`, in words that a model can act on."""
        payload = self.payload_for(arguments)
        result = await self._call(self.name, self.address, self._described.keyed, payload, options)
        return pydantic_core.to_jsonable_python(result)

    def openai(self) -> dict[str, Any]:
        """In the form of the Chat Completions API."""
        function = {
            "name": self.name,
            "description": self.description,
            "parameters": deepcopy(self.parameters),
        }
        return {"type": "function", "function": function}

    def anthropic(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "input_schema": deepcopy(self.parameters)}


class Tools(Mapping[str, Tool]):
    """Tools by name."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools = {tool.name: tool for tool in sorted(tools, key=lambda tool: tool.name)}

    @classmethod
    def described(cls, stored: Iterable[str], call: CallTool) -> Self:
        return cls(Tool(described, call) for described in descriptions(stored))

    def __getitem__(self, name: str) -> Tool:
        return self._tools[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)

    def only(self, *names: str) -> Self:
        """Those of these tools that are up. A model given the result can call no others."""
        return type(self)(tool for tool in self.values() if tool.name in names or tool.address in names)

    async def call(self, name: str, arguments: Mapping[str, Any] | str, **options: Unpack[Options]) -> Any:
        if name not in self:
            raise Rejected(f"no tool called {clip(name, 100)!r} is up. {suggest(name, self)}")
        return await self[name].call(arguments, **options)

    def openai(self) -> list[dict[str, Any]]:
        return [tool.openai() for tool in self.values()]

    def anthropic(self) -> list[dict[str, Any]]:
        return [tool.anthropic() for tool in self.values()]
