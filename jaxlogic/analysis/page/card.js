/** The gap between a row's points and a rule's. With more than two outcomes it is the cross-entropy. */
function distanceOf(points, aims) {
  if (points.length === 1) return Math.abs(points[0] - aims[0]);
  const weights = points.map((own) => Math.round(1000 * Math.exp((own - Math.max(...points)) / 100)));
  return Math.floor(weights.reduce((sum, weight, at) => sum - weight * aims[at], 0) / weights.reduce((a, b) => a + b));
}

function scoreOf(points) {
  if (model.card.step) return figure(points[0] * model.card.step);
  if (!model.classes) return figure(Math.exp(points[0] / 100));
  const all = points.length === 1 ? [0, points[0]] : points;
  const at = points.length === 1 ? 1 : all.indexOf(Math.max(...all));
  return `${share(1 / all.reduce((sum, own) => sum + Math.exp((own - all[at]) / 100), 0))} for ${model.classes[at]}`;
}

/** The sums by which a row got its rule, so that a reviewer can redo the choice by hand. */
function choiceOf(row, rule) {
  const isTrue = (item) => item.atoms.every((at) => holds(row, at));
  const terms = model.card.terms.filter(isTrue);
  const points = terms.reduce((sums, term) => sums.map((sum, at) => sum + term.points[at]), terms[0].points.map(() => 0));
  const offers = model.rules.map((other, at) => ({ other, aims: model.card.aims[at], charge: model.card.charges[at], distance: distanceOf(points, model.card.aims[at]) }));
  const sums = offers.filter(({ other, charge }) => charge !== null && isTrue(other)).sort((a, b) => a.distance + a.charge - b.distance - b.charge);
  const cell = (name, value) => element("td", { class: "n", "data-name": name }, String(value));
  const head = (first, ...names) => element("thead", {}, element("tr", {}, element("th", { scope: "col" }, first), names.map((name) => element("th", { scope: "col", class: "n" }, name))));
  const termLine = (text, own) => element("tr", {}, element("td", { class: "rule" }, text), cell("Points", own.join(", ")));
  const sumLine = ({ other, aims, charge, distance }) => element("tr", {}, element("td", { class: "rule" }, ruleLink(other), ` ${other.text} `, other === rule && element("span", { class: "flag" }, "won")), cell("Points", aims.join(", ")), cell("Distance", distance), cell("Charge", charge), cell("Sum", distance + charge));
  const pointsName = points.length === 1 ? "Points" : `Points for ${model.classes.join(", ")}`;
  return element(
    "details",
    { class: "others", ...(isPrinting && { open: "" }) },
    element("summary", {}, `${points.length === 1 ? `The scorecard gives it ${counted(points[0], "point")}, which is` : "Its points are"} a score of ${scoreOf(points)}. ${sums.length === 1 ? "No other rule is true of it" : `Of its ${sums.length} true rules, this one has the least distance plus charge`}`),
    element("table", { class: "stack terms" }, head("True terms", pointsName), element("tbody", {}, terms.map((term) => termLine(term.text, term.points))), element("tfoot", {}, termLine("All together", points))),
    element("table", { class: "stack sums" }, head("True rules", pointsName, "Distance", "Charge", "Sum"), element("tbody", {}, sums.map(sumLine))),
  );
}
