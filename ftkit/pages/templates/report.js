const TARGET_PRECISIONS = [0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999];
const MAX_PRESETS = 5;
const MIN_PRESET_PREDICTIONS = 20; // the precision of fewer is mostly noise
const MIN_SUPPORT = 10;
const MAX_CALIBRATION_GAP = 0.05;
const MAX_LISTED_LABELS = 4;
const MAX_MATRIX_LABELS = 80;
const MAX_CLUSTER_SIZE = 8;
const MAX_AXIS_LABEL_LENGTH = 50;

// `bins` is null for a gold label that the model lacks.
const labels = data.labels.map(([name, support, top1Correct, bins]) =>
  ({ name, support, top1Correct, bins: bins ?? [], isKnown: bins !== null, pairs: [] }));
const examples = data.examples.map(([goldIds, predictedId, probability, excerpt]) =>
  ({ gold: goldIds.map((id) => labels[id]), predicted: labels[predictedId], probability, excerpt }));
const pairs = data.pairs.map(([goldId, predictedId, count, words]) =>
  ({ gold: labels[goldId], predicted: labels[predictedId], count, words }));
for (const pair of pairs) for (const label of [pair.gold, pair.predicted]) label.pairs.push(pair);

const goldCount = sumBy(labels, (label) => label.support);
const top1Correct = sumBy(labels, (label) => label.top1Correct);
const slider = getElement("threshold-input");
slider.value = data.thresholdIndex;

/** Return the metrics of the predictions that reach the threshold of index `thresholdIndex`. */
function computeMetrics({ bins, support }, thresholdIndex) {
  let [predicted, correct] = [0, 0];
  for (const [bin, falsePositives, truePositives] of bins) {
    if (bin < thresholdIndex) continue;
    predicted += falsePositives + truePositives;
    correct += truePositives;
  }
  return {
    predicted, correct, precision: correct / predicted, recall: correct / support,
    f1: (2 * correct) / (predicted + support), errors: predicted + support - 2 * correct,
  };
}

function computeTotals() {
  const bins = data.thresholds.map((_, index) => [index, 0, 0]);
  for (const [bin, falsePositives, truePositives] of labels.flatMap((label) => label.bins)) {
    bins[bin][1] += falsePositives;
    bins[bin][2] += truePositives;
  }
  return data.thresholds.map((_, index) => {
    const covered = sumBy(data.lineCounts.slice(index), Number);
    const metrics = computeMetrics({ bins, support: goldCount }, index);
    return { ...metrics, covered, coverage: covered / data.lineCount };
  });
}

const totals = computeTotals(); // by threshold index

/** Format the 95% Wilson score interval of a binomial proportion. */
function formatInterval(successes, trials) {
  if (!trials) return "";
  const z = 1.96;
  const radius = z * Math.sqrt((successes * (trials - successes)) / trials + z ** 2 / 4);
  const bounds = [-radius, radius].map((offset) =>
    formatPercent(Math.max(successes + z ** 2 / 2 + offset, 0) / (trials + z ** 2)));
  return `95% interval: ${bounds.join(" to ")}`;
}

// A long name wraps after its separators.
const createName = ({ name }) => createElement("bdi", {},
  name.split(/(?<=[_/.])/).map((part, index) => (index ? [createElement("wbr"), part] : part)));
const createLink = (content, click) => createElement("button", { class: "link", click }, content);
const joinNodes = (nodes, separator) =>
  nodes.map((node, index) => (index ? [separator, node] : node));

function createMark(text, level) {
  const className = `${level > 0 ? "predicted" : "gold"} level-${Math.abs(level)}`;
  return createElement("mark", { class: className }, text);
}

const createExcerpt = ({ excerpt }) =>
  createElement("bdi", {}, excerpt.map((span) => (Array.isArray(span) ? createMark(...span) : span)));

function showRow(table, row, sectionId) {
  table.revealRow(row);
  getElement(sectionId).scrollIntoView();
}

