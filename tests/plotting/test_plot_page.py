"""The page of `plot`, in headless Chromium."""

import pytest
from support import format_labeled_lines, generate_examples, read_table

EXAMPLES = generate_examples(80, 8, topics=("fruit", "sea"))
LINES = format_labeled_lines(EXAMPLES).splitlines()
MARKUP_LABEL = '</script><img/src="x"/onerror=alert(1)>{{7*7}}'
MARKUP_TEXT = "whale <!--<script> </ScRiPt><b>alert('&amp;')</b>"
COUNT_OPAQUE_PIXELS = """async (canvas) => {
  await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
  const counts = { blue: 0, orange: 0 };
  for (let i = 0; i < data.length; i += 4) {
    if (data[i + 3] < 200) continue;
    counts.blue += data[i + 2] > data[i] + 100;
    counts.orange += data[i] > data[i + 2] + 100;
  }
  return counts;
}"""


@pytest.fixture
def page(open_page, vectors):
    return open_page(vectors.plot(LINES))


def count_pixels(page):
    """Return the number of undimmed pixels in the colors of the first two labels."""
    return page.locator("#canvas").evaluate(COUNT_OPAQUE_PIXELS)


def hover_center(page, dx=0):
    box = page.locator("#canvas").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2 + dx, box["y"] + box["height"] / 2)


def test_legend_counts_and_filters_labels(page):
    topics = [topic for topic, _ in EXAMPLES]
    first, second = sorted(set(topics), key=topics.count, reverse=True)
    assert read_table(page, "legend") == [[t, str(topics.count(t))] for t in (first, second)]
    assert min(count_pixels(page).values()) > 500
    page.click(f"#legend td:text('{second}')")
    assert count_pixels(page)["blue"] == 0 < count_pixels(page)["orange"]
    assert len(read_table(page, "points")) == topics.count(second)
    page.click(f"#legend td:text('{second}')")
    assert len(read_table(page, "points")) == len(LINES)


def test_search_filters_table_and_canvas(page):
    before = sum(count_pixels(page).values())
    page.fill("#points input", "WHALE")
    expected = [str(number) for number, line in enumerate(LINES, 1) if "whale" in line]
    assert [row[0] for row in read_table(page, "points")] == expected
    assert 0 < sum(count_pixels(page).values()) < before / 2


def test_selection_lists_nearest_records(page, vectors):
    texts = [text for _, text in EXAMPLES]
    units = vectors.get_sentence_vectors(texts, pooling="sif")
    page.click("#points tbody tr")
    expected = [texts[index] for index in (-units @ units[0]).argsort()[1:6]]
    assert page.locator("#selection li").all_text_contents() == expected
    page.click("#selection button")
    assert page.text_content("#selection h3") == expected[0]


def test_hover_follows_pan_and_zoom(open_page, vectors):
    page = open_page(vectors.plot(["__label__sea a whale"]))  # one point, at the center
    hover_center(page)
    assert page.locator("#tooltip > *").all_text_contents() == ["a whale", "sea", "Line 1"]
    page.mouse.down()
    hover_center(page, 100)
    page.mouse.up()
    page.click("#zoom-in")
    hover_center(page, 100)
    assert page.is_hidden("#tooltip")
    hover_center(page, 150)
    assert page.is_visible("#tooltip")
    page.mouse.wheel(0, -100)  # zooms around the pointer
    page.wait_for_selector("#tooltip", state="hidden")
    hover_center(page, 151)
    assert page.is_visible("#tooltip")
    page.press("#canvas", "0")
    hover_center(page)
    assert page.is_visible("#tooltip")


def test_markup_stays_text(open_page, vectors):
    page = open_page(vectors.plot([f"__label__{MARKUP_LABEL} {MARKUP_TEXT} \udcff"]))
    text = f"{MARKUP_TEXT} \ufffd"
    hover_center(page)
    page.mouse.down()
    page.mouse.up()
    assert page.text_content("#selection h3") == text
    assert page.locator("#tooltip bdi").all_text_contents() == [text, MARKUP_LABEL]
    assert read_table(page, "legend") == [[MARKUP_LABEL, "1"]]
    assert page.locator("img, b").count() == 0


def test_legend_of_many_labels_is_searchable(open_page, vectors, texts):
    page = open_page(vectors.plot([f"__label__n{i} {texts[i % 40]}" for i in range(1001)]))
    assert page.text_content("#legend [role=status]") == "1,001 labels"
    assert page.evaluate("document.documentElement.scrollHeight <= innerHeight")
    page.fill("#legend input", "n1000")
    page.click("#legend tbody tr")
    assert [row[0] for row in read_table(page, "points")] == ["1,001"]


def test_word_plot_lists_words_by_rank(open_page, vectors):
    page = open_page(vectors.plot(sample=30))
    assert [row[1] for row in read_table(page, "points")] == vectors.words[:30]
    assert count_pixels(page)["blue"] > 500
