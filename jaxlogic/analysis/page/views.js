let shownPlace, shownAddress;

function show({ isTyped = false } = {}) {
  const now = state();
  const view = ["rules", "clusters", "rows"].includes(now.view) ? now.view : "summary";
  const focused = document.activeElement.id;
  if (view === "rules") showRules(now);
  if (view === "rows") showRows(now);
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== view;
  for (const link of document.querySelectorAll("nav a")) link.setAttribute("aria-current", link.dataset.view === (now.rule ? "rules" : view === "rows" && now.mistakes ? "mistakes" : view));
  // The keyboard goes on from where it was, or from the top of what is new.
  const place = [view, now.rule, now.page].join();
  if (history.state && location.hash !== shownAddress) {
    const links = [...document.querySelectorAll("section:not([hidden]) a")];
    links.find((link) => link.getAttribute("href") === history.state.followed)?.focus({ preventScroll: true });
    scrollTo(0, history.state.scrolled);
  } else if (shownPlace && place !== shownPlace && !isTyped) {
    document.getElementById(view).focus({ preventScroll: true });
    scrollTo(0, 0);
  } else if (focused) {
    document.getElementById(focused)?.focus({ preventScroll: true });
  }
  [shownPlace, shownAddress] = [place, location.hash];
}

// Each entry of the history keeps the reader's place, since its view is built anew on the way back.
function keepPlace() {
  if (location.hash === shownAddress && !isPrinting) history.replaceState({ scrolled: scrollY, followed: document.activeElement.getAttribute("href") }, "");
}

function showOnPaper(wanted) {
  isPrinting = wanted;
  show();
}

history.scrollRestoration = "manual";
for (const event of ["click", "scrollend", "pagehide"]) addEventListener(event, keepPlace, true);
addEventListener("beforeprint", () => showOnPaper(true));
addEventListener("afterprint", () => showOnPaper(false));

for (const filters of document.forms) {
  filters.addEventListener("submit", (event) => event.preventDefault());
  filters.addEventListener("input", ({ target }) => {
    // A customer is looked for among all rows, and not only among the mistakes.
    const cleared = { column: { condition: "" }, find: { mistakes: "" } }[target.name];
    const next = address({ [target.name]: target.value, ...cleared });
    // One search is one step back, however many letters it has.
    keepPlace();
    history[target.type === "search" && state()[target.name] ? "replaceState" : "pushState"](null, "", next);
    show({ isTyped: true });
  });
}
document.getElementById("download-rules").addEventListener("click", () => {
  const fields = { rule_id: "id", rule: "text", prediction: "prediction", rows_given: "used", training_rows: "support", training_record: "trained", sufficiency: "sufficiency", weak: "weak", cluster: "cluster" };
  if (model.labelled) Object.assign(fields, { rows_here: "under", record_here: "observed", mistakes: "mistakes", fails: "fails", stated: "stated", observed_given: "given" });
  const line = (rule) => [...Object.values(fields).map((field) => rule[field]), ...(model.rare ? [rule.quoted.trained] : [])];
  download("rules.csv", [[...Object.keys(fields), ...(model.rare ? [`training_rate_${model.rare}`] : [])], ...sortedRules(state())[0].map(line)]);
});
addEventListener("hashchange", () => show());
show();