function renderFindings() {
  const addFinding = (...children) =>
    getElement("findings").append(createElement("li", {}, children));
  const listLabels = (description, predicate) => {
    const matches = labels.filter(predicate).sort((a, b) => b.support - a.support);
    const links = matches.slice(0, MAX_LISTED_LABELS).map((label) =>
      createLink(createName(label), () => showRow(labelTable, label, "labels")));
    if (matches.length) {
      addFinding(createElement("b", {}, formatQuantity(matches.length, "label")), ` ${description}: `,
        joinNodes(links, ", "), matches.length > links.length ? ", …" : "");
    }
  };
  const getF1 = (label) => computeMetrics(label, data.thresholdIndex).f1;
  listLabels("in the test set but not in the model", (label) => !label.isKnown);
  listLabels("with an F1 below 50%", (label) => label.isKnown && label.support && getF1(label) < 0.5);
  listLabels(`with fewer than ${MIN_SUPPORT} test lines, too few for a reliable score`,
    (label) => label.isKnown && label.support < MIN_SUPPORT);
  const gap = sumBy(data.reliability, ([, count, probability, accuracy]) =>
    (count * (probability - accuracy)) / data.lineCount);
  if (Math.abs(gap) > MAX_CALIBRATION_GAP) {
    addFinding("The model is ", createElement("b", {}, gap > 0 ? "overconfident" : "underconfident"),
      ` by ${(100 * Math.abs(gap)).toFixed(1)} points, so a threshold is not the precision it gives.`);
  }
  if (data.k === 1 && goldCount > data.lineCount) {
    addFinding("Some lines have several labels, so the recall of the top label is at most ",
      `${formatPercent(data.lineCount / goldCount)}. To score label sets, run `,
      createElement("code", {}, "ftkit test MODEL FILE -1 0.5 -html PAGE"), ".");
  }
}

// With one prediction for each line, precision trades against coverage; otherwise, recall.
const xMetric = data.k === 1 ? "coverage" : "recall";

function createPreset(target) {
  // Fewer than 1 / (1 - target) predictions could not show the target's error rate.
  const minCount = Math.max(MIN_PRESET_PREDICTIONS, Math.round(1 / (1 - target)));
  const index = totals.findIndex(({ precision, predicted }) =>
    precision >= target && predicted >= minCount);
  const detail = index < 0 ? "not reached" : `${formatPercent(totals[index][xMetric])} ${xMetric}`;
  const click = () => { slider.value = index; applyThreshold(); };
  return createElement("button", { click, value: index, disabled: index < 0 ? "" : undefined },
    `${Chart.formatTick(target)} precision`, createElement("small", {}, detail));
}

function renderThreshold() {
  const total = totals[slider.value];
  const threshold = String(data.thresholds[slider.value]);
  slider.ariaValueText = threshold;
  for (const element of document.querySelectorAll(".threshold-value")) element.textContent = threshold;
  for (const button of getElement("presets").children) button.ariaPressed = button.value === slider.value;
  const details = {
    precision: [`${formatQuantity(total.predicted - total.correct, "error")} in ${formatQuantity(total.predicted, "prediction")}`,
      createElement("br"), formatInterval(total.correct, total.predicted)],
    coverage: `${formatCount(data.lineCount - total.covered)} of ${formatQuantity(data.lineCount, "line")} withheld`,
    recall: `${formatCount(total.correct)} of ${formatQuantity(goldCount, "gold label")}`,
  };
  for (const [name, detail] of Object.entries(details)) {
    getElement(name).textContent = formatPercent(total[name]);
    setChildren(getElement(`${name}-detail`), detail);
  }
  const points = totals.map((metrics) => [metrics[xMetric], metrics.precision]);
  const minPrecision = Math.min(...totals.map(({ precision }) => (Number.isNaN(precision) ? 1 : precision)));
  const chart = new Chart({
    description: `Precision against ${xMetric}`, xTitle: xMetric, yTitle: "precision",
    yMin: [0.99, 0.95, 0.9, 0.75, 0.5].find((value) => value < minPrecision) ?? 0,
  });
  chart.addLine(points, "series blue");
  chart.addMarker(points[slider.value], "orange");
  setChildren(getElement("threshold-chart"), chart.element);
}

