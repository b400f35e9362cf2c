"""The JSON bodies. msgspec validates requests with these types, and `openapi` describes them."""

import json
import re
from typing import Annotated, Any, Literal, get_type_hints

import msgspec
from msgspec import Meta, Struct

from ftkit.options import PredictionOptions, ThreadOptions, get_specs
from ftkit.server.errors import RequestError

PREDICTION_OPTION_NAMES = tuple(
    name for name in get_specs(PredictionOptions) if name not in get_specs(ThreadOptions)
)
FIELD_IN_MESSAGE = re.compile(r"field `(.*?)`|at `\$\.(\w+)")


def _describe(value_type: Any, description: str) -> Any:
    return Annotated[value_type, Meta(description=description)]


def _get_option_type(name: str) -> Any:
    value_type = get_type_hints(PredictionOptions)[name] | None
    if name == "labels":
        return _describe(value_type | str, "Predict only these labels.")
    return _describe(value_type, get_specs(PredictionOptions)[name].help)


class Body(Struct, forbid_unknown_fields=True):
    pass


PredictRequest: Any = msgspec.defstruct(
    "PredictRequest",
    [
        ("text", _describe(str | None, "One text."), None),
        ("texts", _describe(list[str] | None, "Several texts, instead of `text`."), None),
        *((name, _get_option_type(name), None) for name in PREDICTION_OPTION_NAMES),
    ],
    bases=(Body,),
)


class ExplainRequest(Body):
    text: Annotated[str, Meta(description="The text whose prediction to explain.")]
    label: Annotated[str | None, Meta(description="By default the most probable label.")] = None


class NeighborsRequest(Body):
    word: Annotated[str | None, Meta(description="One word, known or not.")] = None
    words: Annotated[list[str] | None, Meta(description="Several, instead of `word`.")] = None
    k: Annotated[int, Meta(ge=1, description="Number of neighbors.")] = 10
    typos: Annotated[bool, Meta(description="Correct unknown words one edit away.")] = False


class EmbeddingsRequest(Body):
    input: Annotated[str | list[str], Meta(description="One text or several; not token ids.")]
    model: Annotated[str | None, Meta(description="Ignored: a server has one model.")] = None
    encoding_format: Annotated[
        Literal["float", "base64"] | None, Meta(description="base64 is little-endian float32.")
    ] = None
    dimensions: Annotated[int | None, Meta(description="Must be the model's dimension.")] = None
    normalize: Annotated[bool, Meta(description="Scale each vector to length 1.")] = False
    user: Annotated[str | None, Meta(description="Ignored.")] = None


class Prediction(Struct):
    label: str
    probability: float


class PredictResponse(Struct):
    predictions: Annotated[
        list[Prediction | list[Prediction] | float] | float,
        Meta(
            description="A list of labels, most probable first, or a regression model's number. "
            "For `texts`, a list with one of those for each text."
        ),
    ]


class Part(Struct):
    text: str
    first: int
    words: int
    push: float


class ExplainResponse(Struct):
    label: str
    probability: Annotated[float | None, Meta(description="Null for a regression model.")]
    score: float
    parts: Annotated[
        list[Part], Meta(description="Words and word n-grams; their `push` values sum to `score`.")
    ]


class Neighbor(Struct):
    word: str
    score: Annotated[float, Meta(description="The cosine.")]


class NeighborsResponse(Struct):
    neighbors: Annotated[
        list[Neighbor | list[Neighbor]],
        Meta(description="Nearest first. For `words`, a list for each word."),
    ]


class Embedding(Struct, tag_field="object", tag="embedding"):
    index: int
    embedding: list[float] | bytes


class Usage(Struct):
    prompt_tokens: int
    total_tokens: int


class EmbeddingsResponse(Struct, tag_field="object", tag="list"):
    data: list[Embedding]
    model: str
    usage: Usage


class ModelCard(Struct, tag_field="object", tag="model"):
    id: str
    created: Annotated[int, Meta(description="When the model was loaded, in Unix time.")]
    owned_by: str = "ftkit"


class ModelsResponse(Struct, tag_field="object", tag="list"):
    data: list[ModelCard]


class HealthResponse(Struct):
    status: str = "ok"


class Error(Struct):
    message: str
    type: str
    param: Annotated[str | None, Meta(description="The field that caused the error.")]


class ErrorResponse(Struct):
    error: Error


def decode_request(decoder: msgspec.json.Decoder[Any], body: bytes) -> Any:
    """Raise RequestError: 400 for a syntax error, and 422 with the field for an invalid value."""
    try:
        try:
            return decoder.decode(body)
        except msgspec.ValidationError:
            raise
        except ValueError:
            # Unlike msgspec, `json` accepts a BOM and lone surrogates, and reports the line.
            return msgspec.convert(json.loads(body), decoder.type)
    except msgspec.ValidationError as error:
        match = FIELD_IN_MESSAGE.search(str(error))
        raise RequestError(422, str(error), match and (match[1] or match[2])) from None
    except (ValueError, RecursionError) as error:
        raise RequestError(400, f"the body is not valid JSON: {error}") from None
