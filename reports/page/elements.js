// Builds elements. Strings only ever become text nodes or attribute values, and never markup.

// `name` is a tag with classes, as in "span.mark.pass".
function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node || typeof child === "string") node.append(child);
    else if (child) setAttributes(node, child);
  }
  return node;
}

function setAttributes(node, attributes) {
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(key, value);
    else node.setAttribute(key, value);
  }
}

const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function section(id, title, ...children) {
  return element("section", { id }, element("h2", title), children);
}

// Leaves out the pairs that have no value.
function definitions(name, pairs) {
  const filled = pairs.filter(([, value]) => value && value.length !== 0);
  return element(name, filled.map(([term, value]) => element("div", element("dt", term), element("dd", value))));
}

function table(name, headings, ...bodies) {
  const head = element("thead", element("tr", headings.map((heading) => element("th", { scope: "col" }, heading))));
  return element("div.scrolls", element(name, head, bodies));
}

// Its content is built when it is first opened.
function disclosure(summary, build) {
  const node = element("details", element("summary", summary));
  node.addEventListener("toggle", () => node.append(build()), { once: true });
  return node;
}

// Shows `step` items, and more at the press of a button.
function paged(container, items, step, build) {
  let shown = 0;
  const button = element("button.more", { click: showMore });
  function showMore() {
    container.append(...items.slice(shown, shown + step).map(build));
    shown += step;
    button.hidden = shown >= items.length;
    button.textContent = `Show ${Math.min(step, items.length - shown)} more of ${number(items.length)}`;
  }
  showMore();
  return button;
}

// A case id may break after each slash.
const caseName = (id) => element("span.id", id.split(/(?<=\/)/).map((part) => [part, element("wbr")]));

