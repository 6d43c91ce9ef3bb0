"""The dataset file as a JSON Schema, with which editors complete and check it.

The keys, types and limits come from the models that parse the file, so they cannot drift apart. What only a recipe
knows, such as which lengths its VAE takes, is left to `latentprep plan`.
"""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from latentprep.config.dataset_file import NAME_PATTERN
from latentprep.config.key_help import KEY_HELP
from latentprep.config.reading import FALSE_IS_OFF, ONE_IS_A_LIST
from latentprep.config.runners import as_text
from latentprep.formats.hunyuan_image_3.tasks import Options
from latentprep.recipes import RECIPES, added_recipes
from latentprep.recipes.dataset import Dataset


class _AsWritten(GenerateJsonSchema):
    """Describes what a person may write, which is more than what the models hold afterwards."""

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        parsed, function = super().function_before_schema(schema), schema["function"]["function"]
        if function is ONE_IS_A_LIST.func:
            return {"anyOf": [parsed, parsed["items"]]}
        if function is FALSE_IS_OFF.func:  # YAML 1.1 reads `off` so
            return {"enum": [*parsed["enum"], False]}
        return {"type": ["string", "integer", "boolean"]} if function is as_text else parsed

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        section = super().model_schema(schema)
        section.pop("description", None)  # a docstring is for those who read the code
        for key, described in section["properties"].items():
            section["properties"][key] = _key(described, key in section.get("required", ()))
            if words := KEY_HELP.get(f"{schema['cls'].__name__}.{key}") or KEY_HELP.get(key):
                section["properties"][key]["description"] = words
        return section

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        """Puts right two limits that pydantic misnames when they stand beside a validator."""
        described = super().generate_inner(schema)
        if "gt" in described:
            described["exclusiveMinimum"] = described.pop("gt")
        if "anyOf" in described and "minLength" in described:
            described["minItems"] = described["minLength"]
        return described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _key(described: JsonSchemaValue, is_required: bool) -> JsonSchemaValue:
    """A key with nothing after it takes its default, so any that has one may be null."""
    if is_required:
        return described
    notes: JsonSchemaValue = {key: described.pop(key) for key in ("default", "description") if key in described}
    forms = described["anyOf"] if described.keys() == {"anyOf"} else [described]
    null = {"type": "null"}
    # An editor offers a default as the value to insert. A whole section's would be a wall of nulls.
    notes = {key: value for key, value in notes.items() if isinstance(value, int | float | str) and value != ""}
    return {"anyOf": [*(form for form in forms if form != null), null], **notes}


def file_schema() -> dict[str, Any]:
    schema = Dataset.model_json_schema(schema_generator=_AsWritten, ref_template="#/definitions/{model}")
    sections, keys = schema.pop("$defs"), schema["properties"]
    sections["Options"] = Options.model_json_schema(schema_generator=_AsWritten)
    sections["Part"]["properties"]["name"]["type"] = ["string", "integer"]
    keys["name"]["pattern"] = f"^{NAME_PATTERN}$"
    keys["recipe"]["anyOf"][0] = {"enum": [*RECIPES, *added_recipes()]}
    has = {"source": {"type": "string", "minLength": 1}, "sources": {"type": "array", "minItems": 1}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",  # the newest that all editors read
        **schema,
        "title": "A latentprep dataset file",
        "oneOf": [{"required": [key], "properties": {key: form}} for key, form in has.items()],
        "if": {"required": ["recipe"], "properties": {"recipe": {"const": "hunyuan-image-3"}}},
        "then": {"properties": {"options": {"anyOf": [{"$ref": "#/definitions/Options"}, {"type": "null"}]}}},
        "definitions": sections,
    }


def schema_text() -> str:
    return json.dumps(file_schema(), indent=2)
