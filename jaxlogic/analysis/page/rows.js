function cellOf(column, row) {
  return column.values[column.codes[row]];
}

let conditionBytes;

/** Whether a row satisfies a condition of a book or a list. */
function holds(row, condition) {
  conditionBytes ??= atob(rowData().holds);
  const width = Math.ceil(model.conditions.length / 8);
  return Boolean((conditionBytes.charCodeAt(row * width + (condition >> 3)) >> (condition & 7)) & 1);
}

function ruleItem(rule, ...more) {
  const figures = model.classes ? `${predictionOf(rule)}, ${share(rule.quoted.stated)}${model.rare ? ` for ${model.rare}` : ""}` : predictionOf(rule);
  return element("li", {}, ruleLink(rule), ` (${figures}) `, ...more);
}

/** Why a row has this rule and no other: the rules above it in a list, or its other true rules in a book. */
function otherRules(row, rule) {
  const fails = (other) => other.atoms.filter((at) => !holds(row, at));
  const text = (conditions) => element("span", { class: "rule" }, conditions.map((at) => model.conditions[at].text).join("; "));
  const others = isList ? model.rules.slice(0, rule.place - 1) : model.rules.filter((other) => other !== rule && other.atoms.length && !fails(other).length);
  if (!others.length) return false;
  const opposed = others.filter((other) => outcomeOf(other) !== outcomeOf(rule)).length;
  const title = `${isList ? `It misses the ${counted(others.length, "rule")} above` : `It also satisfies ${counted(others.length, "other rule")}`}${opposed ? `, ${whole(opposed)} ${model.classes ? "for another outcome" : "on the other side of the mean"}` : ""}`;
  const why = !isList && element("p", { class: "key" }, `A row gets a true rule whose figure is near the network's belief, and whose other rows the network believes to be alike. That likeness is the rule's sufficiency; this rule's is ${rule.sufficiency?.toFixed(2) ?? "unknown"}.`);
  const items = others.map((other) => (isList ? ruleItem(other, "needs ", text(fails(other))) : ruleItem(other, text(other.atoms), other.sufficiency === null ? "" : `; sufficiency ${other.sufficiency.toFixed(2)}`)));
  return element("details", { class: "others", ...(isPrinting && { open: "" }) }, element("summary", {}, title), why, element("ul", {}, items));
}

/** The rules further down a list that are also true of a row. */
function laterRules(row, rule) {
  const later = model.rules.slice(rule.place).filter((other) => other.atoms.length && other.atoms.every((at) => holds(row, at)));
  if (!later.length) return false;
  const title = `It also satisfies ${counted(later.length, "later rule")}, but the first true rule wins`;
  const items = later.map((other) => ruleItem(other, element("span", { class: "rule" }, other.text)));
  return element("details", { class: "others later", ...(isPrinting && { open: "" }) }, element("summary", {}, title), element("ul", {}, items));
}

function beliefOf(row, rule) {
  const belief = rowData().beliefs[row];
  if (!model.classes) return `The network alone predicts ${figure(belief)}.`;
  return `The network alone believes ${share(belief)} for ${model.rare ?? rule.prediction}, and the rule states ${share(rule.quoted.stated)}.`;
}

function rowCard(row, withRule) {
  const data = rowData();
  const rule = model.rules[data.rules[row]];
  const conditions = rule.atoms.map((at) => model.conditions[at]);
  const cited = (column) => conditions.filter((condition) => condition.columns.includes(column.name));
  const actual = data.actual && [", and was ", element("b", {}, model.classes ? cellOf(data.actual, row) : Number(cellOf(data.actual, row)).toLocaleString("en-US", { maximumSignificantDigits: 15 })), " ", data.missed[row] === 1 && element("span", { class: "flag" }, mistake)];
  const cells = data.columns.filter((column) => !column.isText).sort((a, b) => cited(b).length - cited(a).length);
  return element(
    "article",
    { class: "card" },
    element("p", {}, element("b", {}, `${data.labelName} ${data.labels[row]}${data.ids ? `, ${data.ids.name} ${cellOf(data.ids, row) ?? "(missing)"}` : ""}`), `: ${model.target} was predicted as `, element("b", {}, predictionOf(rule)), actual || [], data.referred?.[row] === 1 && [" ", element("span", { class: "flag" }, "referred")], data.far[row] === 1 && [" ", element("span", { class: "flag" }, "weak: far from the network's belief")],
      Object.entries(data.unfamiliar).filter(([, rows]) => rows.includes(row)).flatMap(([mark]) => [" ", element("span", { class: "flag" }, `weak: ${mark}`)])),
    rule.hasNoReason && element("p", { class: "warning" }, "No reason was found: no word of the text clearly argues for the prediction."),
    (withRule || data.wording || rule.weak) && element("p", { class: "rule" }, ruleLink(rule), ` ${data.wording ? cellOf(data.wording, row) : rule.text}`, flags(rule)),
    element("p", {}, cells.flatMap((column) => [element("span", { class: cited(column).length ? "item cited" : "item" }, element("small", {}, column.name), ` ${cellOf(column, row) ?? "(missing)"}`), " "])),
    data.columns.filter((column) => column.isText).map((column) => element("p", { class: "text" }, element("small", {}, `${column.name} `), marked(cellOf(column, row) ?? "(missing)", data.marks[row].filter(([name]) => name === column.name), rule))),
    element("p", { class: "key belief" }, beliefOf(row, rule)),
    data.holds !== null && (model.card ? choiceOf : otherRules)(row, rule),
    isList && laterRules(row, rule),
  );
}

