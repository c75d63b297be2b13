"use strict";
// Makes the page's elements. Text goes in as text nodes only, so a name can never be markup.

const GAP = "–";
const NARROW = "(max-width: 700px)";
const isNarrow = () => matchMedia(NARROW).matches;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const badge = (status) => element("span", { className: `status ${status}` }, status);
const rounded = (value) => Number(value.toPrecision(3));
const count = (amount, noun) => `${amount} ${noun}${amount === 1 ? "" : "s"}`;

// As figures.ratio in Python.
function ratioText(value) {
  if (value.toFixed(2) === "1.00") return "1.00×";
  const decimals = (value < 1 ? 1 : 2) - Math.floor(Math.log10(value));
  return `${value.toFixed(Math.min(20, Math.max(0, decimals)))}×`;
}

const words = (header, cell, className = "") => ({ header, cell, className });
const figures = (header, cell) => words(header, cell, "figure");

// A column has a `header`, a `cell` that gives a row's content, and perhaps a `className` and a
// `decorate`. On a narrow screen each row becomes a block, whose cells show their `data-label`.
function tableBody(columns, rows) {
  const line = (row) =>
    columns.map(({ header, cell, className = "", decorate }) => {
      const made = element("td", { className }, cell(row));
      made.dataset.label = header;
      decorate?.(made, row);
      return made;
    });
  return element("tbody", {}, ...rows.map((row) => element("tr", {}, ...line(row))));
}

function table(columns, rows) {
  const headers = columns.map(({ header, className = "" }) => element("th", { className }, header));
  const head = element("thead", {}, element("tr", {}, ...headers));
  return element(
    "div",
    { className: "scroll" },
    element("table", {}, head, tableBody(columns, rows)),
  );
}

// Shows the first of many items in `holder`, and twice as many at each request.
function paged(holder, items, noun, draw, limit = isNarrow() ? 20 : 200) {
  const shown = items.slice(0, limit);
  const tally = element(
    "span",
    { className: "hint tally" },
    `${shown.length} of ${count(items.length, noun)}`,
  );
  const more = element("button", { className: "more", type: "button" }, "Show more");
  more.addEventListener("click", () => paged(holder, items, noun, draw, 2 * limit));
  holder.replaceChildren(...draw(shown));
  if (shown.length < items.length) holder.append(element("p", {}, more, " ", tally));
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const distinct = (values) => [...new Set(values)];
const sum = (values) => values.reduce((one, other) => one + other, 0);
const least = (values) => values.reduce((one, other) => Math.min(one, other), Infinity);
const most = (values) => values.reduce((one, other) => Math.max(one, other), -Infinity);
const bySeries = (rows) =>
  [...groupBy(rows, (row) => row.series)].sort(([one], [other]) => one.place - other.place);
