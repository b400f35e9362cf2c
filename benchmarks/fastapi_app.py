"""fastText's module behind FastAPI, with the request and response of `ftkit serve`'s /predict."""

import os

import fasttext
from fastapi import FastAPI
from pydantic import BaseModel

model = fasttext.load_model(os.environ["MODEL_PATH"])


class Request(BaseModel):
    text: str | None = None
    texts: list[str] | None = None
    k: int = 1


def format_predictions(labels, probabilities):
    pairs = zip(labels, probabilities.tolist(), strict=True)
    return [{"label": label, "probability": probability} for label, probability in pairs]


# As tutorials write it.
app = FastAPI()


@app.post("/predict")
def predict(request: Request):
    if request.texts is None:
        return {"predictions": format_predictions(*model.predict(request.text, request.k))}
    pairs = zip(*model.predict(request.texts, request.k), strict=True)
    return {"predictions": [format_predictions(*pair) for pair in pairs]}


# With no thread pool, and a return type, which lets pydantic serialize the response.
tuned_app = FastAPI()


@tuned_app.post("/predict")
async def predict_without_thread(request: Request) -> dict:
    return predict(request)
