"""The table of endpoints, from which the router, the OpenAPI document and the metrics derive."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ftkit.server import schemas
from ftkit.server.service import Service


@dataclass(frozen=True)
class Query:
    """A POST endpoint that queries the model."""

    summary: str
    handler: Callable[[Service, Any], bytes]
    request_type: type
    response_type: type
    example: dict[str, Any]
    is_slow: bool = False  # whether a small body can take long enough to need a thread


QUERIES = {
    "/predict": Query(
        "Predict the labels of one text or several.",
        Service.predict,
        schemas.PredictRequest,
        schemas.PredictResponse,
        {"text": "how long to bake bread"},
    ),
    "/explain": Query(
        "Attribute a label's score to the words of a text.",
        Service.explain,
        schemas.ExplainRequest,
        schemas.ExplainResponse,
        {"text": "how long to bake bread"},
        is_slow=True,
    ),
    "/neighbors": Query(
        "Find the nearest words to one word or several.",
        Service.find_neighbors,
        schemas.NeighborsRequest,
        schemas.NeighborsResponse,
        {"word": "bread", "k": 5},
        is_slow=True,
    ),
    "/v1/embeddings": Query(
        "Return the vectors of texts, as OpenAI's endpoint does.",
        Service.embed,
        schemas.EmbeddingsRequest,
        schemas.EmbeddingsResponse,
        {"input": ["how long to bake bread"]},
    ),
}
PUBLIC_PATHS = frozenset({"/", "/docs", "/openapi.json", "/health"})  # no token needed
PATHS = (*QUERIES, "/v1/models", "/metrics", *sorted(PUBLIC_PATHS))
STATUS_DESCRIPTIONS = {
    200: "Success.",
    400: "The body is not JSON, or the model does not support the query.",
    401: "The bearer token is missing or incorrect.",
    403: "The Host header is not allowed, or a page of another origin made the request.",
    404: "The path is unknown.",
    405: "The path does not support the method.",
    413: "The body, the batch, a text or the result count is over its limit.",
    422: "A field is missing, unknown or invalid; `param` names it.",
    500: "An internal error.",
    503: "The worker is overloaded; retry after the time in Retry-After.",
}
