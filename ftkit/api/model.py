"""The public model class."""

from __future__ import annotations  # or `inspect.signature` fails on the lazily imported types

import os
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from ftkit.api.classification import ClassificationMethods
from ftkit.atomic import StrPath
from ftkit.errors import ModelError
from ftkit.log import logger, use_verbosity
from ftkit.model.matrices import DenseMatrix, replace_matrices
from ftkit.options import (
    QUANTIZE_OPTION_NAMES,
    Options,
    VerbosityOptions,
    parse_number,
    parse_options,
)
from ftkit.tasks import CLASSIFICATION
from ftkit.text.sources import Input, resolve_paths

if TYPE_CHECKING:
    from ftkit.api import pybind


class Model(ClassificationMethods):
    """Word vectors or a classifier, from `load_model` or a training function.

    A model is safe to call from several threads, and after a fork. Its options are attributes,
    such as ``model.dim``.
    """

    # fastText's private caches, which programs read and reset.
    _words = cached_property(attrgetter("words"))
    _labels = cached_property(attrgetter("labels"))

    @property
    def f(self) -> pybind.fasttext:
        """The counterpart of fastText's compiled object, which some libraries call directly."""
        from ftkit.api import pybind

        return pybind.fasttext(self)

    def is_quantized(self) -> bool:
        """Return whether the model is quantized, and so has no dense matrices."""
        return self.weights.is_quantized

    def get_input_vector(self, ind: int) -> np.ndarray:
        """Return one row of the input matrix.

        Parameters
        ----------
        ind : int
            A row index, as from `get_word_id`, `get_subword_id` or `get_subwords`.

        Returns
        -------
        ndarray of shape (dim,)
        """
        return self.subwords.read_input_row(ind)

    def get_input_matrix(self) -> np.ndarray:
        """Return a copy of the input matrix, in fastText's layout.

        Returns
        -------
        ndarray of shape (word_count + bucket, dim)

        Raises
        ------
        FtkitError
            If the model is quantized, or is linear and the matrix has over 2**31 elements.
        """
        self._require_dense()
        return DenseMatrix(self.weights, "input").to_array()

    def get_output_matrix(self) -> np.ndarray:
        """Return a copy of the output matrix. A linear classifier's is the identity.

        Returns
        -------
        ndarray of shape (label_count, dim), or (word_count, dim) for word vectors

        Raises
        ------
        FtkitError
            If the model is quantized or has no output matrix.
        """
        self._require_dense()
        return DenseMatrix(self.weights, "output").to_array()

    def _require_dense(self) -> None:
        if self.weights.is_quantized:
            raise ModelError("a quantized model has no dense matrix; use get_input_vector")

    def set_matrices(self, input_matrix: np.ndarray, output_matrix: np.ndarray) -> None:
        """Replace both matrices by copies of the given ones.

        Parameters
        ----------
        input_matrix, output_matrix : ndarray
            Matrices with the row counts of `get_input_matrix` and `get_output_matrix`. Their
            common number of columns becomes `dim`. A linear classifier stores the non-zero
            entries of ``input_matrix @ output_matrix.T`` instead, rounded to a byte each.

        Raises
        ------
        FtkitError
            If the shapes do not fit the model.
        """
        self.use_weights(replace_matrices(self.weights, input_matrix, output_matrix))

    def quantize(
        self,
        input: Input | None = None,
        qout: bool = False,
        cutoff: int = 0,
        retrain: bool = False,
        epoch: int | None = None,
        lr: float | None = None,
        thread: int | None = None,
        verbose: int | None = None,
        dsub: int = 2,
        qnorm: bool = False,
        **input_options: Any,
    ) -> None:
        """Compress the model in place by product quantization, as fastText does.

        A linear classifier uses only `cutoff`, and its weights are rounded to fewer levels.

        Parameters
        ----------
        input : str, path, list of pathlib.Path, or iterable of str, optional
            The training text. Only `retrain` needs it.
        qout : bool, default=False
            Quantize the output matrix too.
        cutoff : int, default=0
            The number of input rows to keep; 0 for all.
        retrain : bool, default=False
            Train again after the cutoff.
        epoch, lr, thread, verbose : optional
            As for `train_supervised`.
        dsub : int, default=2
            The dimension of each subvector, which takes one byte.
        qnorm : bool, default=False
            Quantize the norm of each row separately.
        **input_options
            `encoding`, `textField` and `labelField`, for `input`.

        Raises
        ------
        TypeError
            If a keyword is unknown.
        FtkitError
            If an option is invalid, or `input` cannot be read.
        """
        from ftkit.compression.quantize import quantize_model

        values: dict[str, Any] = dict(qout=qout, cutoff=cutoff, retrain=retrain, dsub=dsub)
        values |= dict(qnorm=qnorm, epoch=epoch, lr=lr, thread=thread, verbose=verbose)
        values |= input_options
        defaults = {**CLASSIFICATION.option_defaults, "model": "supervised"}
        options = parse_options(Options, values, defaults, allowed=QUANTIZE_OPTION_NAMES)
        options.check_quantize()
        with use_verbosity(options.verbose):
            self.use_weights(quantize_model(self.weights, options, input))

    def plot(self, source: Input | None = None, **options: Any) -> str:
        """Draw words or records on a self-contained HTML page, as `ftkit plot` does.

        Parameters
        ----------
        source : str, path-like, list of Path, or iterable of lines, optional
            Records: a file, directory, glob or fsspec URL, files, or lines in fastText's format.
            Without it, the page has the words `query` and their neighbors, or else the most
            frequent words.
        **options
            The flags of ``ftkit plot`` other than `output`, such as ``labelField="topic"``.

        Returns
        -------
        str

        Raises
        ------
        TypeError
            If a keyword is unknown.
        FtkitError
            If an option or a record is invalid, or nothing to draw has a vector.
        """
        from ftkit.options.plot import PlotOptions
        from ftkit.pipelines.discovery import find_shards
        from ftkit.plotting.page import render_plot

        parsed = parse_options(PlotOptions, options)
        patterns = [os.fspath(source)] if isinstance(source, str | os.PathLike) else None
        if source is None or not (patterns := patterns or resolve_paths(source)):
            return render_plot(self.embedder, parsed, lines=source)  # type: ignore[arg-type]
        return render_plot(self.embedder, parsed, find_shards(patterns, ())[0])

    def save_projector(self, directory: StrPath, limit: int | None = None) -> None:
        """Write the word vectors for TensorBoard's embedding projector.

        Parameters
        ----------
        directory : str or path-like
            Gets vectors.tsv, metadata.tsv and projector_config.pbtxt. It is created if missing.
        limit : int, optional
            Write only this many of the most frequent words.

        Raises
        ------
        FtkitError
            If `limit` is below 1, or the files cannot be written.
        """
        from ftkit.formats.projector import write_projector

        limit = None if limit is None else parse_number("-limit", limit, int, minimum=1)
        write_projector(self.embedder, directory, limit, self._source_file[0])

    def shrink(self, verbose: int = 1, **options: Any) -> Model:
        """Return a compressed copy of the model.

        Parameters
        ----------
        verbose : int, default=1
            0 shows warnings only, 1 adds information and the measured loss, and 2 adds progress.
        **options
            The flags of ``ftkit shrink``, such as ``budget="20MB"``.

        Returns
        -------
        Model

        Raises
        ------
        TypeError
            If a keyword is unknown.
        FtkitError
            If an option is invalid, or no model fits the budget.
        """
        from ftkit.compression.comparison import format_loss_rows
        from ftkit.compression.shrink import measure_loss, read_validation, shrink_model
        from ftkit.options.shrink import ShrinkOptions

        parsed = parse_options(ShrinkOptions, options)
        verbose = parse_options(VerbosityOptions, {"verbose": verbose}).verbose
        with use_verbosity(verbose):
            validation = read_validation(self.weights, parsed)
            small = shrink_model(self.weights, parsed, validation)
            if verbose:
                rows = format_loss_rows(measure_loss(self.weights, small, validation))
                logger.info("; ".join(map(": ".join, rows)))
        return Model(weights=small)