function computeLabelMetrics() {
  for (const label of labels) Object.assign(label, computeMetrics(label, slider.valueAsNumber));
}

function applyThreshold() {
  renderThreshold();
  computeLabelMetrics();
  labelTable.renderRows();
  renderLabelDetail(labelTable.selectedRow);
}

function createBar(value) {
  const bar = createElement("span", { class: "bar" });
  bar.style.setProperty("--value", `${100 * (value || 0)}%`);
  return bar;
}

function createLabelTable() {
  return new DataTable(getElement("label-table"), {
    rows: labels, noun: "label", sortIndex: 2, descending: true, onSelect: renderLabelDetail,
    getSearchText: (label) => label.name,
    columns: [
      {
        title: "Label", getValue: (label) => label.name,
        render: (label) => [createName(label), label.isKnown ? [] : createElement("small", {}, " not in the model")],
      },
      { title: "Support", getValue: (label) => label.support, format: formatCount },
      { title: "Errors", getValue: (label) => label.errors, format: formatCount },
      { title: "Precision", getValue: (label) => label.precision, format: formatPercent },
      { title: "Recall", getValue: (label) => label.recall, format: formatPercent },
      {
        title: "F1", getValue: (label) => label.f1, format: formatPercent,
        render: (label) => [formatPercent(label.f1), createBar(label.f1)],
      },
    ],
  });
}

function renderLabelDetail(label) {
  const curve = data.thresholds.map((_, index) => computeMetrics(label, index));
  const chart = new Chart({
    description: "Precision and recall against the threshold", xTitle: "threshold", yTitle: "",
    formatX: String, height: 230,
  });
  const legend = [["precision", "blue"], ["recall", "orange"]].map(([name, color]) => {
    const points = curve.map((metrics, index) => [data.thresholds[index], metrics[name]]);
    chart.addLine(points, `series ${color}`);
    chart.addMarker(points[slider.value], color);
    return createElement("span", { class: color }, `● ${name} ${formatPercent(label[name])}`);
  });
  const listPairs = (title, side, otherSide) => {
    const matches = label.pairs.filter((pair) => pair[side] === label);
    const items = matches.slice(0, MAX_LISTED_LABELS).map((pair) => createElement("li", {},
      createLink(createName(pair[otherSide]), () => showRow(pairTable, pair, "confusions")),
      formatCount(pair.count)));
    const suffix = matches.length > items.length ? ` (top ${items.length} of ${matches.length})` : "";
    return items.length ? [createElement("h4", {}, title, suffix), createElement("ul", {}, items)] : [];
  };
  setChildren(getElement("label-detail"),
    createElement("h3", {}, createName(label)), createElement("p", {}, joinNodes(legend, "\u2003")),
    chart.element,
    listPairs("Misclassified as", "gold", "predicted"),
    listPairs("Predicted instead of", "predicted", "gold"));
}

function createPairTable() {
  return new DataTable(getElement("pair-table"), {
    rows: pairs, noun: "pair", sortIndex: 2, descending: true, onSelect: renderPairDetail,
    getSearchText: (pair) => `${pair.gold.name} ${pair.predicted.name}`,
    columns: [
      { title: "Gold", getValue: (pair) => pair.gold.name, render: (pair) => createName(pair.gold) },
      { title: "Predicted", getValue: (pair) => pair.predicted.name, render: (pair) => createName(pair.predicted) },
      { title: "Lines", getValue: (pair) => pair.count, format: formatCount },
      { title: "Of gold", getValue: (pair) => pair.count / pair.gold.support, format: formatPercent },
    ],
  });
}

