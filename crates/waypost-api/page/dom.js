// Builds elements. A string only ever becomes a text node, so registered text stays text.

export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") element.onclick = value;
    else if (value) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

/** A heading that starts with "!" is for a column that must not wrap. */
export function table(headings, rows) {
  const labels = headings.map((heading) => heading.replace(/^!/, ""));
  const cell = (content, at) =>
    el("td", { "data-label": labels[at], class: headings[at].startsWith("!") && "short" }, content);
  const head = el("tr", {}, labels.map((label) => el("th", { scope: "col" }, label)));
  const body = rows.map((row) => el("tr", {}, row.map(cell)));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, body));
}

export function section(id, title, ...children) {
  return el("section", { id, tabindex: "-1", "data-key": id }, el("h2", {}, title), ...children);
}

/** Replaces only the parts that differ, so that focus and selected text survive an update. */
export function show(parent, parts) {
  const key = document.activeElement?.dataset.key;
  parts.forEach((part, at) => {
    const old = parent.children[at];
    if (!old) parent.append(part);
    else if (!old.isEqualNode(part)) old.replaceWith(part);
  });
  while (parent.children.length > parts.length) parent.lastElementChild.remove();
  if (key && !parent.contains(document.activeElement)) {
    parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
  }
}
