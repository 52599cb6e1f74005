// Failures by cause, and the waivers that excused others.

// The case that was shrunk is small. Another of the finding may have tried all the codes of an input that it has few of.
function widerCodeMap(cell, { column, rows: members }) {
  const codeMaps = (each) => (each.pictures?.grids ?? []).filter((grid) => grid.kind === "codes");
  const decided = (grid) => grid.rows.join("").replace(/[^.9]/g, "").length;
  let best = { score: Math.max(32, ...codeMaps(cell).map((grid) => 2 * decided(grid))) };
  for (const row of members) {
    for (const grid of codeMaps(row.cells[column.index])) {
      const isTelling = grid.rows.join("").includes("9");
      if (isTelling && decided(grid) > best.score) best = { score: decided(grid), grid, row };
    }
  }
  return best.grid && [element("h4", "More codes in ", caseName(best.row.id)), element("div.pictures", gridFigure(best.grid))];
}

function findingsIndex() {
  const line = (finding, index) =>
    element(
      "li",
      element("span.number", String(index + 1)),
      element("span", element("a", { href: `#finding-${index + 1}` }, finding.title), " ", element("small", counted(finding.cases, "case"))),
    );
  const rest = findings.length > 5 && element("li", element("a", { href: "#findings" }, `and ${findings.length - 5} more`));
  return findings.length > 0 && element("ul.index", findings.slice(0, 5).map(line), rest);
}

function findingCard(finding, index) {
  const { column, rows: [row] } = finding.places[0];
  const cell = row.cells[column.index];
  const lines = linesOf(cell).filter((line) => !/^(cause|checks) /.test(line));
  const smallest = lines.findIndex((line) => line.startsWith("smallest "));
  const whole = smallest < 0 ? lines : lines.slice(0, smallest);
  const where = finding.places.map((place) => `${place.column.label} (${number(place.rows.length)})`).join(", ");
  const formats = [...new Set(finding.places.flatMap((place) => place.rows.map((each) => `${each.operation}/${each.formats}`)))];
  return element(
    "article.finding",
    { id: `finding-${index + 1}` },
    element("h3", element("span.number", String(index + 1)), finding.title),
    element(
      "p.aside",
      element("code", finding.cause),
      " ",
      element("button.link", { click: () => showResults({ finding }) }, counted(finding.cases, "case")),
      columns.length > 1 && ` on ${where}`,
      ` in ${formats.slice(0, 4).join(", ")}`,
      formats.length > 4 && ` and ${formats.length - 4} more`,
    ),
    smallest >= 0 && [element("h4", "Smallest reproducer"), explanation(lines.slice(smallest))],
    element("h4", "Seen in ", caseName(row.id), element("span.headline", cell.headline)),
    cell.pictures && picturesOf(cell.pictures),
    explanation(whole),
    widerCodeMap(cell, finding.places[0]),
  );
}

function findingsSection() {
  const list = element("div");
  return section("findings", `Findings: ${number(findings.length)}`, list, paged(list, findings, 20, findingCard));
}

function waiversSection() {
  const uses = columns.flatMap((column) => column.waivers.map((waiver) => ({ ...waiver, column })));
  const items = [...groupedBy(uses, (use) => `${use.name}\n${use.reason}`).values()].map((same) => {
    const { name, reason, origin } = same[0];
    const links = same.map(({ cases, column }) => [
      element("button.link", { click: () => showResults({ search: name, column: column.index }) }, `${counted(cases, "case")} on ${column.label}`),
      " · ",
    ]);
    return element("li", mark("waived", name), element("p", reason), element("p.aside", links, origin));
  });
  return items.length > 0 && section("waivers", `Waivers: ${items.length}`, element("ul.waivers", items));
}

