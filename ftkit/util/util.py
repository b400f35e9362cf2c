"""The functions of `fasttext.util`."""

import os
from collections.abc import Collection

import numpy as np

from ftkit.api.model import Model
from ftkit.atomic import atomic_write
from ftkit.errors import ModelFileError, OptionError
from ftkit.log import logger, use_verbosity
from ftkit.options import format_close_match, parse_number

DOWNLOAD_URL = "https://dl.fbaipublicfiles.com/fasttext/vectors-crawl"
# Wikipedia's codes for the languages of the Common Crawl vectors.
_LANGUAGE_CODES = """
af als am an ar arz as ast az azb ba bar bcl be bg bh bn bo bpy br bs ca ce ceb ckb co cs cv cy da
de diq dv el eml en eo es et eu fa fi fr frr fy ga gd gl gom gu gv he hi hif hr hsb ht hu hy ia id
ilo io is it ja jv ka kk km kn ko ku ky la lb li lmo lt lv mai mg mhr min mk ml mn mr mrj ms mt mwl
my myv mzn nah nap nds ne new nl nn no nso oc or os pa pam pfl pl pms pnb ps pt qu rm ro ru sa sah
sc scn sco sd sh si sk sl so sq sr su sv sw ta te tg th tk tl tr tt ug uk ur uz vec vi vls vo wa war
xmf yi yo zea zh
"""
valid_lang_ids = set(_LANGUAGE_CODES.split())


def reduce_model(ft_model: Model, target_dim: int) -> Model:
    """Project a model's vectors onto their principal components, in place.

    Parameters
    ----------
    ft_model : Model
    target_dim : int
        The new dimension.

    Returns
    -------
    Model
        `ft_model` itself.

    Raises
    ------
    FtkitError
        If `target_dim` is not an integer from 1 to the model's dimension, or the model is a
        linear classifier, whose dimension is its label count.
    """
    from ftkit.compression.projection import reduce_dim

    maximum = 2**31 if ft_model.weights.linear else ft_model.get_dimension()
    target_dim = parse_number("target_dim", target_dim, int, minimum=1, maximum=maximum)
    ft_model.use_weights(reduce_dim(ft_model.weights, target_dim, in_memory=True))
    return ft_model


def find_nearest_neighbor(
    query: np.ndarray,
    vectors: np.ndarray,
    ban_set: Collection[int],
    cossims: np.ndarray | None = None,
) -> int:
    """Find the row of `vectors` that has the largest dot product with `query`.

    Parameters
    ----------
    query : ndarray of shape (dim,)
    vectors : ndarray of shape (row_count, dim)
    ban_set : collection of int
        Row indices to exclude.
    cossims : ndarray of shape (row_count,), optional
        A buffer that receives the dot products.

    Returns
    -------
    int
        The row index.
    """
    scores = np.matmul(vectors, query, out=cossims).copy()
    scores[list(ban_set)] = -np.inf
    return int(scores.argmax())


def test(predictions: list[list[str]], labels: list[list[str]], k: int = 1) -> tuple[float, float]:
    """Compute precision and recall at `k`.

    Parameters
    ----------
    predictions, labels : list of list of str
        The predicted labels and the gold labels of each example.
    k : int, default=1
        The number of labels that was predicted for each example.

    Returns
    -------
    precision, recall : float
    """
    k = parse_number("k", k, int, minimum=1)
    pairs = zip(predictions, labels, strict=True)
    true_positives = sum(len(set(predicted) & set(gold)) for predicted, gold in pairs)
    return true_positives / (k * len(labels)), true_positives / sum(map(len, labels))


def download_model(lang_id: str, if_exists: str = "strict", dimension: int | None = None) -> str:
    """Download fastText's Common Crawl vectors into the working directory, and unpack them.

    An interrupted download resumes at the next call. The .gz file is kept, as in fastText.

    Parameters
    ----------
    lang_id : str
        A language code from `valid_lang_ids`, such as "en".
    if_exists : {"strict", "ignore", "overwrite"}, default="strict"
        With "overwrite", download even if the model or its .gz file exists. The other two use the
        existing file, and "strict" reports that.
    dimension : int, optional
        Ignored, as in fastText. Use `reduce_model`.

    Returns
    -------
    str
        The name of the model file, ``cc.LANG_ID.300.bin``.

    Raises
    ------
    FtkitError
        If an argument is invalid, the download fails, or its content is not a model.
    """
    from ftkit.download import download_file
    from ftkit.formats.archives import unpack_model

    if lang_id not in valid_lang_ids:
        hint = format_close_match(str(lang_id), sorted(valid_lang_ids))
        raise OptionError(f"lang_id must be one of util.util.valid_lang_ids, not {lang_id!r}{hint}")
    if if_exists not in ("strict", "ignore", "overwrite"):
        raise OptionError(f"if_exists must be strict, ignore or overwrite, not {if_exists!r}")
    path = f"cc.{lang_id}.300.bin"
    archive_path = f"{path}.gz"
    with use_verbosity(2):
        if os.path.isfile(path) and if_exists != "overwrite":
            if if_exists == "strict":
                logger.info(f"{path} exists; if_exists='overwrite' would download it again")
            return path
        if needs_download := if_exists == "overwrite" or not os.path.isfile(archive_path):
            download_file(f"{DOWNLOAD_URL}/{archive_path}", archive_path)
        try:
            with open(archive_path, "rb") as archive, atomic_write(path) as output:
                unpack_model(archive, archive_path, output)
        except ModelFileError:
            if needs_download:  # or the next call would use the invalid file
                os.remove(archive_path)
            raise
    return path
