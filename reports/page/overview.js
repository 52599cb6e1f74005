// The verdict, what was tested, and what changed.

// The devices, once each.
function subjects() {
  const available = columns.filter((column) => column.available);
  const names = [...new Set(available.map(({ device, family, target }) => (device ? `${target}: ${device}` : family)))];
  return element("p", names.slice(0, 3).join(" · "), names.length > 3 && ` and ${names.length - 3} more`);
}

function banner(exit, outcome, ...rest) {
  const [tone, sign] = { 0: ["good", "✓"], 77: ["unsure", "–"], 130: ["unsure", "!"] }[exit] ?? ["bad", "✕"];
  return element(`div.verdict.${tone}`, element("div", element("h1", element("b", sign), outcome), subjects()), rest);
}

function caveatList(caveats) {
  const items = caveats.map(([title, text, subject]) =>
    element(title === "Differs" ? "li.differs" : "li", element("strong", title), element("span", text, subject && [" ", element("code", subject)])),
  );
  return items.length > 0 && element("ul.caveats", items);
}

function countsOf(someColumns) {
  const counts = {};
  for (const [kind, count] of someColumns.flatMap((column) => Object.entries(column.counts))) {
    counts[kind] = (counts[kind] ?? 0) + count;
  }
  return counts;
}

function verdictOfRun(run) {
  const scope = [...new Set(run.caveats.map(([title]) => title))].filter((title) => ["Partial", "Filtered", "Limited", "Emulated", "Unconfirmed"].includes(title));
  const outcome = [run.outcome, scope.length > 0 && element("small", scope.join(", ").toLowerCase())];
  return [
    banner(run.exit, outcome, element("p.tallies", tallies(countsOf(columns)))),
    oddOnesOut(),
    findingsIndex(),
    definitions("dl.facts", run.facts),
    caveatList(run.caveats),
  ];
}

function verdictOfRuns() {
  const passed = runs.filter((run) => run.exit === 0).length;
  const worst = [1, 3, 130, 77, 0].find((exit) => runs.some((run) => run.exit === exit));
  const top = comparison
    ? banner(comparison.exit, comparison.outcome, element("p", `${runs[0].name} → ${runs[1].name}`, element("br"), comparison.counts))
    : banner(worst, `${passed} OF ${runs.length} RUNS PASSED`);
  // What holds for all runs is said once.
  const holders = new Map();
  for (const run of runs) {
    for (const caveat of run.caveats) {
      const key = JSON.stringify(caveat);
      holders.set(key, [...(holders.get(key) ?? []), run.name]);
    }
  }
  const caveats = [...holders].map(([key, names]) => {
    const [title, text, subject] = JSON.parse(key);
    return [title, names.length === runs.length ? text : `${names.join(", ")}: ${text}`, subject];
  });
  return [top, oddOnesOut(), findingsIndex(), caveatList([...(comparison?.notes ?? []).map((note) => ["Note", note, ""]), ...caveats])];
}

// A board stands out if it leaves the majority in at least half as many cases as the worst one.
function oddOnesOut() {
  const most = Math.max(...columns.map((column) => column.oddCases));
  const odd = columns.filter((column) => column.oddCases > 0 && 2 * column.oddCases >= most);
  const differing = rows.filter((row) => row.odd).length;
  if (comparison || peers.length === 0) return null;
  if (differing === 0) return element("p.agreement", "Every device and run of a backend agrees on each case, in status and in bits.");
  const sentences = odd.map((column) => [element("strong", column.label), ` differs from the majority in ${counted(column.oddCases, "case")}. `]);
  return element(
    "p.agreement.odd",
    element("b", "≠ "),
    sentences,
    element("button.link", { click: () => showResults({ status: "differing" }) }, `Show the ${counted(differing, "case")} with a disagreement`),
  );
}

function factsOf(column) {
  const facts = column.available
    ? [
        ["Device", column.device],
        ["Target", column.target],
        ["Evidence", column.evidence],
        ["Versions", column.versions.map((pair) => pair.join(" ")).join(", ")],
        ["Declared", column.declared.join(", ")],
        ["Left open", column.open.join(", ")],
        ["Limits", column.limits.map((pair) => pair.join("=")).join(", ")],
        ["Notes", column.notes.join(" ")],
        ["Outputs", column.outputs ? `${number(column.outputs)} judged, ${column.pinned}% of them against one right value` : ""],
        ["Not judged", column.unjudged ? `${number(column.unjudged)} more outputs: padding, or inputs that allow any value` : ""],
      ]
    : [["Unavailable", column.reason]];
  const run = runs[column.run];
  return new Map(runs.length > 1 ? [["Verdict", run.outcome], ...facts, ...run.facts] : facts);
}

// A column for each backend. What all have in common is said once, so that a difference shows.
function testedTable() {
  const facts = columns.map(factsOf);
  const names = [...new Set(facts.flatMap((each) => [...each.keys()]))].filter((name) => facts.some((each) => each.get(name)));
  const line = (name, cells) => element("tr", element("th", { scope: "row" }, name), cells);
  const lines = names.map((name) => {
    const valueOf = (column) => facts[column.index].get(name) ?? "";
    const compared = name === "Unavailable" ? columns : columns.filter((column) => column.available || valueOf(column));
    if (compared.every((column) => valueOf(column) === valueOf(compared[0]))) {
      return line(name, element("td", { colspan: columns.length }, element("div.common", valueOf(compared[0]))));
    }
    const isOwn = ["Started", "Took", "Host", "Fingerprint", "Outputs"].includes(name);
    const odd = isOwn ? [] : peers.flatMap((family) => dissenters(family, valueOf));
    return line(name, columns.map((column) => element(odd.includes(column) ? "td.odd" : "td", valueOf(column))));
  });
  lines.unshift(line("Results", columns.map((column) => element("td", element("div.marks", tallies(column.counts))))));
  return table("table.tested", ["", ...columns.map(columnHeading)], element("tbody", lines));
}

function testedSection() {
  const content = columns.length === 1 ? definitions("dl.tested", [["Backend", columns[0].name], ...factsOf(columns[0])]) : testedTable();
  return section("tested", "What was tested", content);
}

function changesSection() {
  const environment = comparison.environment.map((cells) => element("tr", cells.map((text) => element("td", text))));
  const groups = comparison.groups.map(({ name, fails, changes }) => {
    const list = element("div.changes");
    const more = paged(list, changes, 10, ([column, row, text]) =>
      disclosure([caseName(rows[row].id), element("span.headline", columns.length > 2 && `${columns[column].name}: `, texts[text])], () =>
        resultInFull(rows[row], columns[column]),
      ),
    );
    return [element("h3", fails && mark("failed"), ` ${name[0].toUpperCase()}${name.slice(1)}: ${number(changes.length)}`), list, more];
  });
  return section(
    "changes",
    "What changed",
    environment.length > 0
      ? table("table", ["Environment", runs[0].name, runs[1].name], element("tbody", environment))
      : element("p", "The environment is the same."),
    groups,
  );
}

function signOffSection() {
  const prints = runs.map((run) => new Map(run.facts).get("Fingerprint")).join(", ");
  return section(
    "sign-off",
    "Sign-off",
    element("p.aside", "For the results with the fingerprint ", element("code", prints), ", within the limits that the top of this report states."),
    element("div.signatures", ["Board or serial number", "Name", "Date", "Signature"].map((name) => element("div", name))),
  );
}

