"""Each endpoint agrees with the Python API, and rejects bad input. One server runs for all."""

import json
import re
import socket
from contextlib import ExitStack, closing

import numpy as np
import openai
import pytest
from http_server import read_response, start_server, wait_until

from ftkit.server.routes import QUERIES

TEXT = "ripe apples and rusty hammers"
TOKEN = "test-token"
MAX_BODY_BYTES, MAX_BATCH, MAX_TEXT_LENGTH, MAX_REQUESTS = 200_000, 50, 5000, 3


@pytest.fixture(scope="module")
def server(classifier_path):
    flags = (
        f"-workers 1 -maxBodySize {MAX_BODY_BYTES} -maxBatch {MAX_BATCH} "
        f"-maxTextLength {MAX_TEXT_LENGTH} -maxRequests {MAX_REQUESTS}"
    )
    with start_server(classifier_path, *flags.split(), token=TOKEN) as server:
        yield server


@pytest.fixture
def client(server):
    http_client = openai.DefaultHttpxClient(trust_env=False)  # no proxy
    url = f"{server.url}/v1"
    with openai.OpenAI(
        base_url=url, api_key=TOKEN, max_retries=0, http_client=http_client
    ) as client:
        yield client


def format_predictions(labels, probabilities):
    return [
        {"label": label, "probability": pytest.approx(probability, rel=1e-5)}
        for label, probability in zip(labels, probabilities, strict=True)
    ]


def test_the_default_address_is_loopback(server):
    assert server.url.startswith("http://127.0.0.1:")


PREDICTION_OPTIONS = [{}, {"k": -1}, {"k": 3, "threshold": 0.2}, {"labels": ["sea", "tools"]}]


@pytest.mark.parametrize("options", PREDICTION_OPTIONS, ids=str)
def test_a_single_prediction_matches_the_api(server, classifier, options):
    expected = format_predictions(*classifier.predict(TEXT, **options))
    assert server.send("/predict", {"text": TEXT} | options).json == {"predictions": expected}


@pytest.mark.parametrize("options", PREDICTION_OPTIONS, ids=str)
def test_a_batch_matches_the_api(server, classifier, texts, options):
    expected = list(map(format_predictions, *classifier.predict(texts, **options), strict=True))
    assert server.send("/predict", {"texts": texts} | options).json == {"predictions": expected}


def test_a_large_batch_matches_the_api(server, classifier, texts):
    texts = [f"{text} " * 30 for text in texts]  # over MAX_INLINE_BYTES
    expected = list(map(format_predictions, *classifier.predict(texts), strict=True))
    assert server.send("/predict", {"texts": texts}).json == {"predictions": expected}


@pytest.mark.parametrize(
    ("path", "body"), [("/predict", {"texts": []}), ("/neighbors", {"words": []})]
)
def test_an_empty_batch_has_no_results(server, path, body):
    assert list(server.send(path, body).json.values()) == [[]]


def test_min_known_abstains(server):
    assert server.send("/predict", {"text": "qqq", "minKnown": 1}).json == {"predictions": []}


def test_an_option_does_not_persist_to_the_next_request(server):
    server.send("/predict", {"text": TEXT, "k": 3})
    assert len(server.send("/predict", {"text": TEXT}).json["predictions"]) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_with_a_bom_is_accepted(server, encoding):
    response = server.send("/predict", json.dumps({"text": TEXT}).encode(encoding))
    assert response.body == server.send("/predict", {"text": TEXT}).body


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("/predict", "text"),
        ("/explain", "text"),
        ("/neighbors", "word"),
        ("/v1/embeddings", "input"),
    ],
)
def test_lone_surrogates_and_control_characters_are_text(server, path, field):
    assert "error" not in server.send(path, {field: "apple \ud83d \udc80\n\0pear"}).json


def test_an_explanation_matches_the_api(server, classifier):
    expected = classifier.explain(TEXT, "tools")
    parts = [part._asdict() for part in expected.parts]
    response = server.send("/explain", {"text": TEXT, "label": "tools"})
    assert response.json == vars(expected) | {"parts": parts}


