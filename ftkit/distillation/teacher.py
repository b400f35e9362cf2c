"""The teacher: a sentence-transformers model. This is the only importer of that package."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ftkit.distillation.cache import VectorCache
from ftkit.errors import ModelError, ModelFileError, OptionError
from ftkit.log import get_verbosity, logger
from ftkit.parallel import chunk_slices, get_cpu_count
from ftkit.progress import Progress
from ftkit.terminal import is_stderr_terminal
from ftkit.text.string_array import partition_by_cost

BLOCK_TEXTS = 4096  # tokenized together, and stored in one transaction
BATCH_TOKENS = 1024  # so that a layer's activations stay in the CPU's cache


class Teacher:
    def __init__(self, model: Any, thread_count: int) -> None:
        self._model, self._thread_count = model, thread_count
        self.dim: int = model.get_embedding_dimension()

    def list_words(self) -> list[str]:
        """Return the tokenizer's alphanumeric tokens as text, by id, which follows frequency."""
        tokenizer = self._model.tokenizer
        tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
        texts = (tokenizer.convert_tokens_to_string([token]).strip() for token in tokens if token)
        return [text for text in texts if text.isalnum()]

    def compute_digest(self) -> str:
        """Digest the weights, the tokenizer and the pooling, since a name can get new content."""
        import torch

        model = self._model
        vocabulary = sorted(model.tokenizer.get_vocab().items())
        prompt = model.prompts.get(model.default_prompt_name)
        digest = hashlib.sha256(repr((model, model.max_seq_length, prompt, vocabulary)).encode())
        for tensor in model.state_dict().values():
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()[:32]

    def _embed_block(self, texts: list[str]) -> np.ndarray:
        """Batch the texts by their token counts, which minimizes the padding."""
        token_ids = self._model.tokenizer(texts, truncation=True)["input_ids"]
        token_counts = np.array(list(map(len, token_ids)))
        order, vectors = token_counts.argsort(), np.empty((len(texts), self.dim), np.float16)
        with _use_torch_threads(self._thread_count):
            for batch in partition_by_cost(token_counts[order], BATCH_TOKENS):
                vectors[order[batch]] = self._model.encode(
                    [texts[index] for index in order[batch]],
                    batch_size=BATCH_TOKENS,
                    normalize_embeddings=True,
                    show_progress_bar=False,
                )
        if not np.isfinite(vectors).all():
            raise ModelError("the teacher's vectors contain NaN or infinity")
        return vectors

    def embed_texts(self, texts: list[str], cache: VectorCache) -> np.ndarray:
        """Return the unit vectors of `texts`, computing only those that `cache` lacks."""
        vectors = np.empty((len(texts), self.dim), np.float32)
        missing_indices = cache.read_vectors(texts, vectors)
        logger.info(f"The cache has {len(texts) - len(missing_indices):,} of {len(texts):,} texts")
        sizes = np.cumsum([0, *(len(texts[index]) + 8 for index in missing_indices)])
        with Progress("Teacher", sizes[-1]) as progress:
            for block in chunk_slices(len(missing_indices), BLOCK_TEXTS):
                block_texts = [texts[index] for index in missing_indices[block]]
                vectors[missing_indices[block]] = block_vectors = self._embed_block(block_texts)
                cache.write_vectors(block_texts, block_vectors)
                progress.update(sizes[block.stop], f"{block.stop:,} texts")
        return vectors


@contextmanager
def _use_torch_threads(thread_count: int) -> Iterator[None]:
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def load_teacher(name: str, thread_count: int) -> Teacher:
    """Load a model from the Hub or from a directory. Code that comes with it is never run."""
    try:
        from sentence_transformers import SentenceTransformer
        from transformers import PreTrainedTokenizerBase
        from transformers.utils.logging import disable_progress_bar
    except ModuleNotFoundError as error:
        message = f"distill needs {error.name}; install ftkit with its [distill] extra"
        raise OptionError(message) from None
    if not (get_verbosity() >= 2 and is_stderr_terminal()):
        disable_progress_bar()
    try:
        model = SentenceTransformer(name, trust_remote_code=False)
    except Exception as error:  # the Hub's client and each file's parser have their own types
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if "trust_remote_code" in str(error):
            cause = "it contains its own code, which ftkit does not run"
        raise ModelFileError(f"cannot load the teacher {name}: {cause}") from error
    if not isinstance(getattr(model, "tokenizer", None), PreTrainedTokenizerBase):
        raise ModelError(f"the teacher {name} is not a transformer for text")
    return Teacher(model, thread_count or get_cpu_count())
