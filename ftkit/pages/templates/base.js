// Shared by all pages. Strings enter the DOM only as text nodes and attribute values.
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const PAGE_SIZE = 1000; // table rows that are rendered at once
const collator = new Intl.Collator("en", { numeric: true });

const formatCount = (count) => count.toLocaleString("en");
const formatDecimal = (x) => (Number.isNaN(x) ? "–" : x.toFixed(3));
const formatQuantity = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const sumBy = (items, getValue) => items.reduce((sum, item) => sum + getValue(item), 0);

/** A fraction is never rounded to 100%, which would claim that there is no error. */
function formatPercent(x) {
  if (Number.isNaN(x)) return "–";
  return x >= 0.9995 && x < 1 - 1e-9 ? ">99.9%" : `${(100 * x).toFixed(1)}%`;
}

/** A function value is an event listener, and an undefined value or child is omitted. */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child !== undefined) element.append(child);
  return element;
}

function createElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return populateElement(element, attributes, children);
}

function setChildren(element, ...children) {
  element.replaceChildren();
  populateElement(element, {}, children);
}

/**
 * A sortable table. Each column has a `title`, `getValue(row)` for sorting, and optionally
 * `render(row)`, or `format(value)` if it is numeric. `getSearchText` adds a search field.
 * With `onSelect`, the table is one tab stop, and the arrow keys move the selection.
 */
class DataTable {
  constructor(container, { rows, columns, noun, sortIndex, descending, getSearchText, onSelect }) {
    Object.assign(this, { rows, columns, noun, sortIndex, descending, getSearchText, onSelect });
    this.limit = PAGE_SIZE;
    this.headers = columns.map(({ title, format }, index) =>
      createElement("th", { scope: "col", class: format && "number" },
        createElement("button", { click: () => this.sortByColumn(index) }, title)));
    this.body = createElement("tbody", { keydown: (event) => this.moveSelection(event) });
    this.status = createElement("small", { role: "status" });
    this.search = createElement("input", {
      type: "search", placeholder: `Search ${noun}s`, "aria-label": `Search ${noun}s`,
      input: () => { this.renderRows(); this.scroller.scrollTop = 0; },
    });
    this.moreButton = createElement("button", {
      click: () => { this.limit += PAGE_SIZE; this.renderRows(); },
    }, "Show more");
    const table = createElement("table", { class: onSelect && "selectable" },
      createElement("thead", {}, createElement("tr", {}, this.headers)), this.body);
    this.scroller = createElement("div", { class: "scroll", tabindex: onSelect ? -1 : 0 },
      table, this.moreButton);
    const toolbar = createElement("div", { class: "toolbar" }, this.search, this.status);
    setChildren(container, getSearchText && toolbar, this.scroller);
    this.renderRows();
  }

  sortByColumn(index) {
    this.descending = index === this.sortIndex && !this.descending;
    this.sortIndex = index;
    this.renderRows();
    this.scroller.scrollTop = 0;
  }

  /** Return the rows that contain every search term, sorted, with NaN last in both directions. */
  findMatches() {
    const terms = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const { getValue, format } = this.columns[this.sortIndex];
    const compare = format ? (a, b) => a - b : collator.compare;
    return this.rows
      .filter((row) => terms.every((term) => this.getSearchText(row).toLowerCase().includes(term)))
      .sort((first, second) => {
        const [a, b] = [getValue(first), getValue(second)];
        return Number.isNaN(a) - Number.isNaN(b) || compare(a, b) * (this.descending ? -1 : 1) || 0;
      });
  }

