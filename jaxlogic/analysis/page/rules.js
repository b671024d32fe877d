const form = document.getElementById("filters");
const mistake = model.classes ? "mistake" : "large error";
const record = model.classes ? share : figure;

function flags(rule) {
  return [rule.weak && `weak: ${rule.weak}`, rule.misstated && "fails for its rows", rule.drifted && "fails here"].filter(Boolean).flatMap((text) => [" ", element("span", { class: "flag" }, text)]);
}

function predictionOf(rule) {
  return model.classes ? rule.prediction : figure(rule.prediction);
}

const isList = model.form === "list";
// The worst record is the lowest share that is right, but the highest rate of a rare outcome, or mean.
const worstRecord = model.classes && !model.rare ? 1 : -1;
const ofRare = model.rare ? `rate of ${model.rare} ` : "";
const among = (rows) => (model.classes ? `of ${whole(rows)}` : `in ${counted(rows, "row")}`);
const quoted = (name) => (rule) => rule.quoted[name];

// The columns of the rules' table. Each sorts by the value that it shows, at first in its `order`.
const COLUMNS = [
  { key: isList ? "place" : "id", name: "Rule", order: 1, cell: (rule) => ruleLink(rule, String(rule.id)) },
  { key: "text", name: "If", order: 1, isWords: true, cell: (rule) => [element("span", { class: "lines" }, rule.text.replaceAll(" AND ", "\nAND ")), ...flags(rule)] },
  { key: "prediction", name: "Then", order: model.classes ? 1 : -1, isWords: Boolean(model.classes), cell: predictionOf },
  { key: "used", name: "Rows given", order: -1, cell: (rule) => whole(rule.used) },
  { key: "trained", name: `${ofRare}in training`, order: worstRecord, value: quoted("trained"), cell: (rule) => [record(rule.quoted.trained), " ", element("small", {}, among(rule.support))] },
  model.labelled && { key: "observed", name: `${ofRare}on these rows`, order: worstRecord, value: quoted("observed"), cell: (rule) => [record(rule.quoted.observed), " ", element("small", {}, rule.under ? among(rule.under) : "no row")] },
  model.labelled && { key: "mistakes", name: model.classes ? "Mistakes" : "Large errors", order: -1, cell: (rule) => whole(rule.mistakes) },
  model.labelled && !isList && { key: "given", name: `${ofRare}on those given it`, order: worstRecord, value: quoted("given"), cell: (rule) => record(rule.quoted.given) },
  { key: "sufficiency", name: "Sufficiency", order: 1, cell: (rule) => rule.sufficiency?.toFixed(2) },
].filter(Boolean).map((column) => ({ value: (rule) => rule[column.key], ...column, name: column.name[0].toUpperCase() + column.name.slice(1) }));

function ruleLink(rule, text = `Rule ${rule.id}`) {
  return element("a", { href: address({ view: "rows", rule: rule.id }, {}) }, text);
}

/** The matching rules in their order. Doubtful ones come by the rows at stake, and a list's from the top. */
function sortedRules(now) {
  const usual = isList && !now.flag ? "place" : "-used";
  const sort = COLUMNS.some(({ key }) => key === now.sort?.replace("-", "")) ? now.sort : usual;
  const [column, sign] = [COLUMNS.find(({ key }) => key === sort.replace("-", "")), sort.startsWith("-") ? -1 : 1];
  const order = column.isWords ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
  // Empty cells come last in either direction.
  const compare = (a, b) => (column.value(a) === null) - (column.value(b) === null) || sign * order(column.value(a), column.value(b)) || a.id - b.id;
  return [matchingRules(now).sort(compare), column, sign];
}

function fill(name, all, options, chosen) {
  const entries = [["", all], ...options.map((option) => (Array.isArray(option) ? option : [option, option]))];
  form.elements[name].replaceChildren(...entries.map(([value, text]) => element("option", { value }, String(text))));
  form.elements[name].value = chosen ?? "";
}

