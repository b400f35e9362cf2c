"""The OpenAPI document, and a self-contained page that renders it and sends requests."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec

from ftkit import __version__
from ftkit.server import schemas
from ftkit.server.routes import QUERIES, STATUS_DESCRIPTIONS

SCRIPT = """
for (const form of document.querySelectorAll("form")) form.onsubmit = async event => {
  event.preventDefault();
  const token = document.getElementById("token").value;
  const headers = {"Content-Type": "application/json"};
  if (token) headers.Authorization = `Bearer ${token}`;
  const {method, path} = form.dataset, output = form.querySelector("pre");
  try {
    const response = await fetch(`.${path}`, {method, headers, body: form.elements.body?.value});
    output.textContent = `${response.status}\\n${await response.text()}`;
  } catch (error) {
    output.textContent = error;
  }
};
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; style-src 'unsafe-inline'; "
    "connect-src 'self'; frame-ancestors 'none'"
)


def _build_document() -> dict[str, Any]:
    types: list[type] = [schemas.ErrorResponse, schemas.HealthResponse, schemas.ModelsResponse]
    types += [each for q in QUERIES.values() for each in (q.request_type, q.response_type)]
    references, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    content = {
        each: {"application/json": {"schema": reference}}
        for each, reference in zip(types, references, strict=True)
    }
    errors = {
        str(status): {"description": description, "content": content[schemas.ErrorResponse]}
        for status, description in STATUS_DESCRIPTIONS.items()
        if status not in (200, 404, 405)
    }

    def describe_operation(summary: str, response: Any, **fields: Any) -> dict[str, Any]:
        success = {"description": STATUS_DESCRIPTIONS[200], "content": response}
        return {"summary": summary, "responses": {"200": success} | errors} | fields

    paths = {}
    for path, query in QUERIES.items():
        media = content[query.request_type]["application/json"] | {"example": query.example}
        body = {"required": True, "content": {"application/json": media}}
        response = content[query.response_type]
        paths[path] = {"post": describe_operation(query.summary, response, requestBody=body)}
    for path, operation in {
        "/v1/models": describe_operation("Name the model.", content[schemas.ModelsResponse]),
        "/health": describe_operation(
            "Check that a worker responds.", content[schemas.HealthResponse], security=[]
        ),
        "/metrics": describe_operation("Return Prometheus metrics.", {"text/plain": {}}),
    }.items():
        paths[path] = {"get": operation}
    return {
        "openapi": "3.1.0",
        "info": {"title": "ftkit", "version": __version__},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{}, {"token": []}],
    }


@cache
def render_document() -> bytes:
    return msgspec.json.encode(_build_document())


def _format_type(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return " | ".join(map(_format_type, schema["anyOf"]))
    if "enum" in schema:
        return " | ".join(f'"{value}"' for value in schema["enum"])
    return f"[{_format_type(schema['items'])}]" if "items" in schema else schema.get("type", "any")


@cache
def render_page() -> bytes:
    from jinja2 import Environment

    template = Environment(autoescape=True).from_string(
        files(__package__).joinpath("page.html").read_text("utf-8")
    )
    values = {"statuses": STATUS_DESCRIPTIONS, "script": SCRIPT, "format_type": _format_type}
    return template.render(_build_document() | values).encode()
