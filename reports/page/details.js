// One result in full: the lines that the terminal shows, and its pictures.

const LABEL_WIDTH = 10;
const NUMBER_LABELS = ["input", "", "exact", "expected", "got"];

function command(text) {
  const code = element("code", text);
  const copy = () => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(text).catch(() => {});
  };
  return element("div.command", code, element("button", { click: copy }, "Copy"));
}

// Neighbouring lines of numbers stay one block, so that their columns line up.
function explanation(lines) {
  const parts = [];
  for (const line of lines) {
    const name = line.slice(0, LABEL_WIDTH).trim();
    const text = line.slice(LABEL_WIDTH);
    if (!NUMBER_LABELS.includes(name)) {
      const isCommand = name === "rerun" || name === "replay";
      parts.push(element("div.line", element("span", name), isCommand ? command(text) : element("span", text)));
    } else if (parts.at(-1)?.tagName === "PRE" && name !== "input") {
      parts.at(-1).append(`\n${line}`);
    } else {
      parts.push(element("pre", line));
    }
  }
  return element("div.explanation", parts);
}

const linesOf = (cell) => cell.lines.map((index) => texts[index]);

function resultInFull(row, column) {
  const cell = row.cells[column.index];
  const lines = linesOf(cell);
  if (cell.bits && cell.bits !== "varies") lines.push("digest".padEnd(LABEL_WIDTH) + cell.bits);
  return element(
    "div.in-full",
    element("p", mark(cell.kind, cell.status), " ", element("strong", column.label), " ", cell.headline),
    cell.pictures && picturesOf(cell.pictures),
    explanation(lines),
  );
}