function renderPairDetail({ gold, predicted, count, words }) {
  const matches = examples.filter((example) =>
    example.gold[0] === gold && example.predicted === predicted);
  const items = matches.map((example) => createElement("li", {},
    createElement("small", {}, formatDecimal(example.probability)), createExcerpt(example)));
  const marks = words.map((word) => createElement("bdi", {}, createMark(word, 2)));
  const scope = matches.length < count ? `The ${matches.length} most confident of ` : "";
  setChildren(getElement("pair-detail"),
    createElement("h3", {},
      createElement("span", { class: "blue" }, createName(gold)), " misclassified as ",
      createElement("span", { class: "orange" }, createName(predicted))),
    marks.length ? createElement("p", {}, "Words responsible: ", joinNodes(marks, "\u2002")) : [],
    createElement("small", {}, matches.length
      ? `${scope}${formatQuantity(count, "line")}, with the probability of the prediction`
      : "The page has examples of the more frequent pairs only."),
    createElement("div", { class: "scroll", tabindex: 0 }, createElement("ul", { class: "examples" }, items)));
}

function renderErrorTable() {
  const getText = (example) => createExcerpt(example).textContent;
  const getGoldNames = (example) => example.gold.map((label) => label.name).join(", ");
  new DataTable(getElement("error-table"), {
    rows: examples.slice(0, data.mostConfidentCount), noun: "error", sortIndex: 0, descending: true,
    getSearchText: (example) => `${getText(example)} ${getGoldNames(example)} ${example.predicted.name}`,
    columns: [
      { title: "Probability", getValue: (example) => example.probability, format: formatDecimal },
      { title: "Text", getValue: getText, render: createExcerpt },
      { title: "Gold", getValue: getGoldNames, render: ({ gold }) => joinNodes(gold.map(createName), ", ") },
      { title: "Predicted", getValue: ({ predicted }) => predicted.name, render: ({ predicted }) => createName(predicted) },
    ],
  });
}

/** Return the matrix's labels, with confused ones adjacent, by greedy agglomerative clustering. */
function selectMatrixLabels(candidates) {
  const confused = pairs.flatMap((pair) => [pair.gold, pair.predicted]);
  const selected = [...new Set([...confused, ...candidates])].slice(0, MAX_MATRIX_LABELS);
  const clusters = new Map(selected.map((label) => [label, [label]]));
  for (const pair of pairs) {
    const [first, second] = [clusters.get(pair.gold), clusters.get(pair.predicted)];
    if (!first || !second || first === second) continue;
    const merged = [...first, ...second];
    if (merged.length <= MAX_CLUSTER_SIZE) for (const label of merged) clusters.set(label, merged);
  }
  return [...new Set(clusters.values())].flat();
}

