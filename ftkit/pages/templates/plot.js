const PALETTE = ["#2f7ed8", "#f28522", "#2ca25f", "#e0393e", "#9467bd", "#17b1c4", "#e377c2",
  "#a0694b", "#b3b01c", "#5a5fcf"];
const UNLABELED_COLOR = "#8a94a0";
const GOLDEN_ANGLE = 137.508;
const [MIN_ZOOM, MAX_ZOOM, ZOOM_STEP] = [0.5, 500, 1.5];
const [MARGIN, HOVER_RADIUS, DRAG_THRESHOLD, PAN_STEP] = [48, 12, 4, 60]; // pixels
const CAPTION_CELL = 6; // pixels in a cell of the grid that detects overlapping captions
const MAX_CAPTION_LENGTH = 28;
const MAX_CAPTION_ATTEMPTS = 3000;
const ANCHOR_SAMPLE_SIZE = 100;
const MAX_UNSEARCHED_LABELS = 8;

const canvas = getElement("canvas");
const context = canvas.getContext("2d");
const tooltip = getElement("tooltip");
const isWordPlot = data.noun === "word";

const labels = data.labelNames.map((name, index) => ({
  name,
  color: PALETTE[index] ?? `oklch(${[0.58, 0.66, 0.74][index % 3]} 0.16 ${index * GOLDEN_ANGLE})`,
  points: [],
}));
const points = data.texts.map((text, index) => ({
  text,
  index,
  x: data.coordinates[index][0],
  y: data.coordinates[index][1],
  number: data.numbers[index] || NaN,
  labels: data.labels[index].map((id) => labels[id]),
}));
for (const point of points) for (const label of point.labels) label.points.push(point);

const getLabelNames = (point) => point.labels.map((label) => label.name).join(", ");
const getNeighbors = (point) => data.neighbors[point.index].map((index) => points[index]);
const isQuery = (point) => isWordPlot && point.labels[0]?.name === point.text;
const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);

/** Return a point in the densest part of `members`. Their mean may lie between two clusters. */
function findAnchor(members) {
  const stride = Math.ceil(members.length / ANCHOR_SAMPLE_SIZE);
  const sample = members.filter((_, index) => index % stride === 0);
  const densities = sample.map((a) =>
    sumBy(sample, (b) => 1 / (0.01 + (a.x - b.x) ** 2 + (a.y - b.y) ** 2)));
  return sample[densities.indexOf(Math.max(...densities))];
}
for (const label of labels) label.anchor = findAnchor(label.points);

const [xRange, yRange] = ["x", "y"].map((axis) => {
  const values = Float64Array.from(points, (point) => point[axis]).sort();
  return { center: (values[0] + values.at(-1)) / 2, length: values.at(-1) - values[0] || 1e-3 };
});
const INITIAL_VIEW = { x: xRange.center, y: yRange.center, zoom: 1 };
const view = { ...INITIAL_VIEW }; // x and y are the coordinates at the center of the canvas
const state = { label: undefined, point: undefined, hovered: undefined, matches: points };
let [width, height, isDrawPending] = [0, 0, false];

function getScale() {
  const fit = Math.min((width - 2 * MARGIN) / xRange.length, (height - 2 * MARGIN) / yRange.length);
  return Math.max(fit, 1) * view.zoom;
}

function toPixels({ x, y }) {
  const scale = getScale();
  return [width / 2 + (x - view.x) * scale, height / 2 + (y - view.y) * scale];
}

const isVisible = ([x, y]) => x >= 0 && x <= width && y >= 0 && y <= height;
const getColor = (point) => {
  const label = point.labels.includes(state.label) ? state.label : point.labels[0];
  return label?.color ?? (labels.length ? UNLABELED_COLOR : PALETTE[0]);
};

function traceCircle([x, y], radius) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
}

function drawPoints(members, radius, opacity) {
  context.globalAlpha = opacity;
  for (const point of members) {
    const position = toPixels(point);
    if (!isVisible(position)) continue;
    context.fillStyle = getColor(point);
    traceCircle(position, isQuery(point) ? 1.6 * radius : radius);
    context.fill();
  }
  context.globalAlpha = 1;
}

/** Return `[point, text, isBold]` by priority: words, or else the names of labels. */
function listCaptions() {
  if (isWordPlot) {
    const selected = state.point ? [state.point, ...getNeighbors(state.point)] : [];
    return [...new Set([...selected, ...state.matches])].map((p) => [p, p.text, isQuery(p)]);
  }
  if (pointTable.search.value.trim()) return [];
  return (state.label ? [state.label] : labels).map(({ anchor, name }) => [anchor, name, true]);
}

