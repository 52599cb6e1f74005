// Failures by cause, and the waivers that excused others.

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

