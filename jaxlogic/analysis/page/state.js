"use strict";
// What the page shows follows from its address alone, so that Back works and a link can be sent.
const model = JSON.parse(document.getElementById("model-data").textContent);
let parsedRows;

/** The rows are parsed when they are first needed, so that the page opens at once. */
function rowData() {
  if (parsedRows === undefined) parsedRows = JSON.parse(document.getElementById("row-data").textContent);
  return parsedRows;
}

function state() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** The address of the present state with some changes. Any change goes back to the first page. */
function address(changes, from = state()) {
  const entries = Object.entries({ ...from, page: "", ...changes }).filter(([, value]) => value !== "");
  return `#${new URLSearchParams(entries)}`;
}

function escaped(text) {
  return text.replace(/[.*+?^${}()|[\]\\/]/g, "\\$&");
}

/** A query's parts between the word "and", unless that word belongs to a known condition. */
function partsOf(query, known) {
  const pieces = query.trim().replace(/\s+/g, " ").toLowerCase().split(/ and(?: |$)/);
  const parts = [];
  while (pieces.length) {
    const last = pieces.findLastIndex((_, at) => known.includes(pieces.slice(0, at + 1).join(" and ")));
    parts.push(pieces.splice(0, Math.max(last, 0) + 1).join(" and "));
  }
  return parts;
}

/** Words match from their start, so that Male is not Female. Numbers match whole, so that 5 is neither 5.2 nor 2.5. */
function patternOf(text) {
  return `${/^\d/.test(text) ? "(?<!\\d[.,])" : ""}${escaped(text)}${/\d$/.test(text) ? "(?![.,]?\\d)" : ""}`;
}

/** A rule's number matches that rule, and a whole condition itself. */
function searchFor(query) {
  const number = /^\s*(?:rule\s*#?|#)\s*(\d+)\s*$/i.exec(query);
  if (number) return (rule) => rule.id === Number(number[1]);
  const known = model.conditions.map((condition) => condition.text.toLowerCase());
  const tests = partsOf(query, known).map((part) => {
    const spaced = known.includes(part) ? part : part.replace(/(?<=[^\s<>=!])\s*(?:([<>!]=?)|==?)\s*/u, (_, op) => ` ${op ?? "="} `).trim();
    if (known.includes(spaced)) return (rule) => rule.atoms.some((at) => known[at] === spaced);
    const pieces = /[=<>]/.test(part) ? [[part, spaced]] : part.split(" ").map((word) => [word]);
    const patterns = pieces.map((forms) => new RegExp(`(^|[^\\p{L}\\p{N}!<>])(${forms.map(patternOf).join("|")})`, "iu"));
    return (rule) => {
      const own = rule.atoms.flatMap((at) => [known[at], ...model.conditions[at].words]);
      const text = [rule.text, rule.prediction, ...own].join("\n");
      return patterns.every((pattern) => pattern.test(text));
    };
  });
  return (rule) => tests.every((test) => test(rule));
}

const meanPrediction = model.rules.reduce((sum, rule) => sum + rule.used * rule.prediction, 0) / model.rows;

function outcomeOf(rule) {
  if (model.classes) return rule.prediction;
  return rule.prediction > meanPrediction ? "above the mean" : "up to the mean";
}

/** The rules that pass the filters of a state. */
function matchingRules(now) {
  const has = (test) => (rule) => rule.atoms.some((at) => test(model.conditions[at]));
  const tests = [
    now.rule && ((rule) => String(rule.id) === now.rule),
    now.q && searchFor(now.q),
    now.column && has((condition) => condition.columns.includes(now.column)),
    now.condition && has((condition) => condition.text === now.condition),
    now.outcome && ((rule) => outcomeOf(rule) === now.outcome),
    now.cluster && ((rule) => String(rule.cluster) === now.cluster),
    now.flag && ((rule) => (now.flag === "doubt" ? rule.weak || rule.fails : rule[now.flag])),
  ].filter(Boolean);
  return model.rules.filter((rule) => tests.every((test) => test(rule)));
}

const FLAGS = {
  weak: "weak rules",
  ...(model.labelled && { misstated: "rules that fail for their rows", drifted: "rules whose record has changed", fails: "rules that fail in either way", doubt: "weak or failing rules" }),
};

/** A view's heading, which names every filter in force. */
function heading(what, now) {
  const filters = [
    now.rule && `rule ${now.rule}`,
    FLAGS[now.flag],
    now.q && `search \u201c${now.q}\u201d`,
    now.column && `column ${now.column}`,
    now.condition && `condition ${now.condition}`,
    now.outcome && `predicting ${now.outcome}`,
    now.cluster && `cluster ${now.cluster}`,
    ...(what === "Rules" ? [] : [model.slices[now.slice - 1] && `slice ${model.slices[now.slice - 1].rule}`, now.find && `finding \u201c${now.find}\u201d`]),
  ].filter(Boolean);
  return filters.length ? `${what}: ${filters.join("; ")}` : what;
}
