import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings
from support import generate_examples, write_data_files

import ftkit

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
# A shell's background job ignores SIGINT, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    write_data_files(directory := tmp_path_factory.mktemp("data"))
    return directory


@pytest.fixture(scope="session")
def texts():
    return [text for _, text in generate_examples(40, seed=4)] + [
        "",
        "zzz unheard-of",
        "naïve 日本語 x" * 9,
    ]


@pytest.fixture(scope="session")
def classifier_path(data_directory):
    options = dict(dim=20, wordNgrams=2, minn=2, maxn=4, bucket=20_000, epoch=10, verbose=0)
    model = ftkit.train_supervised(data_directory / "train.txt", thread=1, **options)
    model.save_model(data_directory / "classifier.bin")
    return data_directory / "classifier.bin"


@pytest.fixture(scope="session")
def linear_path(data_directory):
    model = ftkit.train_supervised(data_directory / "train.txt", thread=1, verbose=0)
    model.save_model(data_directory / "linear.bin")
    return data_directory / "linear.bin"


@pytest.fixture(scope="session")
def vectors_path(data_directory):
    options = dict(dim=24, bucket=20_000, t=1, thread=1, verbose=0)
    ftkit.train_unsupervised(data_directory / "corpus.txt", **options).save_model(
        data_directory / "vectors.bin"
    )
    return data_directory / "vectors.bin"


@pytest.fixture
def classifier(classifier_path):
    return ftkit.load_model(classifier_path)


@pytest.fixture
def linear(linear_path):
    return ftkit.load_model(linear_path)


@pytest.fixture
def vectors(vectors_path):
    return ftkit.load_model(vectors_path)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture(scope="module")
def shared_page(browser):
    """A page, and the list of its errors and requests."""
    page, events = browser.new_page(offline=True), []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.on(
        "request", lambda request: request.is_navigation_request() or events.append(request.url)
    )
    return page, events


@pytest.fixture
def open_page(shared_page, tmp_path):
    """Open HTML from a file. A script error, a policy violation or a request fails the test."""
    page, events = shared_page

    def open_html(html):
        (path := tmp_path / "page.html").write_text(html, "utf-8")
        page.goto(path.as_uri())
        return page

    events.clear()
    yield open_html
    assert events == []