function showRules(now) {
  const distinct = (items) => [...new Set(items)].sort(new Intl.Collator("en", { numeric: true }).compare);
  const conditions = model.conditions.filter((condition) => !now.column || condition.columns.includes(now.column));
  if (form.elements.q.value !== (now.q ?? "")) form.elements.q.value = now.q ?? "";
  fill("column", "any", distinct(model.conditions.flatMap((condition) => condition.columns)), now.column);
  fill("condition", "any", distinct(conditions.map((condition) => condition.text)), now.condition);
  fill("outcome", "any", distinct(model.rules.map(outcomeOf)), now.outcome);
  fill("cluster", "any", distinct(model.rules.map((rule) => rule.cluster).filter(Boolean)), now.cluster);
  fill("flag", "all rules", Object.entries(FLAGS), now.flag);
  form.elements.condition.parentElement.classList.toggle("whole", Boolean(now.condition));
  document.getElementById("rules-heading").textContent = heading("Rules", now);

  const [rules, sorted, sign] = sortedRules(now);
  const total = (field) => rules.reduce((sum, rule) => sum + rule[field], 0);
  const rows = element("a", { href: address({ view: "rows", sort: "" }) }, counted(total("used"), "row"));
  const wrong = model.labelled ? [", with ", element("a", { href: address({ view: "rows", sort: "", mistakes: 1 }) }, counted(total("mistakes"), mistake))] : [];
  document.getElementById("found").replaceChildren(`${whole(rules.length)} of ${counted(model.rules.length, "rule")}, given to `, rows, ...wrong, ".");

  const headings = COLUMNS.map((column) => {
    const next = column === sorted ? -sign : column.order;
    const link = element("a", { href: address({ sort: next > 0 ? column.key : `-${column.key}` }), id: `sort-${column.key}` }, column.name);
    return element("th", { scope: "col", class: column.isWords ? "" : "n", "aria-sort": column !== sorted ? "none" : sign > 0 ? "ascending" : "descending" }, link);
  });
  const cell = (rule, { key, name, isWords, cell }) => element("td", { class: key === "text" ? "rule" : isWords ? "" : "n", "data-name": key === "text" ? "" : name }, cell(rule));
  const [shown, links] = paged(rules, 50);
  const lines = shown.map((rule) => element("tr", {}, COLUMNS.map((column) => cell(rule, column))));
  const table = element("table", { id: "rule-table", class: "stack sortable" }, element("thead", {}, element("tr", {}, headings)), element("tbody", {}, lines));
  document.getElementById("rule-list").replaceChildren(rules.length ? table : element("p", {}, "No rule passes these filters."), links || "");
}

function membersOf({ outcome, words }) {
  const summary = element("summary", {}, `Argues for ${outcome}, with ${counted(words.length, "word")}: ${words.slice(0, 12).join(", ")}${words.length > 12 ? ", \u2026" : ""}`);
  return element("details", {}, summary, words.join(", "));
}

function ruleCard(rule) {
  const line = (name, ...text) => [element("dt", {}, name), element("dd", {}, ...text)];
  const { stated, trained, low, high, observed, given, givenLow, givenHigh } = rule.quoted;
  const between = (from, to) => (from === null ? "" : ` (95% interval ${record(from)} to ${record(to)})`);
  const of = (value, rows) => `${model.rare ? `${model.rare} in` : model.classes ? "Right for" : "Mean"} ${record(value)} ${model.classes ? "of" : "over"} the ${whole(rows)}`;
  const satisfy = isList ? `reach this rule${rule.atoms.length ? " and satisfy it" : ""}` : "satisfy it";
  const groups = new Set(rule.atoms.map((at) => model.conditions[at].group).filter(Boolean));
  const chance = model.classes && `, with a stated chance of ${share(stated)}${model.rare ? ` for ${model.rare}` : ""}${model.intervalIsOfStated ? between(low, high) : ""}`;
  return element(
    "dl",
    { class: "card", id: "rule-card" },
    line("If", element("span", { class: "rule" }, rule.text), flags(rule)),
    line("Then", `${model.target} is `, element("b", {}, predictionOf(rule)), chance),
    line("In training", `${of(trained, rule.support)} training rows that ${satisfy}${model.intervalIsOfStated ? "" : between(low, high)}${model.classes ? "" : `, with a spread of ${figure(rule.spread)}`}`),
    rule.basis ? line("Those rows", rule.basis) : [],
    model.labelled && !isList ? line("On these rows", rule.under ? `${of(observed, rule.under)} that satisfy it, whichever rule they got` : "None satisfies it") : [],
    model.labelled && rule.used ? line(isList ? "On these rows" : "On those given it", `${of(given, rule.used)} that ${isList ? satisfy : "get it"}${between(givenLow, givenHigh)}, where it states ${record(stated)}`) : [],
    rule.sufficiency === null ? [] : line("Sufficiency", `${rule.sufficiency.toFixed(2)}, where 1 means that the rule says all that the network knew`),
    rule.cluster ? line("Cluster", element("a", { href: address({ view: "rules", cluster: rule.cluster }, {}) }, `Cluster ${rule.cluster}`)) : [],
    [...groups].flatMap((name) => line(name, membersOf(model.groups[name]))),
  );
}
