// The data of reports/html.cpp: a row for each case, and a column for each backend of each run.

const data = JSON.parse(document.getElementById("data").textContent);
const { runs, columns, comparison, texts } = data;

// Each has a sign and a pattern of its own, so that none depends on colour.
const KINDS = {
  failed: { sign: "✕", label: "failed", statuses: ["fail", "crash", "timeout", "unexpected-pass"] },
  waived: { sign: "W", label: "waived", statuses: ["waived"] },
  weak: { sign: "?", label: "weak", statuses: ["weak"] },
  passed: { sign: "✓", label: "passed", statuses: ["pass"] },
  kernelless: { sign: "∅", label: "without a kernel", statuses: ["unsupported: no kernel"] },
  unsupported: { sign: "⊘", label: "unsupported", statuses: ["unsupported"] },
  lacking: { sign: "·", label: "not on the chip", statuses: ["unsupported: not on the chip"] },
  unrun: { sign: "–", label: "not run", statuses: ["skipped", "not run"] },
};
const STATUSES = [...data.statuses, "not run", "unsupported: not on the chip", "unsupported: no kernel"];
const KIND_OF_STATUS = STATUSES.map((status) => Object.keys(KINDS).find((kind) => KINDS[kind].statuses.includes(status)));
const ABSENT = { status: "not run", kind: "unrun", headline: "it is not part of this run", lines: [], bits: "" };

const rows = data.cases.map((id) => {
  const [operation, formats = ""] = id.split("/");
  return { id, operation, formats, cells: columns.map(() => ABSENT), odd: null, findings: [] };
});

columns.forEach((column, index) => {
  const isPlain = runs.length === 1;
  Object.assign(column, { index, counts: {}, oddCases: 0, runName: isPlain ? "" : runs[column.run].name });
  column.label = isPlain ? column.name : `${column.runName}: ${column.name}`;
  for (const [row, status, headline, lines, bits, pictures] of column.cells) {
    const kind = KIND_OF_STATUS[status];
    rows[row].cells[index] = { status: STATUSES[status], kind, headline: texts[headline], lines, bits, pictures };
    column.counts[kind] = (column.counts[kind] ?? 0) + 1;
  }
});

// Columns that should agree: one backend on several devices or in several runs, or runs of one backend each.
// One that is unavailable has no vote.
const families =
  columns.length === runs.length
    ? [columns]
    : [...new Set(columns.map((column) => column.family))].map((name) => columns.filter((column) => column.family === name));
const peers = families.map((family) => family.filter((column) => column.available)).filter((family) => family.length > 1);

// The members whose value is not that of the majority, or all of them if there is none.
function dissenters(family, valueOf) {
  const values = family.map(valueOf);
  const usual = values.find((value) => 2 * values.filter((other) => other === value).length > values.length);
  return family.filter((_, i) => values[i] !== usual);
}

for (const family of peers) {
  const sameSeed = family.every((column) => runs[column.run].seed === runs[family[0].run].seed);
  for (const row of rows) {
    const bitsCount = sameSeed && family.every((column) => row.cells[column.index].bits !== "varies");
    const odd = dissenters(family, ({ index }) => row.cells[index].status + (bitsCount ? row.cells[index].bits : ""));
    if (odd.length === 0) continue;
    row.odd = [...(row.odd ?? []), ...odd];
    if (odd.length < family.length) odd.forEach((column) => ++column.oddCases);
  }
}

// One cause is one finding, on however many devices. A comparison shows those of the new run.
const findings = (() => {
  const byCause = new Map();
  for (const finding of (comparison ? runs.slice(1) : runs).flatMap((run) => run.findings)) {
    const key = `${finding.cause}\n${finding.title}`;
    if (!byCause.has(key)) byCause.set(key, { cause: finding.cause, title: finding.title, places: [], cases: 0 });
    const joined = byCause.get(key);
    joined.places.push({ column: columns[finding.column], rows: finding.rows.map((row) => rows[row]) });
    for (const row of finding.rows) {
      if (rows[row].findings.includes(joined)) continue;
      rows[row].findings.push(joined);
      ++joined.cases;
    }
  }
  return [...byCause.values()].sort((a, b) => b.cases - a.cases);
})();

function mark(kind, text) {
  const { sign, label } = KINDS[kind];
  return element(`span.mark.${kind}`, { title: label }, element("b", sign), text && element("span", text));
}

const tallies = (counts) =>
  Object.entries(KINDS).map(([kind, { label }]) => counts[kind] && mark(kind, `${number(counts[kind])} ${label}`));

function columnHeading(column) {
  return [
    column.runName && element("span.run-name", column.runName),
    element("span.backend-name", column.name),
    element("small", column.available ? `${column.target}, ${column.evidence}` : "unavailable"),
  ];
}

