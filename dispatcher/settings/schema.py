"""A JSON Schema of a configuration file, for editors and for the chart.

It accepts all that the loader accepts, which is more than the models' types say: a quoted number,
a key without a value. Rules for names, and rules that span keys, are checked only by the loader.
"""

from collections.abc import Iterable
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from dispatcher.settings.configuration import KIND, Configuration
from dispatcher.settings.custom_adapter import CustomAdapter, StatusTest
from dispatcher.settings.placement import PluginConfig, Plugins
from dispatcher.settings.section import Section
from dispatcher.settings.translation import API_VERSIONS
from dispatcher.settings.wasm import WASM_KEYS, WasmArgs

_QUOTED_INTEGER = r"^\s*[-+]?[0-9][0-9_]*(\.0+)?\s*$"
# Editors read YAML 1.2, in which `yes` and `off` are text.
_BOOLEAN_WORDS = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "0", "1")


def json_schema() -> dict[str, Any]:
    ours = Configuration.model_json_schema(schema_generator=_LenientSchema)
    definitions = ours.pop("$defs")
    points = definitions[Plugins.__name__]["properties"]
    points["multipoint"] = points["multiPoint"]
    definitions[PluginConfig.__name__]["properties"]["args"] |= _wasm_args()
    adapter = definitions[CustomAdapter.__name__]
    adapter["anyOf"] = [{"required": adapter.pop("required")}, {"required": ["use"]}]
    definitions[StatusTest.__name__]["properties"]["status"]["anyOf"].append({"type": "boolean"})
    ours["properties"] = {"apiVersion": {}, "kind": {}, **ours["properties"]}
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": KIND,
        "description": "A duration needs a unit, as in 90s or 1h30m. A relative path starts at "
        "the folder of the file that holds it.",
        "type": ["object", "null"],
        "required": ["apiVersion", "kind"],
        "properties": {"kind": {"enum": list(API_VERSIONS)}},
        "allOf": [
            _for_kind(KIND, ours),
            *(
                _for_kind(kind, {"properties": {"apiVersion": {"enum": list(versions)}}})
                for kind, versions in API_VERSIONS.items()
            ),
        ],
        "$defs": definitions,
    }


def _wasm_args() -> JsonSchemaValue:
    """Other plugins' args may be anything."""
    args = WasmArgs.model_json_schema(schema_generator=_LenientSchema)
    args["properties"]["failurePolicy"] = {"enum": ["Fail", "Ignore"]}
    has_no_wasm_key = {"patternProperties": {_in_any_case(sorted(WASM_KEYS)): False}}
    return {"if": has_no_wasm_key, "else": args}


def _in_any_case(words: Iterable[str]) -> str:
    patterns = ("".join(f"[{c}{c.upper()}]" for c in word) for word in words)
    return f"^({'|'.join(patterns)})$"


def _for_kind(kind: str, schema: JsonSchemaValue) -> JsonSchemaValue:
    is_of_kind = {"type": "object", "required": ["kind"], "properties": {"kind": {"const": kind}}}
    return {"if": is_of_kind, "then": schema}


class _LenientSchema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        """Renames bounds that follow a validator, which pydantic leaves as `ge` and `le`."""
        result = super().generate_inner(schema)
        for theirs, standard in self.ValidationsMapping.numeric.items():
            if theirs in result:
                result[standard] = result.pop(theirs)
        return result

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        result = super().model_schema(schema)
        result.pop("description", None)  # a class's docstring is for those who read the code
        defaults = schema["cls"].model_construct()
        for name, field in schema["cls"].model_fields.items():
            if field.description:
                result["properties"][field.alias]["description"] = " ".join(
                    field.description.split()
                )
            if not (field.is_required() or isinstance(field.default, Section)):
                spelled = defaults.model_dump(mode="json", include={name})
                result["properties"][field.alias]["default"] = spelled[field.alias]
        return result

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.get_union_of_schemas([self.generate_inner(schema["schema"]), {"type": "null"}])

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        either = {"type": ["integer", "string"], "pattern": _QUOTED_INTEGER}
        return super().int_schema(schema) | either

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        text = {"type": "string", "pattern": _in_any_case(_BOOLEAN_WORDS)}
        return {"anyOf": [{"type": "boolean"}, text, {"enum": [0, 1]}]}