def test_neighbors_match_the_api(server, classifier):
    pairs = classifier.get_nearest_neighbors("apple", 3)
    expected = [{"word": word, "score": pytest.approx(score)} for score, word in pairs]
    assert server.send("/neighbors", {"word": "apple", "k": 3}).json == {"neighbors": expected}
    assert server.send("/neighbors", {"words": ["apple"], "k": 3}).json == {"neighbors": [expected]}


@pytest.mark.parametrize("encoding_format", [openai.omit, "float"], ids=["base64", "float"])
def test_the_openai_client_gets_sentence_vectors(client, classifier, texts, encoding_format):
    response = client.embeddings.create(model="any", input=texts, encoding_format=encoding_format)
    assert [item.index for item in response.data] == list(range(len(texts)))
    vectors = [item.embedding for item in response.data]
    np.testing.assert_array_equal(vectors, classifier.get_sentence_vectors(texts))


def test_usage_counts_words(client):
    assert client.embeddings.create(model="any", input=TEXT).usage.total_tokens == 5


def test_normalized_embeddings_have_unit_length(client):
    response = client.embeddings.create(model="any", input=TEXT, extra_body={"normalize": True})
    assert np.linalg.norm(response.data[0].embedding) == pytest.approx(1)


def test_the_openai_client_lists_the_model(client):
    assert [model.id for model in client.models.list()] == ["classifier.bin"]


def test_the_openai_client_parses_errors(client):
    with pytest.raises(openai.UnprocessableEntityError, match="must be 20") as raised:
        client.embeddings.create(model="any", input=TEXT, dimensions=3)
    assert raised.value.param == "dimensions"


def test_the_openai_client_reports_an_incorrect_token(client):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="other").embeddings.create(model="any", input=TEXT)


