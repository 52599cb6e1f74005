// Puts the page together, in place of the plain text that stands without scripts.

const sections = [
  ["Changes", comparison && changesSection()],
  ["Tested", testedSection()],
  ["Measured", probedSection()],
  ["Findings", findings.length > 0 && findingsSection()],
  ["Waivers", waiversSection()],
  ["Coverage", coverageSection()],
  ["Unsupported", unsupportedSection()],
  ["Matrix", matrixSection()],
  ["Results", resultsSection()],
  ["Sign-off", signOffSection()],
].filter(([, node]) => node);

const devices = [...new Set(columns.map((column) => column.target))].filter(Boolean).join(", ");
const links = sections.map(([name, node]) => element("a", { href: `#${node.id}` }, name));
document.getElementById("plain").replaceWith(
  element("header", element("p", element("strong", "fpconform"), runs.every((run) => run.qualifies) ? " qualification report" : " conformance report"), element("nav", links)),
  element("main", runs.length === 1 ? verdictOfRun(runs[0]) : verdictOfRuns(), sections.map(([, node]) => node)),
);
document.title = `${comparison?.outcome ?? (runs.length === 1 ? runs[0].outcome : `${runs.length} runs`)} · ${devices} · fpconform`;

// Paper has no buttons, so it gets every finding, every family's empty bins and every format.
addEventListener("beforeprint", () => {
  for (const button of document.querySelectorAll("#findings .more, #coverage .more, #matrix .more")) {
    while (!button.hidden) button.click();
  }
});