  renderRows() {
    const matches = this.findMatches();
    this.visibleRows = matches.slice(0, this.limit);
    setChildren(this.body, this.visibleRows.map((row) =>
      createElement("tr", { click: this.onSelect && (() => this.selectRow(row)) },
        this.columns.map(({ getValue, format, render }) =>
          createElement("td", { class: format && "number" },
            render?.(row) ?? (format ?? String)(getValue(row)))))));
    this.headers.forEach((header) => header.removeAttribute("aria-sort"));
    this.headers[this.sortIndex].ariaSort = this.descending ? "descending" : "ascending";
    const total = formatQuantity(this.rows.length, this.noun);
    this.status.textContent =
      matches.length < this.rows.length ? `${formatCount(matches.length)} of ${total}` : total;
    this.moreButton.hidden = matches.length <= this.limit;
    this.markSelection();
  }

  markSelection() {
    if (!this.onSelect) return;
    const selectedIndex = this.visibleRows.indexOf(this.selectedRow);
    Array.from(this.body.rows).forEach((element, index) => {
      element.ariaCurrent = index === selectedIndex ? "true" : null;
      element.tabIndex = index === Math.max(selectedIndex, 0) ? 0 : -1;
    });
  }

  selectRow(row) {
    this.selectedRow = row;
    this.markSelection();
    this.onSelect(row);
  }

  /** Select and focus a row, even if the search or the row limit hides it. */
  revealRow(row) {
    if (!this.visibleRows.includes(row)) {
      this.search.value = "";
      this.limit = Math.max(this.limit, this.findMatches().indexOf(row) + 1);
      this.renderRows();
    }
    this.selectRow(row);
    this.body.rows[this.visibleRows.indexOf(row)].focus();
  }

  moveSelection(event) {
    const index = event.target.sectionRowIndex;
    const last = this.visibleRows.length - 1;
    const targets = { ArrowUp: index - 1, ArrowDown: index + 1, Home: 0, End: last, Enter: index };
    if (!this.onSelect || !(event.key in targets)) return;
    event.preventDefault();
    this.revealRow(this.visibleRows[Math.min(Math.max(targets[event.key], 0), last)]);
  }
}

/** Axes for x in [0, 1] and y in [yMin, 1]. Points are [x, y]; those with a NaN are skipped. */
class Chart {
  constructor({ description, xTitle, yTitle, yMin = 0, formatX = Chart.formatTick, height = 300 }) {
    const [width, left, right, top, bottom] = [480, 58, 462, 10, height - 42];
    this.scalePoint = ([x, y]) =>
      [left + x * (right - left), bottom - ((y - yMin) / (1 - yMin)) * (bottom - top)];
    this.element = createSvgElement("svg", {
      class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description,
    });
    const addText = (text, attributes) => this.element.append(
      createSvgElement("text", { "text-anchor": "middle", ...attributes }, text));
    for (const fraction of [0, 0.2, 0.4, 0.6, 0.8, 1]) {
      const value = yMin + fraction * (1 - yMin);
      const [x, y] = this.scalePoint([fraction, value]);
      this.addLine([[0, value], [1, value]], "gridline");
      this.addLine([[fraction, yMin], [fraction, 1]], "gridline");
      addText(formatX(fraction), { x, y: bottom + 17 });
      addText(Chart.formatTick(value), { x: left - 6, y: y + 4, "text-anchor": "end" });
    }
    addText(xTitle, { x: (left + right) / 2, y: height - 5 });
    addText(yTitle, { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)` });
  }

  static formatTick = (value) => `${Number((100 * value).toFixed(1))}%`;

  addLine(points, className) {
    const coordinates = points.filter((point) => !point.some(Number.isNaN)).map(this.scalePoint);
    this.element.append(
      createSvgElement("polyline", { class: className, points: coordinates.join(" ") }));
  }

  addMarker(point, color, radius = 5.5, title = undefined) {
    if (point.some(Number.isNaN)) return;
    const [cx, cy] = this.scalePoint(point);
    this.element.append(createSvgElement("circle", { class: `marker ${color}`, cx, cy, r: radius },
      title && createSvgElement("title", {}, title)));
  }
}

getElement("theme").addEventListener("change", (event) => {
  document.documentElement.style.colorScheme = event.target.value;
});

