"""Search and deduplication of corpora, and of texts in memory."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ftkit.api.model import Model
from ftkit.api.vectors import as_batch
from ftkit.atomic import StrPath
from ftkit.model import duplicates
from ftkit.model.overlap import confirm_duplicates
from ftkit.model.text_index import prepare_vectors
from ftkit.options.search import (
    ENGINE_OPTIONS,
    OUTPUT_OPTIONS,
    DedupeOptions,
    DuplicateOptions,
    QueryOptions,
    SearchOptions,
    list_option_names,
)
from ftkit.options.spec import parse_options, parse_string, parse_strings
from ftkit.pipelines.dedupe import run_dedupe
from ftkit.pipelines.search import CorpusSearcher
from ftkit.text.string_array import encode_text


class SearchIndex:
    """A corpus that is embedded once, and then searched any number of times.

    Parameters
    ----------
    model : str or path
        The path or fsspec URL of a model.
    inputs : str, path, or iterable of them
        Files, directories or globs of records, of plain text, or of vectors that `embed` wrote.
    **options
        The flags of `ftkit search` that concern the corpus, such as `textField` and `pooling`.

    Raises
    ------
    TypeError
        If an option is unknown.
    FtkitError
        If an option, the model or a record is invalid, if there are no records, or if vectors
        were written with another model or pooling.
    """

    def __init__(self, model: StrPath, inputs: StrPath | Iterable[StrPath], **options: Any) -> None:
        names = list_option_names(SearchOptions, ENGINE_OPTIONS + OUTPUT_OPTIONS)
        self.searcher = CorpusSearcher(
            parse_string("model", model),
            parse_strings("inputs", inputs),
            parse_options(SearchOptions, options, allowed=names),
        )

    def search(
        self, queries: Iterable[str], k: int | None = None, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """Return the nearest records for each query.

        Parameters
        ----------
        queries : iterable of str or bytes
        k : int, default 10
            The maximum number of records for each query.
        threshold : float, optional
            The minimum cosine of a record.

        Returns
        -------
        list of dict
            For each query, the object that `ftkit search -json` prints. Its `results` are best
            first, each with the `cosine`, `file`, `row`, `text` and `record`.

        Raises
        ------
        FtkitError
            If `k` or `threshold` is invalid, or if a file has changed since it was embedded.
        """
        options = parse_options(QueryOptions, {"k": k, "threshold": threshold})
        return list(self.searcher.search_texts(as_batch(queries), options))


def search(
    model: StrPath,
    inputs: StrPath | Iterable[StrPath],
    queries: Iterable[str],
    k: int | None = None,
    threshold: float | None = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Return the nearest records of a corpus for each query, as `ftkit search` does.

    Parameters
    ----------
    model, inputs, **options
        As for `SearchIndex`.
    queries, k, threshold
        As for `SearchIndex.search`.

    Returns
    -------
    list of dict
        As from `SearchIndex.search`.

    Raises
    ------
    TypeError, FtkitError
        As for `SearchIndex` and its `search`.
    """
    return SearchIndex(model, inputs, **options).search(queries, k, threshold)


def dedupe(model: StrPath, inputs: StrPath | Iterable[StrPath], **options: Any) -> dict[str, Any]:
    """Remove or group the near-duplicate records of a corpus, as `ftkit dedupe` does.

    Parameters
    ----------
    model : str or path
        The path or fsspec URL of a model.
    inputs : str, path, or iterable of them
        Files, directories or globs of records or of plain text.
    **options
        The flags of `ftkit dedupe`, such as `output`, `threshold`, `against` and `group`.

    Returns
    -------
    dict
        The summary that `ftkit dedupe -json` prints.

    Raises
    ------
    TypeError, FtkitError
        As for `score`.
    """
    names = list_option_names(DedupeOptions, ENGINE_OPTIONS)
    parsed_options = parse_options(DedupeOptions, options, allowed=names)
    return run_dedupe(parse_string("model", model), parse_strings("inputs", inputs), parsed_options)


def find_duplicates(
    model: Model | StrPath,
    texts: Iterable[str],
    against: Iterable[str] | None = None,
    **options: Any,
) -> duplicates.Duplicates:
    """Find the near-duplicates among texts in memory, by the rule of `ftkit dedupe`.

    Parameters
    ----------
    model : Model, str or path
    texts : iterable of str or bytes
    against : iterable of str or bytes, optional
        Match `texts` with these, instead of with each other.
    **options
        `threshold`, `overlap`, `pooling`, `method`, `probes` and `thread`, as for `ftkit dedupe`.

    Returns
    -------
    Duplicates
        The arrays `kept_indices` and `cosines`, with an entry for each text, and the `method`.
        An index refers to `against` if that is given, and is -1 if the text is not a duplicate.

    Raises
    ------
    TypeError
        If an option is unknown.
    FtkitError
        If an option or the model is invalid.
    """
    parsed_options = parse_options(DuplicateOptions, options)
    model = model if isinstance(model, Model) else Model(model)
    duplicates.check_duplicate_model(model.weights, parsed_options)
    embedder = model.get_sentence_embedder(parsed_options.pooling, "sif")
    references = [] if against is None else as_batch(against)
    all_texts = [*references, *as_batch(texts)]
    vectors = prepare_vectors(embedder.embed_texts(all_texts, parsed_options.thread), embedder)

    def map_texts(indices: np.ndarray, function: Callable[[bytes], bytes]) -> dict[int, bytes]:
        return {i: function(encode_text(all_texts[i])) for i in np.unique(indices).tolist()}

    arguments = vectors, parsed_options, None if against is None else len(references)
    result = duplicates.find_duplicates(*arguments)
    confirm_duplicates(result, *arguments, model.weights.options.label, map_texts)
    return result
