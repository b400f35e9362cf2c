"""The queries on one loaded model. Each takes a decoded request and returns a JSON body."""

import time
from functools import cached_property
from typing import Any

import msgspec

from ftkit.api.model import Model
from ftkit.errors import OptionError
from ftkit.formats.text_output import format_json
from ftkit.model.index import normalize_rows
from ftkit.options.serving import ServingOptions
from ftkit.server import schemas
from ftkit.server.errors import RequestError, check_result_count
from ftkit.server.predictions import LabelPredictor, ValuePredictor
from ftkit.text.string_array import StringArray
from ftkit.text.vocabulary import decode_entries

MAX_EXPLAINED_LENGTH = 100_000  # characters; the response has an object for each word
MAX_WORD_LENGTH = 1000


class Service:
    def __init__(self, model: Model, name: str, options: ServingOptions) -> None:
        self._model, self._name, self._options = model, name, options
        self.load_time = time.time()

    def warm_up(self) -> None:
        """Load the kernels and build the indexes before the fork, so that workers share them."""
        self._model.weights.verify_checksums()
        self.embed(schemas.EmbeddingsRequest("a"))
        if self._model.weights.options.task.is_supervised:
            self.predict(schemas.PredictRequest(text="a"))
            self.predict(schemas.PredictRequest(texts=["a"]))
        else:
            self.find_neighbors(schemas.NeighborsRequest(word="a"))

    def _select_texts(
        self,
        text: str | None,
        texts: list[str] | None,
        fields: tuple[str, str],
        max_length: int | None = None,
    ) -> list[str]:
        """Return `[text]` or `texts`, within the limits. `fields` are their names."""
        if (text is None) == (texts is None):
            message = f"the body needs exactly one of `{fields[0]}` and `{fields[1]}`"
            raise RequestError(422, message, fields[0])
        field, texts = (fields[0], [str(text)]) if texts is None else (fields[1], texts)
        options = self._options
        if len(texts) > options.maxBatch:
            message = f"`{field}` has {len(texts)} items, over -maxBatch {options.maxBatch}"
            raise RequestError(413, message, field)
        limit = min(max_length, options.maxTextLength) if max_length else options.maxTextLength
        if texts and (length := max(map(len, texts))) > limit:
            message = f"`{field}` has a text of {length} characters, over the limit of {limit}"
            raise RequestError(413, message, field)
        return texts

    @cached_property
    def _predictor(self) -> LabelPredictor | ValuePredictor:
        model = self._model
        if model.is_regression:
            return ValuePredictor(model.regressor)
        return LabelPredictor(model.classifier)

    def predict(self, request: Any) -> bytes:
        texts = self._select_texts(request.text, request.texts, ("text", "texts"))
        return b'{"predictions":%s}' % self._predictor.format_predictions(request, texts)

    def explain(self, request: schemas.ExplainRequest) -> bytes:
        self._select_texts(request.text, None, ("text", "text"), MAX_EXPLAINED_LENGTH)
        try:
            explanation = self._model.explain(request.text, request.label)
        except OptionError as error:
            raise RequestError(422, str(error), "label") from None
        parts = [part._asdict() for part in explanation.parts]
        return format_json(vars(explanation) | {"parts": parts})

    def find_neighbors(self, request: schemas.NeighborsRequest) -> bytes:
        words = self._select_texts(request.word, request.words, ("word", "words"), MAX_WORD_LENGTH)
        vocabulary = self._model.weights.vocabulary
        k = max(min(request.k, vocabulary.word_count), 1)
        check_result_count(len(words), k, "k")
        lists = []
        for ids, scores in zip(*self._model.nearest(words, k, request.typos), strict=True):
            neighbors = decode_entries(vocabulary.entries[ids[ids >= 0]])
            pairs = zip(neighbors, scores.tolist(), strict=False)
            lists.append(format_json([{"word": word, "score": score} for word, score in pairs]))
        template = b'{"neighbors":%s}' if request.words is None else b'{"neighbors":[%s]}'
        return template % b",".join(lists)

    def embed(self, request: schemas.EmbeddingsRequest) -> bytes:
        texts = [request.input] if isinstance(request.input, str) else request.input
        strings = StringArray.from_strings(self._select_texts(None, texts, ("input", "input")))
        if request.dimensions not in (None, dim := self._model.get_dimension()):
            raise RequestError(422, f"`dimensions` must be {dim} for this model", "dimensions")
        check_result_count(len(texts), dim, "input")
        vectors = self._model.get_sentence_vectors(strings, pooling=self._options.pooling)
        vectors = normalize_rows(vectors) if request.normalize else vectors
        rows: list[Any] = (
            [row.tobytes() for row in vectors.astype("<f4", copy=False)]  # msgspec writes base64
            if request.encoding_format == "base64"
            else vectors.tolist()
        )
        token_count = len(strings.find_tokens()[0])
        data = [schemas.Embedding(index, row) for index, row in enumerate(rows)]
        usage = schemas.Usage(token_count, token_count)
        return msgspec.json.encode(schemas.EmbeddingsResponse(data, self._name, usage))

    def list_models(self) -> bytes:
        card = schemas.ModelCard(self._name, int(self.load_time))
        return msgspec.json.encode(schemas.ModelsResponse([card]))
