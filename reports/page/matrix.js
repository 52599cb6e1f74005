// Operations and formats against backends and targets.

function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}

function countsIn(someRows, column) {
  const counts = {};
  for (const row of someRows) {
    const { kind } = row.cells[column.index];
    counts[kind] = (counts[kind] ?? 0) + 1;
  }
  return counts;
}

function countsButton(someRows, column, scope) {
  const counts = countsIn(someRows, column);
  const marks = Object.keys(KINDS).map((kind) => counts[kind] && mark(kind, number(counts[kind])));
  const isOdd = someRows.some((row) => row.odd?.includes(column));
  const click = () => showResults({ scope, column: column.index });
  return element(isOdd ? "td.odd" : "td", element("button.marks", { click }, marks));
}

// With one column there is room for a tile for each format, which shows its worst status.
function formatTiles(operation, byFormats) {
  const tiles = [...byFormats].map(([formats, someRows]) => {
    const counts = countsIn(someRows, columns[0]);
    const kinds = Object.keys(KINDS).filter((kind) => counts[kind]);
    const isPartial = kinds[0] === "passed" && kinds.length > 1;
    const tile = mark(kinds[0], [formats, isPartial && element("i", ` ${counts.passed}/${someRows.length}`)]);
    tile.title = kinds.map((kind) => `${counts[kind]} ${KINDS[kind].label}`).join(", ");
    return { rank: Object.keys(KINDS).indexOf(kinds[0]), node: element("button", { click: () => showResults({ scope: { operation, formats } }) }, tile) };
  });
  const nodes = tiles.sort((a, b) => a.rank - b.rank).map((tile) => tile.node);
  const list = element("div.marks");
  const more = paged(list, nodes, 24, (node) => node);
  return element("td.formats", list, more);
}

function operationBody(operation, someRows) {
  const byFormats = groupedBy(someRows, (row) => row.formats);
  const cells = columns.map((column) => countsButton(someRows, column, { operation }));
  if (columns.length === 1) {
    return element("tbody", element("tr", element("th", { scope: "row" }, operation), cells, formatTiles(operation, byFormats)));
  }
  const body = element("tbody");
  const toggle = element("button.toggle", { "aria-expanded": false, click: expand }, operation, element("small", counted(byFormats.size, "format")));
  function expand() {
    const open = toggle.getAttribute("aria-expanded") === "false";
    toggle.setAttribute("aria-expanded", open);
    const lines = [...(open ? byFormats : [])].map(([formats, members]) =>
      element("tr.format", element("th", { scope: "row" }, formats), columns.map((column) => countsButton(members, column, { operation, formats }))),
    );
    body.replaceChildren(body.firstChild, ...lines);
    toggle.focus();
  }
  body.append(element("tr", element("th", { scope: "row" }, toggle), cells));
  return body;
}

function matrixSection() {
  const legend = Object.entries(KINDS).map(([kind, { label }]) => mark(kind, label));
  const bodies = [...groupedBy(rows, (row) => row.operation)].map(([operation, someRows]) => operationBody(operation, someRows));
  const isSingle = columns.length === 1;
  const headings = ["Operation", ...columns.map(columnHeading), ...(isSingle ? ["Formats, the worst first"] : [])];
  return section(
    "matrix",
    "Operations and formats",
    element("p.marks", legend, peers.length > 0 && element("span.odd", "differs from its peers")),
    table(isSingle ? "table.matrix.single" : "table.matrix", headings, bodies),
  );
}

