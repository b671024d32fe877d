// Elements are built from text nodes alone, so no value in the data can become markup.
function element(tag, properties, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) made.setAttribute(name, value);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

function whole(value) {
  return value.toLocaleString("en-US");
}

function figure(value) {
  if (value === null) return "";
  return value.toLocaleString("en-US", Math.abs(value) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 });
}

function share(value) {
  if (value === null) return "";
  if (value > 0.999 && value < 1) return ">99.9%";
  return value > 0 && value < 0.001 ? "<0.1%" : `${(100 * value).toFixed(1)}%`;
}

function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

let isPrinting = false;
const MOST_PRINTED = 500;

/** One page of some items, and the links to its neighbours. On paper, all of them if they are few enough. */
function paged(items, size) {
  if (isPrinting && items.length <= MOST_PRINTED) return [items, false];
  const last = Math.max(Math.ceil(items.length / size), 1);
  const page = Math.min(Math.max(parseInt(state().page, 10) || 1, 1), last);
  const shown = items.slice((page - 1) * size, page * size);
  if (isPrinting) {
    const first = (page - 1) * size + 1;
    return [shown, element("p", { class: "warning" }, `Only ${whole(first)} to ${whole(first + shown.length - 1)} of these ${whole(items.length)} are printed. Filter them to ${MOST_PRINTED} or fewer to print them all.`)];
  }
  const link = (to, text) => to >= 1 && to <= last && element("a", { href: address({ page: to }), id: text.replace(" ", "-") }, text);
  const links = element("p", { class: "tools" }, link(page - 1, "Previous page"), element("span", {}, `Page ${whole(page)} of ${whole(last)}`), link(page + 1, "Next page"));
  return [shown, last > 1 && links];
}

/** As in `jaxlogic explain`, a text that a spreadsheet would run as a formula gets an apostrophe. */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const safe = /^(?![-+]?[\d.]+$)(\s*[-+=@]|[\t\r])/.test(value) ? `'${value}` : value;
  return `"${safe.replaceAll('"', '""')}"`;
}

function download(name, lines) {
  const text = lines.map((line) => `${line.map(csvCell).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...text], { type: "text/csv" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/** A text with its cited words marked. Each mark is followed by the outcome that it argues for. */
function marked(text, marks, rule) {
  const letters = Array.from(text); // Positions count characters, as Python does.
  const pieces = [];
  let done = 0;
  for (const [, start, end, place] of marks.toSorted((a, b) => a[1] - b[1] || b[2] - a[2])) {
    if (start < done) continue;
    const { text: condition, arguesFor, isTelling, isAbsence } = model.conditions[rule.atoms[place]];
    const against = model.classes && arguesFor !== null && arguesFor !== rule.prediction;
    const note = element("sup", {}, `#${conditionNumber(rule, place)}${arguesFor === null ? "" : `, ${rule.hasNoReason && !isTelling ? "weakly " : ""}for ${arguesFor}`}`);
    pieces.push(letters.slice(done, start).join(""), element("mark", { class: [against && "against", isAbsence && "tolerated"].filter(Boolean).join(" "), title: condition }, letters.slice(start, end).join("")), note);
    done = end;
  }
  return [...pieces, letters.slice(done).join("")];
}

/** A condition's number in a row's explanation, where absences come last. */
function conditionNumber(rule, place) {
  const isAbsence = (at) => model.conditions[rule.atoms[at]].isAbsence;
  return [...rule.atoms.keys()].sort((a, b) => isAbsence(a) - isAbsence(b)).indexOf(place) + 1;
}
