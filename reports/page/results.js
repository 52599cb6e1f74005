// Every case, filtered and searched. Only a page of rows is ever in the document.

const ROWS_PER_PAGE = 50;

function choice(id, name, options) {
  const nodes = options.map(([value, text]) => element("option", { value }, text));
  return element("select", { id, "aria-label": name, change: () => applyFilters() }, nodes);
}

const searchBox = element("input", {
  id: "search",
  type: "search",
  placeholder: "Search ids, causes, kernels and reasons; * stands for any text",
  "aria-label": "Search",
  input: () => applyFilters(),
});
const statusChoice = choice("status", "Status", [
  ["", "Any status"],
  ...Object.entries(KINDS).map(([kind, { sign, label }]) => [kind, `${sign} ${label}`]),
  ["varying", "varying between launches"],
  ...(peers.length > 0 ? [["differing", "≠ differing between peers"]] : []),
]);
const columnChoice = choice("column", "Backend", [["", "Any backend"], ...columns.map((column) => [column.index, column.label])]);
const matchCount = element("p.aside", { id: "matches", role: "status" });
const resultList = element("div", { id: "list" });
let narrowing = {}; // by a click in the matrix or on a finding

function containsInOrder(text, pieces) {
  let from = 0;
  return pieces.every((piece) => {
    const at = text.indexOf(piece, from);
    from = at + piece.length;
    return at >= 0;
  });
}

// A test of a row in one column. Texts are shared between results, so each is searched once.
function wordTest(word) {
  const pieces = word.split("*");
  const has = (text) => containsInOrder(text.toLowerCase(), pieces);
  const known = new Map();
  const once = (key, text) => known.get(key) ?? known.set(key, has(text)).get(key);
  return (row, cell) =>
    has(row.id) || once(cell.status, cell.status) || once(cell.headline, cell.headline) || cell.lines.some((line) => once(line, texts[line]));
}

function matchingRows() {
  const words = searchBox.value.toLowerCase().split(/\s+/).filter(Boolean).map(wordTest);
  const chosen = columnChoice.value === "" ? columns : [columns[columnChoice.value]];
  const status = statusChoice.value;
  const { scope, finding } = narrowing;
  const hasStatus = (row, column) => {
    if (status === "differing") return row.odd?.includes(column);
    const cell = row.cells[column.index];
    return status === "" || (status === "varying" ? cell.bits === "varies" : cell.kind === status);
  };
  const byKind = new Map(Object.keys(KINDS).map((kind) => [kind, []]));
  for (const row of rows) {
    if (scope && (row.operation !== scope.operation || row.formats !== (scope.formats ?? row.formats))) continue;
    if (finding && !row.findings.includes(finding)) continue;
    const hits = chosen.filter((column) => hasStatus(row, column) && words.every((test) => test(row, row.cells[column.index])));
    if (hits.length === 0) continue;
    const cells = hits.map((column) => row.cells[column.index]);
    for (const [kind, list] of byKind) {
      const cell = cells.find((each) => each.kind === kind);
      if (!cell) continue;
      list.push({ row, cell });
      break;
    }
  }
  return [...byKind.values()].flat();
}

function resultLine({ row, cell }) {
  const marks = columns.map((column) => {
    const inColumn = row.cells[column.index];
    const node = mark(inColumn.kind, columns.length === 1 && inColumn.status);
    node.title = `${column.label}: ${inColumn.status}`;
    node.classList.toggle("odd", Boolean(row.odd?.includes(column)));
    return node;
  });
  return disclosure([element("span.marks", marks), caseName(row.id), element("span.headline", cell.headline)], () =>
    element("div", columns.map((column) => resultInFull(row, column))),
  );
}

function applyFilters() {
  const matches = matchingRows();
  const { scope, finding } = narrowing;
  const within = finding ? `finding ${findings.indexOf(finding) + 1}` : scope && Object.values(scope).join("/");
  const isFiltered = within || searchBox.value || statusChoice.value || columnChoice.value;
  matchCount.replaceChildren(`${number(matches.length)} of ${counted(rows.length, "case")}${within ? `, in ${within}` : ""}, the worst first. `);
  if (isFiltered) matchCount.append(element("button.link", { click: () => showResults({}) }, "Clear filters"));
  const list = element("div.changes");
  resultList.replaceChildren(list, paged(list, matches, ROWS_PER_PAGE, resultLine));
}

function showResults({ search = "", status = "", column = "", ...rest }) {
  searchBox.value = search;
  statusChoice.value = status;
  columnChoice.value = columns.length > 1 ? column : "";
  narrowing = rest;
  applyFilters();
  document.getElementById("results").scrollIntoView();
}

function resultsSection() {
  applyFilters();
  const filters = element("div.filters", searchBox, statusChoice, columns.length > 1 && columnChoice);
  return section("results", "All results", filters, matchCount, resultList);
}

