"""The JSON Schema of reach.yaml, for editors.

A value in the file stays text until its field types it, and may be a `${NAME}`. So the schema is strict
about names and shapes, and leaves most values to `load_config`.
"""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from reach_fabric.adapters.channels.registry import built_in_adapters
from reach_fabric.protocols.config import Config

_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_SECRET = {**_SCALAR, "format": "password"}
_VARIABLE = {"type": ["string", "null"], "pattern": r"\$\{"}


class _AsTyped(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        whole = super().generate_inner(schema)
        # A secret's least length is not that of the `${NAME}` which stands for it.
        return dict(_SECRET) if whole.get("format") == "password" else whole

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return dict(_SCALAR)

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return {"anyOf": [super().int_schema(schema), _VARIABLE]}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return {"anyOf": [super().float_schema(schema), _VARIABLE]}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return dict(_SCALAR)

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return {"anyOf": [super().literal_schema(schema), _VARIABLE]}

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        values = self.generate_inner(schema["values_schema"]) if "values_schema" in schema else {}
        return {"type": ["object", "null"], "additionalProperties": values}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """Several sections have a short form, such as `storms: off`."""
        whole = super().model_schema(schema)
        return whole | {"type": ["object", *_SCALAR["type"]]} if whole.get("type") == "object" else whole

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        """Such a field takes other spellings: `5m` for a time, or one item for a list."""
        plain = self.generate_inner(schema["schema"])
        if schema["schema"]["type"] in ("model-fields", "function-before") and "properties" in plain:
            return plain
        return {"anyOf": [plain, plain.get("items", {"type": "array"}), _SCALAR]}

    function_wrap_schema = function_before_schema


def config_schema() -> dict[str, Any]:
    """It checks the settings of built-in channels. Any other type may have any."""
    adapters = built_in_adapters()
    models: list[type[BaseModel]] = [Config, *(adapter.Settings for adapter in adapters.values())]
    references, whole = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_AsTyped
    )
    definitions, cases = whole["$defs"], []
    for name, adapter in adapters.items():
        reference = references[adapter.Settings, "validation"]
        definitions[reference["$ref"].rpartition("/")[2]]["properties"]["type"] = {}
        cases.append(
            {"if": {"properties": {"type": {"const": name}}, "required": ["type"]}, "then": reference}
        )
    kind = {"type": "string", "examples": list(adapters)}
    channel = {"type": "object", "required": ["type"], "properties": {"type": kind}, "allOf": cases}
    definitions["ChannelConfig"] = channel
    top = definitions.pop("Config") | {"title": "reach.yaml", "type": ["object", "null"]}
    return {"$schema": _AsTyped.schema_dialect, **top, "$defs": definitions}
