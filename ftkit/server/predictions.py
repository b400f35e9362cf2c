"""/predict: from a request's options to a `DecisionRule`, and from its labels to JSON."""

import re
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from ftkit.errors import FtkitError, OptionError
from ftkit.formats.text_output import ALL_DIGITS, RankingStyle, format_json
from ftkit.model.classifier import Classifier
from ftkit.model.decisions import DecisionRule
from ftkit.model.regressor import Regressor
from ftkit.options import AUTO, PredictionOptions, parse_options
from ftkit.server.errors import RequestError, check_result_count
from ftkit.server.schemas import PREDICTION_OPTION_NAMES
from ftkit.text.string_array import StringArray

MAX_CACHED_RULES = 64
MAX_CACHED_LABELS_LENGTH = 10_000  # characters
LEADING_OPTION_NAME = re.compile(rf"^-?({'|'.join(PREDICTION_OPTION_NAMES)})\b")

_get_option_values = attrgetter(*PREDICTION_OPTION_NAMES)


class LabelPredictor:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        decisions = classifier.embedder.weights.decisions
        has_thresholds = decisions is not None and len(decisions.label_thresholds)
        self._defaults = {"k": AUTO} if has_thresholds else {}
        self._get_cached_rule = lru_cache(MAX_CACHED_RULES)(self._create_rule)
        self._item_prefixes = {
            label: b'{"label":%s,"probability":' % format_json(label)
            for label in classifier.label_names
        }
        names = StringArray.from_strings(
            map(self._item_prefixes.__getitem__, classifier.label_names)
        )
        self._style = RankingStyle(names, ALL_DIGITS, b"[", b"}", b",", b"],")

    def _create_rule(self, values: tuple[Any, ...]) -> DecisionRule:
        try:
            named_values = dict(zip(PREDICTION_OPTION_NAMES, values, strict=True))
            options = parse_options(PredictionOptions, named_values, self._defaults)
            if "labels" in options.explicit_options and not options.labels:
                raise OptionError("labels must name at least one label")
            return DecisionRule(self._classifier, options)
        except FtkitError as error:
            match = LEADING_OPTION_NAME.match(str(error))
            message = LEADING_OPTION_NAME.sub(r"`\1`", str(error))
            raise RequestError(422, message, match[1] if match else "labels") from None

    def format_predictions(self, request: Any, texts: list[str]) -> bytes:
        is_large = request.labels and len(str(request.labels)) > MAX_CACHED_LABELS_LENGTH
        rule = (self._create_rule if is_large else self._get_cached_rule)(
            _get_option_values(request)
        )
        if request.texts is None:  # several times faster than a batch of one
            labels, probabilities = rule.predict_one(request.text)
            items = [
                b"%s%.*g}" % (self._item_prefixes[label], ALL_DIGITS, probability)
                for label, probability in zip(labels, probabilities.tolist(), strict=True)
            ]
            return b"[%s]" % b",".join(items)
        # Label sets are far smaller than their maximum, so they are counted once they are known.
        if rule.options.k != AUTO:
            subset_size = sum(value.count(",") + 1 for value in rule.options.labels)
            k = rule.max_label_count
            check_result_count(len(texts), min(k, subset_size or k), "k")
        ranked = rule.predict(texts)
        check_result_count(len(texts), ranked.ids.shape[1], "k")
        return b"[%s]" % self._style.format_lines(ranked)[:-1]


class ValuePredictor:
    def __init__(self, regressor: Regressor) -> None:
        self._regressor = regressor

    def format_predictions(self, request: Any, texts: list[str]) -> bytes:
        for name in PREDICTION_OPTION_NAMES:
            if getattr(request, name) is not None:
                message = f"a regression model has no labels, so `{name}` does not apply"
                raise RequestError(422, message, name)
        values = self._regressor.predict(texts).tolist()
        return msgspec.json.encode(values[0] if request.texts is None else values)
