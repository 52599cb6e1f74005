// Draws what diagnosis/pictures.cpp recorded.

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(node, attributes);
  node.append(...children);
  return node;
}

function figure(title, width, height, shapes, caption) {
  const picture = shape("svg", { viewBox: `0 0 ${width} ${height}`, width, role: "img", "aria-label": title }, ...shapes);
  return element("figure", element("figcaption", title), picture, element("small", caption));
}

const label = (x, y, anchor, text) => shape("text", { x, y, "text-anchor": anchor }, text);
const hex = (value, digits) => value.toString(16).padStart(digits, "0");

// One path for each shade, which keeps a page of many maps light.
function cellShapes(lines, size, left, top) {
  const side = size > 5 ? size - 1 : size;
  const paths = {};
  lines.forEach((line, row) =>
    [...line].forEach((letter, column) => {
      if (letter !== " ") paths[letter] = `${paths[letter] ?? ""}M${left + column * size} ${top + row * size}h${side}v${side}h${-side}z`;
    }),
  );
  const opacity = (letter) => (letter === "9" ? 1 : 0.3 + Number(letter) / 20);
  return Object.entries(paths).map(([letter, d]) =>
    shape("path", letter === "." ? { d, class: "right" } : { d, class: "wrong", opacity: opacity(letter) }),
  );
}

function gridFigure({ kind, title, row_step: rowStep, column_step: columnStep, rows: lines }) {
  const isCodes = kind === "codes";
  const width = lines[0]?.length ?? 0;
  const size = Math.max(4, Math.min(14, Math.floor(Math.min(330 / width, 260 / lines.length))));
  const left = isCodes ? 32 : 10 + 6 * String(lines.length * rowStep).length;
  const top = 16;
  const shapes = cellShapes(lines, size, left, top);
  const every = isCodes ? 1 : 2 ** Math.ceil(Math.log2(26 / size));
  for (let i = 0; i < width; i += every) {
    shapes.push(label(left + (i + 0.5) * size, 11, "middle", isCodes ? hex(i, 1) : String(i * columnStep)));
  }
  for (let i = 0; i < lines.length; i += every) {
    shapes.push(label(left - 4, top + (i + 0.5) * size + 3, "end", isCodes ? `0x${hex(16 * i, 2)}` : String(i * rowStep)));
  }
  const some = /[1-8]/.test(lines.join("")) && element("span.key.some", "some wrong");
  const key = [element("span.key.all", "all wrong"), some, element("span.key.none", "right")];
  if (isCodes && lines.join("").includes(" ")) key.push(element("span.key.unused", "not in this case"));
  const frame = { x: left - 1.5, y: top - 1.5, width: width * size + 2, height: lines.length * size + 2, class: "frame" };
  return figure(title, left + width * size + 8, top + lines.length * size + 3, [shape("rect", frame), ...shapes], key);
}

// Bar 0 is the right outputs, and the others are the bins of framework/pictures.h.
function errorFigure({ right, errors }) {
  const counts = [right, ...errors];
  const last = errors.length - 1;
  const limitOf = (bin) => (bin < 10 ? String(2 ** bin) : `${2 ** (bin - 10)}k`);
  const names = ["right", ...errors.map((_, bin) => (bin === last ? "NaN" : bin === last - 1 ? "more" : `≤${limitOf(bin)}`))];
  const highest = Math.max(4, errors.slice(0, last).findLastIndex((count) => count > 0) + 1);
  const bars = counts.map((_, i) => i).filter((i) => i <= highest || counts[i] > 0);
  const [pitch, floor, tallest] = [bars.length > 9 ? 28 : 40, 150, 120];
  const scale = tallest / Math.log10(1 + Math.max(...counts));
  const short = new Intl.NumberFormat("en-US", { notation: "compact" });
  const shapes = bars.flatMap((i, place) => {
    const height = scale * Math.log10(1 + counts[i]);
    const x = place * pitch;
    return [
      shape("rect", { x: x + 4, y: floor - height, width: pitch - 8, height, class: i === 0 ? "right" : "wrong" }),
      label(x + pitch / 2, floor - height - 4, "middle", counts[i] ? short.format(counts[i]) : ""),
      label(x + pitch / 2, floor + 13, "middle", names[i]),
    ];
  });
  shapes.push(
    shape("path", { d: `M0 ${floor}H${bars.length * pitch}`, class: "frame" }),
    shape("path", { d: `M${2 * pitch} 2V${floor}`, class: "limit" }),
    label(2 * pitch + 4, 10, "start", "allowed error"),
  );
  const caption = [
    "Outputs by error ÷ allowed error, log scale.",
    errors[0] > 0 && " Wrong at ≤1 is a tie or the sign of a zero.",
    errors[last] > 0 && " NaN also counts infinite and unwritten ones.",
  ];
  return figure("Error against the allowed bound", bars.length * pitch, floor + 18, shapes, caption);
}

function picturesOf(pictures) {
  const isBeyondBound = pictures.errors.slice(1, -1).some((count) => count > 0);
  return element("div.pictures", pictures.grids.map(gridFigure), isBeyondBound && errorFigure(pictures));
}

