"""The OpenAPI document. Answers are encoded by msgspec, so FastAPI does not know their shapes."""

from typing import Any

import msgspec
from fastapi import FastAPI
from pydantic import BaseModel

from reach_fabric.adapters.gateway.answers import JSON, ErrorAnswer

_REFERENCE = "#/components/schemas/{name}"
_shapes: dict[type, None] = {}


def shape(kind: type) -> dict[str, str]:
    """A reference to the schema of a dataclass, a Struct or a model."""
    _shapes[kind] = None
    return {"$ref": _REFERENCE.format(name=kind.__name__)}


def returns(kind: type, *statuses: int, media: tuple[str, ...] = (JSON,)) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    content = {name: {"schema": shape(kind)} for name in media}
    return {status: {"content": content} for status in statuses or (200,)}


def takes(kind: type, *media: str) -> dict[str, Any]:
    """For the `openapi_extra` of a route that reads its own body."""
    return {"requestBody": {"required": True, "content": {name: {"schema": shape(kind)} for name in media}}}


def describe(app: FastAPI, open_to_all: set[tuple[str, str]]) -> dict[str, Any]:
    document = app.openapi()
    components = document.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    refusal = {"description": "An error", "content": {JSON: {"schema": shape(ErrorAnswer)}}}

    def schema_of_model(model: type) -> dict[str, Any]:
        if not issubclass(model, BaseModel):
            raise NotImplementedError
        schema = model.model_json_schema(ref_template=_REFERENCE.format(name="{model}"))
        schemas.update(schema.pop("$defs", {}))
        schemas[model.__name__] = schema
        return {"$ref": _REFERENCE.format(name=model.__name__)}

    kinds = list(_shapes)
    schemas.update(
        msgspec.json.schema_components(kinds, schema_hook=schema_of_model, ref_template=_REFERENCE)[1]
    )
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            operation["responses"].pop("422", None)
            operation["responses"].update({"4XX": refusal, "5XX": refusal})
            operation["security"] = [] if (method, path) in open_to_all else [{"token": []}]
    return document