function renderMatrix() {
  const candidates = labels.filter((label) => label.support || label.pairs.length);
  const axis = selectMatrixLabels(candidates);
  getElement("matrix-scope").textContent = axis.length < candidates.length
    ? `The ${axis.length} most confused of ${formatCount(candidates.length)} labels.` : "";
  const size = Math.min(Math.max(Math.floor(900 / axis.length), 11), 80);
  const fontSize = Math.min(size - 1, 14);
  const fitsCell = (text) => 0.6 * fontSize * text.length <= size;
  const extent = size * axis.length;
  const svg = createSvgElement("svg", {
    role: "img", "aria-label": "Confusion matrix", "font-size": fontSize,
  });
  const createAxisLabel = ({ name }, attributes) => createSvgElement("text", attributes,
    name.length > MAX_AXIS_LABEL_LENGTH ? `${name.slice(0, MAX_AXIS_LABEL_LENGTH - 1)}…` : name,
    createSvgElement("title", {}, name));
  const rowLabels = axis.map((label, index) =>
    createAxisLabel(label, { x: -6, y: (index + 0.5) * size, "text-anchor": "end" }));
  const isHorizontal = axis.every(({ name }) => fitsCell(name));
  const columnLabels = axis.map((label, index) => createAxisLabel(label, isHorizontal
    ? { x: (index + 0.5) * size, y: -14, "text-anchor": "middle" }
    : { transform: `translate(${(index + 0.5) * size} -6) rotate(-90)` }));
  const gridlines = Array.from({ length: axis.length + 1 }, (_, index) =>
    `M0 ${index * size}h${extent}M${index * size} 0v${extent}`);
  const diagonal = axis.map((label) => ({ gold: label, predicted: label, count: label.top1Correct }));
  const cells = [...diagonal, ...pairs].map((pair) => {
    const [row, column] = [axis.indexOf(pair.gold), axis.indexOf(pair.predicted)];
    if (row < 0 || column < 0 || !pair.count) return undefined;
    const [x, y, fraction] = [column * size, row * size, pair.count / pair.gold.support];
    const highlight = (isActive) => () => [rowLabels[row], columnLabels[column]]
      .forEach((text) => text.classList.toggle("active", isActive));
    const count = formatCount(pair.count);
    return createSvgElement("g", {
      class: `cell ${row === column ? "blue" : "orange"}`,
      click: row === column ? undefined : () => showRow(pairTable, pair, "confusions"),
      pointerenter: highlight(true), pointerleave: highlight(false),
    },
    createSvgElement("title", {},
      `${pair.gold.name} → ${pair.predicted.name}: ${count} (${formatPercent(fraction)})`),
    createSvgElement("rect", {
      x, y, width: size, height: size, "fill-opacity": 0.1 + 0.5 * Math.sqrt(fraction),
    }),
    fitsCell(count) ? createSvgElement("text", { x: x + size / 2, y: y + size / 2 }, count) : []);
  });
  setChildren(svg, createSvgElement("path", { class: "gridline", d: gridlines.join("") }),
    cells, rowLabels, columnLabels);
  setChildren(getElement("matrix-chart"), svg);
  const box = svg.getBBox(); // the margins depend on the rendered widths of the names
  const [width, height] = [Math.ceil(box.width) + 28, Math.ceil(box.height) + 28];
  const createTitle = (text, transform) =>
    createSvgElement("text", { class: "axis-title", transform }, text);
  populateElement(svg, { width, height, viewBox: [box.x - 26, box.y - 26, width, height] }, [
    createTitle("predicted", `translate(${extent / 2} ${box.y - 16})`),
    createTitle("gold", `translate(${box.x - 16} ${extent / 2}) rotate(-90)`),
  ]);
}

function renderCalibration() {
  const bins = data.reliability.map(([index, count, probability, accuracy]) =>
    ({ index, count, probability, accuracy }));
  const formatRange = ({ index }) => `${index / data.binCount} to ${(index + 1) / data.binCount}`;
  new DataTable(getElement("reliability-table"), {
    rows: bins, noun: "bin", sortIndex: 2, descending: true,
    columns: [
      { title: "Top probability", getValue: formatRange },
      { title: "Lines", getValue: (bin) => bin.count, format: formatCount },
      { title: "Mean probability", getValue: (bin) => bin.probability, format: formatPercent },
      { title: "Accuracy", getValue: (bin) => bin.accuracy, format: formatPercent },
      {
        title: "Gap, in points", getValue: (bin) => 100 * (bin.accuracy - bin.probability),
        format: (gap) => `${gap > 0 ? "+" : ""}${gap.toFixed(1)}`,
      },
    ],
  });
  const chart = new Chart({
    description: "Reliability diagram", xTitle: "mean top probability", yTitle: "accuracy", height: 340,
  });
  const points = bins.map((bin) => [bin.probability, bin.accuracy]);
  chart.addLine([[0, 0], [1, 1]], "reference");
  chart.addLine(points, "series blue");
  bins.forEach(({ count }, index) => chart.addMarker(points[index], "blue",
    3.5 + 6.5 * Math.sqrt(count / data.lineCount), formatQuantity(count, "line")));
  setChildren(getElement("reliability-chart"), chart.element);
}

computeLabelMetrics();
const labelTable = createLabelTable();
const pairTable = pairs.length ? createPairTable() : undefined;
for (const table of [labelTable, pairTable]) table?.selectRow(table.visibleRows[0]);
if (examples.length) renderErrorTable();
getElement("accuracy-interval").textContent = formatInterval(top1Correct, data.lineCount);
setChildren(getElement("presets"), TARGET_PRECISIONS
  .filter((target) => target > totals[0].precision).slice(0, MAX_PRESETS).map(createPreset));
slider.addEventListener("input", applyThreshold);
renderThreshold();
renderFindings();
renderMatrix();
renderCalibration();
