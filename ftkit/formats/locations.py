"""Where a model is: a local path, or a file on the Hugging Face Hub."""

import os

from ftkit.atomic import StrPath
from ftkit.errors import ModelFileError
from ftkit.text.compression import split_compression_suffix

HUB_PREFIX = "hf://"
MODEL_SUFFIXES = (".bin", ".ftz", ".vec")  # in order of preference


def resolve_model_path(location: StrPath) -> str:
    """Return the local path of a model. A Hub URL is downloaded into huggingface_hub's cache."""
    location = os.fsdecode(location)
    return _download_hub_file(location) if location.startswith(HUB_PREFIX) else location


def _download_hub_file(url: str) -> str:
    try:
        from huggingface_hub import hf_hub_download, parse_hf_uri
    except ImportError:
        raise ModelFileError(f"{url} needs huggingface_hub: install ftkit[hub]") from None
    try:
        uri = parse_hf_uri(url)
        if not (uri.is_repo and uri.path_in_repo):
            raise ValueError("the URL must have the form hf://OWNER/REPOSITORY[@REVISION]/FILE")
        return hf_hub_download(uri.id, uri.path_in_repo, repo_type=uri.type, revision=uri.revision)
    except Exception as error:  # huggingface_hub, httpx and hf_xet share no base class
        raise ModelFileError(f"cannot download {url}: {' '.join(str(error).split())}") from None


def get_model_stem(location: str) -> str:
    """Return the prefix for files derived from a model: `a/b` for `a/b.bin.gz`. For a Hub URL, it
    is in the working directory."""
    path = os.path.basename(location) if location.startswith(HUB_PREFIX) else location
    path = split_compression_suffix(path)[0].removesuffix(".zip")
    stem, suffix = os.path.splitext(path)
    return stem if suffix in MODEL_SUFFIXES else path