@pytest.mark.parametrize("path", [*QUERIES, "/metrics", "/v1/models"])
def test_a_request_without_the_token_gets_401(server, path):
    body = QUERIES[path].example if path in QUERIES else None
    response = server.send(path, body, {"Authorization": None})
    assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_health_needs_no_token(server):
    assert server.send("/health", headers={"Authorization": None}).json == {"status": "ok"}


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("/predict", {}, 422, "text"),
        ("/predict", {"text": "a", "texts": ["a"]}, 422, "text"),
        ("/predict", {"text": 3}, 422, "text"),
        ("/predict", {"texts": ["a", None]}, 422, "texts"),
        ("/predict", {"text": "a", "treshold": 0.5}, 422, "treshold"),
        ("/predict", {"text": "a", "thread": 64}, 422, "thread"),
        ("/predict", {"text": "a", "k": 0}, 422, "k"),
        ("/predict", {"text": "a", "k": True}, 422, "k"),
        ("/predict", {"text": "a", "k": "many"}, 422, "k"),
        ("/predict", {"text": "a", "threshold": 2}, 422, "threshold"),
        ("/predict", {"text": "a", "threshold": float("nan")}, 422, "threshold"),
        ("/predict", {"text": "a", "labels": ["a k b"]}, 422, "labels"),
        ("/explain", {"label": "sea"}, 422, "text"),
        ("/explain", {"text": "a", "label": "cars"}, 422, "label"),
        ("/neighbors", {"word": "a", "k": 0}, 422, "k"),
        ("/v1/embeddings", {"input": [[1, 2]]}, 422, "input"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "hex"}, 422, "encoding_format"),
        ("/predict", {"texts": ["a"] * (MAX_BATCH + 1)}, 413, "texts"),
        ("/predict", {"text": "a" * (MAX_TEXT_LENGTH + 1)}, 413, "text"),
        ("/explain", {"text": "a" * (MAX_TEXT_LENGTH + 1)}, 413, "text"),
        ("/neighbors", {"word": "a" * 1001}, 413, "word"),
        ("/v1/embeddings", {"input": ["a"] * (MAX_BATCH + 1)}, 413, "input"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_error_names_its_field(server, path, body, status, field):
    response = server.send(path, body)
    assert (response.status, response.json["error"]["param"]) == (status, field)


def test_a_request_at_the_limits_is_accepted(server):
    texts = ["é" * MAX_TEXT_LENGTH] + ["a"] * (MAX_BATCH - 1)
    body = json.dumps({"texts": texts}).ljust(MAX_BODY_BYTES)
    assert server.send("/predict", body).status == 200


@pytest.mark.parametrize("body", [b"", b'{"text": "a"', b'{"text": "\xff"}', b"text=a"])
def test_invalid_json_gets_400(server, body):
    assert server.send("/predict", body).status == 400


@pytest.mark.parametrize(("path", "status"), [("/nothing", 404), ("/predict", 405)])
def test_routing_errors_are_json(server, path, status):
    response = server.send(path)
    assert (response.status, list(response.json)) == (status, ["error"])


def test_a_declared_oversized_body_gets_413_before_it_is_sent(server):
    with server.send_headers(10**12) as connection:
        assert read_response(connection).status == 413


def test_a_client_that_sends_all_of_an_oversized_body_reads_the_413(server):
    assert server.send("/predict", bytes(20_000_000), {"Connection": "close"}).status == 413


def test_an_oversized_chunked_body_gets_413(server):
    assert server.send("/predict", iter([bytes(MAX_BODY_BYTES), b" "])).status == 413


def test_unterminated_oversized_headers_get_400(server):
    with socket.create_connection(("127.0.0.1", server.port), 60) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nCookie: ".ljust(2**16 + 1, b"a"))
        assert read_response(connection).status == 400


def test_a_connection_is_reusable_after_an_error(server):
    with closing(server.connect()) as connection:
        server.send("/predict", bytes(MAX_BODY_BYTES + 1), connection=connection)
        assert server.send("/predict", {"text": TEXT}, connection=connection).status == 200


def test_overload_gets_503_until_clients_disconnect(server):
    with ExitStack() as stack:
        for _ in range(MAX_REQUESTS):
            stack.enter_context(server.begin_request(b"{}"))
        response = server.send("/predict", {"text": TEXT})
        assert (response.status, response.headers["Retry-After"]) == (503, "1")
        assert server.send("/health").status == 200
    wait_until(lambda: server.send("/predict", {"text": TEXT}).status == 200)


def test_metrics_count_requests_by_path_and_status(server):
    def read_counts():
        return np.array(
            [
                server.read_metric("ftkit_requests_total", path="/predict", status="200"),
                server.read_metric("ftkit_requests_total", path="/predict", status="422"),
                server.read_metric("ftkit_request_duration_seconds_count", path="/predict"),
                server.read_metric("ftkit_requests_total", path="other", status="404"),
            ]
        )

    counts_before = read_counts()
    for path, body in [*[("/predict", {"text": TEXT})] * 2, ("/predict", {}), ("/unknown", {})]:
        server.send(path, body)
    assert (read_counts() - counts_before).tolist() == [2, 1, 3, 1]


@pytest.mark.parametrize("path", QUERIES)
def test_responses_match_the_openapi_document(server, path):
    from jsonschema import validate

    document = server.send("/openapi.json").json
    operation = document["paths"][path]["post"]
    example = operation["requestBody"]["content"]["application/json"]["example"]
    schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
    validate(server.send(path, example).json, schema | {"components": document["components"]})


def test_the_page_lists_every_endpoint(server):
    page = server.send("/docs", headers={"Authorization": None}).body.decode()
    assert re.findall(r'data-path="(.*?)"', page) == list(
        server.send("/openapi.json").json["paths"]
    )


def test_the_page_loads_no_other_resource(server):
    response = server.send("/docs")
    assert not re.findall(rb"src=|<link|url\(|@import|https?://", response.body)
    assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
