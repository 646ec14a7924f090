"""The fields of a request that say how tokens are chosen, as `Probe.decoding` holds them."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stops = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
_FILTERS = {"top_p": 1, "top_k": 0, "min_p": 0}  # each with the value that keeps every token


class _Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Any] = {}
    given: dict[str, Any] | None = Field(None, alias="schema")  # as llama.cpp's server takes it


class Decoding(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    do_sample: bool | None = None
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1)] | None = None
    min_p: Annotated[float, Field(ge=0, lt=1)] | None = None
    seed: int | None = None
    frequency_penalty: _Penalty = 0
    presence_penalty: _Penalty = 0
    stop: _Stops = []
    response_format: _Format | None = None

    def in_effect(self) -> dict[str, Any]:
        """Raises `ValueError` for a schema that is none."""
        greedy = {name: getattr(self, name) for name in ("frequency_penalty", "presence_penalty")}
        greedy["stop"] = sorted(set(self.stop) - {""})
        schema = {} if (found := self._schema()) is None else {"schema": found}
        return {name: value for name, value in greedy.items() if value} | self._sampling() | schema

    def _sampling(self) -> dict[str, Any]:
        given = {
            name: value for name in (*_FILTERS, "temperature", "seed") if (value := getattr(self, name)) is not None
        }
        if given.get("top_k") == -1:
            given["top_k"] = 0
        is_asked = (
            self.do_sample or self.temperature or any(given.get(name, all_) != all_ for name, all_ in _FILTERS.items())
        )
        return (
            {"do_sample": True, **given} if is_asked and self.temperature != 0 and self.do_sample is not False else {}
        )

    def _schema(self) -> str | None:
        """As text, since a grammar follows the order of its keys."""
        if (wanted := self.response_format) is None or wanted.type == "text":
            return None
        schema = wanted.json_schema.get("schema", wanted.given)
        if schema is None and wanted.type == "json_object":
            schema = {"type": "object"}
        if not isinstance(schema, dict):
            raise ValueError("`response_format` needs an object as `json_schema.schema`")
        import jsonschema  # a slow import, which few requests need

        try:
            jsonschema.validators.validator_for(schema).check_schema(schema)
        except jsonschema.SchemaError as error:
            raise ValueError(f"the schema of `response_format` is not valid: {error.message:.200}") from None
        return json.dumps(schema)