/** The rows that pass the filters of a state. An id is found by any part of it, unless one matches whole. */
function matchingRows(now) {
  const data = rowData();
  const rules = new Set(matchingRules(now));
  const rows = (model.slices[now.slice - 1]?.members ?? [...data.rules.keys()]).filter((row) => rules.has(model.rules[data.rules[row]]));
  const wanted = now.find?.trim().toLowerCase();
  if (!wanted) return rows;
  const idOf = (row) => (data.ids && cellOf(data.ids, row)?.toLowerCase()) ?? "";
  const named = rows.filter((row) => idOf(row) === wanted);
  return named.length ? named : rows.filter((row) => data.labels[row].toLowerCase() === wanted.replace(/^(line|row) +/, "") || idOf(row).includes(wanted));
}

/** The mistakes among some rows, with the surest, or the largest, first. */
function mistakesAmong(rows) {
  const data = rowData();
  const ruleOf = (row) => model.rules[data.rules[row]];
  const badness = (row) => (model.classes ? ruleOf(row).stated : Math.abs(ruleOf(row).prediction - cellOf(data.actual, row)));
  return rows.filter((row) => data.missed[row]).sort((a, b) => badness(b) - badness(a));
}

function downloadRows(rows) {
  const data = rowData();
  const columns = [...(data.ids ? [data.ids] : []), ...(data.actual ? [{ name: `actual ${model.target}`, ...data.actual }] : []), ...data.columns];
  const line = (row) => {
    const rule = model.rules[data.rules[row]];
    return [data.labels[row], rule.id, data.wording ? cellOf(data.wording, row) : rule.text, rule.prediction, ...(data.missed ? [data.missed[row] === 1] : []), ...columns.map((column) => cellOf(column, row))];
  };
  const names = ["row", "rule_id", "rule", "prediction", ...(data.missed ? [mistake.replace(" ", "_")] : [])];
  download("rows.csv", [[...names, ...columns.map((column) => column.name)], ...rows.map(line)]);
}

/** What the colours and the small notes in a text mean. */
function markKey() {
  const sample = (kind, text) => element("mark", { class: kind }, text);
  const colours = [sample("", "Yellow"), " words meet a condition of the rule", model.classes ? [", and ", sample("against", "blue"), " ones argue against its prediction"] : [], ". An ", sample("tolerated", "underlined"), " word belongs to a group of which the rule allows a few. "];
  return element("p", { class: "key", id: "mark-key" }, colours.flat(), "After each come its condition (#1 is the rule's first) and the outcome that it argues for.");
}

function showRows(asked) {
  // A row is looked for among all rows, whichever rule or slice was open.
  const now = asked.find?.trim() ? { find: asked.find, mistakes: asked.mistakes } : asked;
  const single = now.rule && model.rules.find((rule) => String(rule.id) === now.rule);
  const onlyMistakes = Boolean(now.mistakes) && model.labelled;
  const finder = document.getElementById("finder");
  const parts = [single && ruleCard(single)];
  document.getElementById("rows-heading").textContent = heading(onlyMistakes ? (model.classes ? "Mistakes" : "Large errors") : "Rows", now);
  finder.hidden = !rowData();
  if (finder.elements.find.value !== (now.find ?? "")) finder.elements.find.value = now.find ?? "";
  if (rowData()) {
    const all = matchingRows(now);
    const mistakes = model.labelled ? mistakesAmong(all) : [];
    const rows = onlyMistakes ? mistakes : all;
    const tab = (text, only) => element("a", { href: address({ mistakes: only }), id: `tab-${only}`, "aria-current": onlyMistakes === Boolean(only) }, text);
    const button = element("button", { type: "button" }, "Download these rows as CSV");
    button.addEventListener("click", () => downloadRows(rows));
    const [shown, links] = paged(rows, 25);
    const order = onlyMistakes && rows.length > 1 && element("span", {}, model.classes ? "The surest come first." : "The largest come first.");
    parts.push(element("p", { class: "tools" }, tab(counted(all.length, "row"), ""), model.labelled && tab(counted(mistakes.length, mistake), 1), order, button));
    if (shown.some((row) => rowData().marks?.[row].length)) parts.push(markKey());
    if (onlyMistakes && !model.classes) parts.push(element("p", { class: "key" }, `An error is large if it exceeds ${figure(model.largeError)}, about twice the typical error of these rows.`));
    if (now.find?.trim() && !all.length) {
      const cause = model.isSample ? "It holds only a sample of the rows that it was given, and no others" : "It holds only the rows that it was given";
      parts.push(element("p", { class: "warning", id: "absent" }, `No such row is in this report. ${cause}, so a training row is absent from a report on held-out rows.`));
    }
    parts.push(...shown.map((row) => rowCard(row, !single)), links);
  } else {
    parts.push(element("p", {}, "This report was made without its rows."));
  }
  document.getElementById("row-list").replaceChildren(...parts.filter(Boolean));
}
