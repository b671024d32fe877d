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

/** One page of some items, and the links to its neighbours. */
function paged(items, size) {
  const last = Math.max(Math.ceil(items.length / size), 1);
  const page = Math.min(Math.max(parseInt(state().page, 10) || 1, 1), last);
  const link = (to, text) => to >= 1 && to <= last && element("a", { href: address({ page: to }), id: text.replace(" ", "-") }, text);
  const links = element("p", { class: "tools" }, link(page - 1, "Previous page"), element("span", {}, `Page ${whole(page)} of ${whole(last)}`), link(page + 1, "Next page"));
  return [items.slice((page - 1) * size, page * size), last > 1 && links];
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

/** A text with these words and phrases marked. */
function marked(text, words) {
  if (!words.length) return [text];
  const options = [...words].sort((a, b) => b.length - a.length).map((word) => escaped(word).replaceAll(" ", "\\s+"));
  const pattern = new RegExp(`((?<![\\p{Script=Latin}\\p{N}'])(?:${options.join("|")})(?![\\p{Script=Latin}\\p{N}']))`, "iu");
  return text.split(pattern).map((piece, at) => (at % 2 ? element("mark", {}, piece) : piece));
}
