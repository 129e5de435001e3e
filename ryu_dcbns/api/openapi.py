"""Generates the OpenAPI document from `OPERATIONS` and their request and response types."""

import inspect
from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from ryu_dcbns.api.functions import OUTPUT_PATH, OUTPUT_PATH_ITEM
from ryu_dcbns.api.routes import OPERATIONS, Operation
from ryu_dcbns.api.schemas import ErrorDocument

_COMMON_ERRORS, _BODY_ERRORS = (401, 403, 422), (400, 413, 415)
_NON_JSON_ENDPOINTS = {
    "/v1/events": ("text/event-stream", "Server-sent events: each change as it happens, and `measured` every second."),
    "/metrics": ("text/plain", "Prometheus metrics."),
}


@cache
def build_openapi_document() -> dict[str, Any]:
    bodies = {operation.body for operation in OPERATIONS if operation.body}
    responses = {response for operation in OPERATIONS for response in operation.responses.values() if response} | {
        ErrorDocument
    }
    inputs: list[Any] = [
        (schema_type, mode, TypeAdapter(schema_type))
        for mode, schema_types in (("validation", bodies), ("serialization", responses))
        for schema_type in sorted(schema_types, key=str)
    ]
    schemas_by_key, definitions = TypeAdapter.json_schemas(inputs, ref_template="#/components/schemas/{model}")
    schemas = {schema_type: schema for (schema_type, _), schema in schemas_by_key.items()}
    paths: dict[str, dict[str, Any]] = {}
    for operation in OPERATIONS:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _describe_operation(operation, schemas)
    for path, (media_type, summary) in _NON_JSON_ENDPOINTS.items():
        paths[path] = {
            "get": {"summary": summary, "responses": {"200": {"description": "OK", "content": {media_type: {}}}}}
        }
    paths[OUTPUT_PATH] = OUTPUT_PATH_ITEM
    return {
        "openapi": "3.1.0",
        "info": {"title": "ryu_dcbns", "version": version("ryu_dcbns")},
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{}, {"token": []}],
    }


def _describe_operation(operation: Operation, schemas: dict[Any, Any]) -> dict[str, Any]:
    def build_content(schema_type: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schemas[schema_type]}}} if schema_type else {}

    errors = (*operation.errors, *_COMMON_ERRORS, *(_BODY_ERRORS if operation.body else ()))
    responses = operation.responses | dict.fromkeys(errors, ErrorDocument)
    options = operation.options.model_json_schema()["properties"]
    parameters = [{"name": name, "in": "query", "schema": schema} for name, schema in options.items()]
    if "{id}" in operation.path:
        parameters.append({"name": "id", "in": "path", "required": True, "schema": {"type": "string"}})
    summary, _, description = (inspect.getdoc(operation.handler) or "").partition("\n\n")
    return {
        "operationId": operation.handler.__name__,
        "summary": summary,
        "description": description,
        "parameters": parameters,
        **({"requestBody": {"required": True, **build_content(operation.body)}} if operation.body else {}),
        "responses": {
            str(status): {"description": HTTPStatus(status).phrase, **build_content(schema_type)}
            for status, schema_type in sorted(responses.items())
        },
    }
