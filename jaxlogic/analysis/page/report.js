"use strict";
const table = document.getElementById("rule-table");
const rows = [...table.tBodies[0].rows];
const headers = [...table.tHead.rows[0].cells];
const search = document.getElementById("search");
const texts = rows.map((row) => `${row.cells[0].textContent} ${row.cells[1].textContent}`.toLowerCase());

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  rows.forEach((row, at) => { row.hidden = !words.every((word) => texts[at].includes(word)); });
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("found").textContent = `${shown} of ${rows.length} shown`;
}

function sortBy(header) {
  const numeric = header.classList.contains("n");
  const before = header.getAttribute("aria-sort");
  const rising = before ? before === "descending" : !numeric;
  headers.forEach((other) => other.removeAttribute("aria-sort"));
  header.setAttribute("aria-sort", rising ? "ascending" : "descending");
  const keyed = rows.map((row) => {
    const cell = row.cells[header.cellIndex];
    return [numeric ? parseFloat(cell.dataset.value) : cell.textContent, row];
  });
  const order = numeric ? (a, b) => a - b : new Intl.Collator(undefined, { numeric: true }).compare;
  // Empty cells come last in either direction.
  keyed.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || (rising ? order(a, b) : order(b, a)) || 0);
  table.tBodies[0].append(...keyed.map(([, row]) => row));
}

search.addEventListener("input", filter);
headers.forEach((header) => header.querySelector("button").addEventListener("click", () => sortBy(header)));
filter();