/** Add the cells of a rectangle to `occupiedCells` and return true, unless one is there already. */
function occupyCells(occupiedCells, [x, y], halfWidth, halfHeight) {
  const [left, right, top, bottom] = [x - halfWidth, x + halfWidth, y - halfHeight, y + halfHeight]
    .map((edge) => Math.floor(edge / CAPTION_CELL));
  const cells = [];
  for (let row = top; row <= bottom; row++) {
    for (let column = left; column <= right; column++) {
      cells.push(row * 1e4 + column);
      if (occupiedCells.has(cells.at(-1))) return false;
    }
  }
  for (const cell of cells) occupiedCells.add(cell);
  return true;
}

/** Draw each caption that overlaps no earlier one, so zooming in reveals more of them. */
function drawCaptions({ color, backgroundColor }) {
  const occupiedCells = new Set();
  const captions = listCaptions().filter(([point]) => isVisible(toPixels(point)));
  const padding = captions.length > 30 && !isWordPlot ? 14 : 2; // keeps the points visible
  Object.assign(context, { fillStyle: color, strokeStyle: backgroundColor, lineWidth: 3 });
  Object.assign(context, { textAlign: "center", textBaseline: "middle", lineJoin: "round" });
  for (const [point, name, isBold] of captions.slice(0, MAX_CAPTION_ATTEMPTS)) {
    const characters = [...name];
    const text = characters.length > MAX_CAPTION_LENGTH
      ? `${characters.slice(0, MAX_CAPTION_LENGTH - 1).join("")}…` : name;
    context.font = `${isBold ? 600 : 400} 12px system-ui, sans-serif`;
    const halfWidth = context.measureText(text).width / 2;
    const [pointX, pointY] = toPixels(point);
    const offsets = isWordPlot
      ? [[0, -13], [0, 13], [halfWidth + 9, 0], [-halfWidth - 9, 0]] : [[0, 0]];
    const position = offsets
      .map(([dx, dy]) => [clamp(pointX + dx, halfWidth, width - halfWidth), pointY + dy])
      .find((center) => occupyCells(occupiedCells, center, halfWidth + padding, 4 + padding));
    if (!position) continue;
    context.strokeText(text, ...position);
    context.fillText(text, ...position);
  }
}

function drawPlot() {
  isDrawPending = false;
  const style = getComputedStyle(canvas);
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  const radius = clamp(150 * Math.sqrt(view.zoom / points.length), 1.2, 5);
  const isFiltered = state.matches.length < points.length;
  if (isFiltered) drawPoints(points, radius, 0.1);
  const isSparse = state.matches.length < points.length / 10;
  drawPoints(state.matches, isSparse ? Math.max(radius, 4) : radius, 0.85);
  Object.assign(context, { strokeStyle: style.color, lineWidth: 1 });
  for (const neighbor of state.point ? getNeighbors(state.point) : []) {
    context.beginPath();
    context.moveTo(...toPixels(state.point));
    context.lineTo(...toPixels(neighbor));
    context.stroke();
  }
  context.lineWidth = 2;
  for (const point of [state.point, state.hovered].filter(Boolean)) {
    traceCircle(toPixels(point), radius + 3);
    context.stroke();
  }
  drawCaptions(style);
}

function requestDraw() {
  if (!isDrawPending) requestAnimationFrame(drawPlot);
  isDrawPending = true;
}

function setView(changes) {
  Object.assign(view, changes);
  setHovered(undefined);
  requestDraw();
}

function panBy(dx, dy) {
  setView({ x: view.x - dx / getScale(), y: view.y - dy / getScale() });
}

/** The position under the pixel (x, y) stays there. */
function zoomBy(factor, x = width / 2, y = height / 2) {
  panBy(width / 2 - x, height / 2 - y);
  view.zoom = clamp(view.zoom * factor, MIN_ZOOM, MAX_ZOOM);
  panBy(x - width / 2, y - height / 2);
}

function findPointAt({ offsetX, offsetY }) {
  let [nearest, minDistance] = [undefined, HOVER_RADIUS];
  for (const point of state.matches) {
    const [x, y] = toPixels(point);
    const distance = Math.hypot(x - offsetX, y - offsetY);
    if (distance < minDistance) [nearest, minDistance] = [point, distance];
  }
  return nearest;
}

function createSwatch(color) {
  return createSvgElement("svg", { class: "swatch", viewBox: "0 0 2 2", "aria-hidden": "true" },
    createSvgElement("circle", { cx: 1, cy: 1, r: 1, fill: color }));
}

function renderLabels(point) {
  return createElement("small", {}, point.labels.map(({ name, color }) =>
    createElement("bdi", { class: "label" }, createSwatch(color), name)));
}

function formatLocation({ index, number }) {
  if (isWordPlot) return number ? `Rank ${formatCount(number)}` : "Not in the vocabulary";
  return data.sources.length ? `${data.sources[index]}, line ${number}` : `Line ${number}`;
}

