// What a signer checks beyond the verdict: measured against declared, coverage, and what is unsupported.

// With several columns, each has its part under its own name.
function byColumn(someColumns, build) {
  return someColumns.map((column) => [columns.length > 1 && element("h3", column.label), build(column)]);
}

const AGREEMENTS = {
  differs: { look: "failed", sign: "≠" },
  "cannot tell": { look: "weak", sign: "?" },
  agrees: { look: "passed", sign: "=" },
};

function probedTable(column) {
  const lines = column.probed.map(([question, measured, declared, agreement]) => {
    const { look, sign } = AGREEMENTS[agreement];
    const verdict = element(`span.mark.${look}`, element("b", sign), element("span", agreement));
    return element(`tr.is-${look}`, element("th", { scope: "row" }, question), [measured, declared, verdict].map((cell) => element("td", cell)));
  });
  return table("table.probed", ["Question", "Measured", "Declared", ""], element("tbody", lines));
}

function probedSection() {
  const probed = columns.filter((column) => column.probed.length > 0);
  return probed.length > 0 && section("probed", "Measured against declared", byColumn(probed, probedTable));
}

// A bin is its name, and its hits or the reason why it can have none.
const isReachable = ([, hits]) => typeof hits === "number";
const emptyBins = (group) => group.bins.filter(([, hits]) => hits === 0);

function binMark(name, hits) {
  if (hits === 0) return element("span.mark.empty", element("b", "○"), element("span", `${name} empty`));
  if (typeof hits === "number") return element("span.mark.passed", `${name} `, element("strong", number(hits)));
  return element("span.mark.lacking", element("s", name), ` ${hits}`);
}

function binsOfGroup(group) {
  const points = [...groupedBy(group.bins, ([name]) => texts[name].split(".")[0])].map(([point, bins]) => [
    point,
    element("span.marks", bins.map(([name, hits]) => binMark(texts[name].slice(point.length + 1), hits))),
  ]);
  return definitions("dl.tested.bins", points);
}

function coverGroupLine(group, isOpen) {
  const reachable = group.bins.filter(isReachable).length;
  const empty = emptyBins(group);
  const inputs = group.examined < group.inputs ? `${number(group.examined)} of ${counted(group.inputs, "input")}` : counted(group.inputs, "input");
  const summary = [
    element(empty.length > 0 ? "span.mark.empty" : "span.mark.passed", `${reachable - empty.length}/${reachable}`),
    caseName(group.family),
    element("span.headline", group.kernel && `${group.kernel}, `, inputs),
    empty.length > 0 && element("span.holes", `empty: ${empty.map(([name]) => texts[name]).join(", ")}`),
  ];
  const node = disclosure(summary, () => binsOfGroup(group));
  node.open = isOpen;
  return node;
}

function coverageOf({ coverage }) {
  const groups = [...coverage.groups].sort((a, b) => emptyBins(b).length - emptyBins(a).length);
  const list = element("div.changes");
  const more = paged(list, groups, 20, (group) => coverGroupLine(group, groups.length <= 6));
  return [element("p", element("strong", coverage.headline)), coverage.notes.map((note) => element("p.aside", note)), list, more];
}

function coverageSection() {
  const covered = columns.filter((column) => column.coverage);
  const legend = element(
    "p.aside",
    "Each bin counts the judged inputs that met one corner. No input of these formats can meet an unreachable one, ",
    "and the declaration accepts more than one result in an unjudged one. The families with the most empty bins come first.",
  );
  return covered.length > 0 && section("coverage", "Functional coverage", legend, byColumn(covered, coverageOf));
}

const LACKS = {
  lacking: "The chip has no instruction for these, so there is nothing to test.",
  kernelless: "The backend has no kernel for these. The chip may be able, and is untested there.",
  unsupported: "The backend declined these, and did not say which of the two it is.",
};

function unsupportedTable(column) {
  const lines = Object.entries(LACKS).map(([kind, meaning]) => {
    const members = rows.filter((row) => row.cells[column.index].kind === kind);
    const operations = [...groupedBy(members, (row) => row.operation)].sort((a, b) => b[1].length - a[1].length);
    const show = element("button", { click: () => showResults({ status: kind, column: column.index }) }, mark(kind, `${number(members.length)} ${KINDS[kind].label}`));
    const listed = element("p.aside", operations.map(([operation, some]) => `${operation} ${number(some.length)}`).join(", "));
    return members.length > 0 && element("tr", element("td", show), element("td", meaning, listed));
  });
  return element("table.lacks", element("tbody", lines));
}

// A run whose backend says nothing of what it lacks has its one count at the top already.
function unsupportedSection() {
  const split = columns.filter((column) => column.counts.lacking || column.counts.kernelless || (column.probed.length > 0 && column.counts.unsupported));
  return split.length > 0 && section("unsupported", "What is unsupported", byColumn(split, unsupportedTable));
}

