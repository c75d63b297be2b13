"use strict";
// The table of results, to sort and filter. Text goes in through textContent only.

const PAGE_ROWS = 200;

const words = (header, text) => ({ header, text, value: text });
const figure = (header, key) => ({
  header,
  className: "figure",
  text: (row) => row.text?.[key] ?? "–",
  value: (row) => row[key],
});
const COLUMNS = [
  words("case", (row) => row.case.label),
  words("backend", (row) => row.series.backend),
  words("device", (row) => row.series.device),
  figure("time (µs)", "us"),
  figure("GB/s", "gbPerS"),
  figure("of copy", "share"),
  figure("speedup", "ratio"),
  { ...words("status", (row) => row.status), badge: true },
  { ...words("notes", (row) => row.notes), className: "notes" },
];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

class ResultTable {
  constructor(section) {
    this.section = section;
    this.search = section.querySelector("input");
    this.more = section.querySelector(".more");
    this.search.addEventListener("input", () => this.show(this.rows));
    this.more.addEventListener("click", () => this.show(this.rows, this.limit * 2));
    for (const column of COLUMNS) {
      const button = element("button", { type: "button", textContent: column.header });
      const header = element("th", { className: column.className ?? "" }, button);
      header.addEventListener("click", () => this.sortBy(column, header));
      section.querySelector("thead tr").append(header);
    }
  }

  sortBy(column, header) {
    this.direction = this.column === column ? -this.direction : 1;
    this.column = column;
    for (const other of header.parentNode.children) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", this.direction > 0 ? "ascending" : "descending");
    this.show(this.rows);
  }

  // What was not measured comes last in either direction.
  sorted(rows) {
    if (!this.column) return rows;
    const { value } = this.column;
    const { compare } = new Intl.Collator("en", { numeric: true });
    const order = (one, other) => (typeof one === "string" ? compare(one, other) : one - other);
    const known = rows.filter((row) => value(row) != null);
    known.sort((one, other) => this.direction * order(value(one), value(other)));
    return known.concat(rows.filter((row) => value(row) == null));
  }

  show(rows, limit = PAGE_ROWS) {
    Object.assign(this, { rows, limit });
    const plain = (text) => text.toLowerCase().replaceAll("×", "x");
    const wanted = plain(this.search.value).split(/\s+/).filter(Boolean);
    const matching = rows.filter((row) => {
      row.searchText ??= plain(COLUMNS.map((column) => column.text(row)).join(" "));
      return wanted.every((word) => row.searchText.includes(word));
    });
    const shown = this.sorted(matching).slice(0, limit);
    const cell = (row, { text, className = "", badge }) =>
      element(
        "td",
        { className },
        badge ? element("span", { className: `status ${text(row)}` }, text(row)) : text(row),
      );
    const body = element("tbody");
    for (const row of shown) body.append(element("tr", {}, ...COLUMNS.map((c) => cell(row, c))));
    this.section.querySelector("tbody").replaceWith(body);
    this.section.querySelector(".tally").textContent = `${shown.length} of ${matching.length} rows`;
    this.more.hidden = shown.length === matching.length;
  }
}