function setHovered(point) {
  if (point === state.hovered) return;
  state.hovered = point;
  tooltip.hidden = !point;
  requestDraw();
  if (!point) return;
  setChildren(tooltip, createElement("bdi", {}, point.text), renderLabels(point),
    createElement("small", {}, formatLocation(point)));
  const [x, y] = toPixels(point);
  const isBelow = y + HOVER_RADIUS + tooltip.offsetHeight <= height;
  tooltip.style.left = `${clamp(x + HOVER_RADIUS, 0, width - tooltip.offsetWidth)}px`;
  tooltip.style.top = `${isBelow ? y + HOVER_RADIUS : y - HOVER_RADIUS - tooltip.offsetHeight}px`;
}

function selectPoint(point) {
  state.point = pointTable.selectedRow = point;
  pointTable.markSelection();
  getElement("selection").hidden = !point;
  requestDraw();
  if (!point) return;
  if (!isVisible(toPixels(point))) setView({ x: point.x, y: point.y });
  const items = getNeighbors(point).map((neighbor) => createElement("li", {},
    createElement("button", { class: "link", click: () => selectPoint(neighbor) }, neighbor.text)));
  setChildren(getElement("selection"),
    createElement("h3", {}, point.text),
    createElement("small", {}, `Plotted ${data.noun}s with the nearest vectors`),
    createElement("ol", {}, items));
}

function updateMatches() {
  state.matches = pointTable.findMatches().sort((a, b) => a.index - b.index);
  setHovered(undefined);
  requestDraw();
}

/** Show only the points of `label`, or all points if it is selected already. */
function toggleLabel(label) {
  state.label = legend.selectedRow = label === state.label ? undefined : label;
  legend.markSelection();
  pointTable.rows = state.label?.points ?? points;
  pointTable.renderRows();
  updateMatches();
}

const pointTable = new DataTable(getElement("points"), {
  rows: points,
  noun: data.noun,
  columns: [
    {
      title: isWordPlot ? "Rank" : "Line",
      getValue: (point) => point.number,
      format: (number) => (number ? formatCount(number) : "–"),
    },
    {
      title: isWordPlot ? "Word" : "Text",
      getValue: (point) => point.text,
      render: (point) => [point.text, renderLabels(point)],
    },
  ],
  sortIndex: 0,
  getSearchText: (point) => (isWordPlot ? point.text : `${point.text} ${getLabelNames(point)}`),
  onSelect: selectPoint,
});
pointTable.search.addEventListener("input", updateMatches);

const legend = labels.length && new DataTable(getElement("legend"), {
  rows: labels,
  noun: "label",
  columns: [
    {
      title: data.labelTitle,
      getValue: (label) => label.name,
      render: (label) => [createSwatch(label.color), label.name],
    },
    { title: "Points", getValue: (label) => label.points.length, format: formatCount },
  ],
  sortIndex: 1,
  descending: true,
  getSearchText: labels.length > MAX_UNSEARCHED_LABELS ? (label) => label.name : undefined,
  onSelect: toggleLabel,
});

let drag; // the last pointer position, and the distance moved since the button went down
populateElement(canvas, {
  pointerdown(event) {
    drag = { x: event.clientX, y: event.clientY, distance: 0 };
    canvas.setPointerCapture(event.pointerId);
  },
  pointermove(event) {
    if (!drag) return setHovered(findPointAt(event));
    const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
    drag = { x: event.clientX, y: event.clientY, distance: drag.distance + Math.hypot(dx, dy) };
    panBy(dx, dy);
  },
  pointerup(event) {
    if (drag?.distance < DRAG_THRESHOLD) selectPoint(findPointAt(event));
  },
  lostpointercapture: () => { drag = undefined; },
  pointerleave: () => setHovered(undefined),
  wheel(event) {
    event.preventDefault();
    zoomBy(ZOOM_STEP ** clamp(-event.deltaY / 100, -1, 1), event.offsetX, event.offsetY);
  },
  keydown(event) {
    const action = {
      ArrowLeft: () => panBy(PAN_STEP, 0),
      ArrowRight: () => panBy(-PAN_STEP, 0),
      ArrowUp: () => panBy(0, PAN_STEP),
      ArrowDown: () => panBy(0, -PAN_STEP),
      "+": () => zoomBy(ZOOM_STEP),
      "-": () => zoomBy(1 / ZOOM_STEP),
      0: () => setView(INITIAL_VIEW),
      Escape: () => selectPoint(undefined),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  },
}, []);
getElement("zoom-in").addEventListener("click", () => zoomBy(ZOOM_STEP));
getElement("zoom-out").addEventListener("click", () => zoomBy(1 / ZOOM_STEP));
getElement("zoom-reset").addEventListener("click", () => setView(INITIAL_VIEW));
getElement("theme").addEventListener("change", requestDraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", requestDraw);
new ResizeObserver(() => {
  [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  drawPlot();
}).observe(canvas);
