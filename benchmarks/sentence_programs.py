"""Programs that run on ftkit and on model2vec: sentence_programs.py MODULE FUNCTION ARGS..."""

import sys
import time
from pathlib import Path

import numpy as np

MODULE = sys.argv[1]


def distill(teacher: str, output: str) -> None:
    """Run model2vec's distillation, with its defaults."""
    import model2vec.distill

    model2vec.distill.distill(teacher).save_pretrained(output)


def embed(model_path: str, text_path: str, output: str = "") -> None:
    """Print the seconds of one call that turns all lines into unit vectors."""
    if MODULE == "ftkit":
        import ftkit

        embed_texts = ftkit.load_model(model_path).get_sentence_vectors
    else:
        from model2vec import StaticModel

        embed_texts = StaticModel.from_pretrained(model_path, normalize=True).encode
    lines = Path(text_path).read_text("utf-8").split("\n")[:-1]
    embed_texts(["warm up"])
    start_time = time.perf_counter()
    vectors = embed_texts(lines)
    print(time.perf_counter() - start_time)
    if output:
        np.save(output, vectors)


if __name__ == "__main__":
    globals()[sys.argv[2]](*sys.argv[3:])
