"""An audit's page. It has no script, and takes its style from the page of a run."""

import math
from typing import Any
from xml.etree.ElementTree import Element, tostring

from fpconform import _core
from fpconform._audit.sites import Layer
from fpconform._audit.summary import HEADINGS, Summary, cells_of, percent, printable

_STYLE = """
.verdict { display: block; }
.verdict code { font-size: 20px; font-weight: 600; color: var(--ink); }
.finding { padding: 10px 18px 8px; }
.finding pre { margin: 8px 0 0; white-space: pre-wrap; }
figure { width: 100%; }
svg { width: 100%; min-width: 720px; }
svg text { font-size: 11px; }
svg .grid { stroke: var(--line); }
svg .allowed { stroke: var(--faint); }
svg .within { fill: var(--good); }
svg .name { fill: var(--bad); font-size: 12px; font-weight: 600; }
.layers td, .layers th { padding-top: 2px; padding-bottom: 2px; white-space: nowrap; }
.layers tr > :nth-child(n + 3) { text-align: right; font-variant-numeric: tabular-nums; }
.layers .is-failed { background: var(--bad-fill); }
.caveats li { white-space: pre-wrap; }
"""
_MARKS = {"pass": "passed", "fail": "failed", "weak": "weak", "unjudged": "empty", "not run": "unrun"}
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 1150, 300, 62, 22, 30
_MOST_FINDINGS = 20


def _node(name: str, /, *children: Any, **attributes: Any) -> Element:
    """`name` is a tag with classes. Strings only ever become text or attribute values, and never markup."""
    tag, *classes = name.split(".")
    node = Element(tag, {key.replace("_", "-"): str(value) for key, value in attributes.items()})
    if classes:
        node.set("class", " ".join(classes))
    for child in children:
        if isinstance(child, Element):
            node.append(child)
        elif len(node):
            node[-1].tail = (node[-1].tail or "") + child
        else:
            node.text = (node.text or "") + child
    return node


def _banner(summary: Summary) -> Element:
    tone = {"PASSED": "good", "FAILED": "bad"}.get(summary.outcome, "unsure")
    heading = _node("h1", _node("b", summary.outcome))
    if summary.blames:
        first, more = summary.blames[0], len(summary.blames) - 1
        heading.extend(
            [
                _node("code", first.module),
                _node("small", first.cause + f", and {more} more module(s)" * bool(more)),
            ]
        )
    return _node(f"div.verdict.{tone}", heading, _node("p", summary.counts()))


def _explanation(text: str) -> Element:
    if "\n" in text:
        return _node("pre", text)
    parts = enumerate(text.split("`"))
    return _node("p", *(_node("code", part) if index % 2 else part for index, part in parts))


def _plot(layers: list[Layer]) -> Element:
    """Errors span many decades, so the scale is logarithmic, and an error of zero lies on the floor."""
    sizes = [
        each for layer in layers for each in (layer.error, layer.allowed) if each and math.isfinite(each)
    ]
    low = max(math.floor(math.log10(min(sizes, default=1e-3))), -8) - 1
    high = min(math.ceil(math.log10(max([*sizes, 1]))), 1)
    floor, step = _HEIGHT - _BOTTOM, (_WIDTH - _LEFT) / len(layers)

    def height(size: float) -> float:
        decade = math.log10(min(max(size, 10.0**low), 10.0**high))
        return round(floor - (decade - low) / (high - low) * (floor - _TOP), 1)

    svg = _node(
        "svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label="Each layer's error and its limit"
    )
    for decade in range(low, high + 1):
        y = height(10.0**decade)
        label = "0" if decade == low else f"{10.0 ** (decade + 2):g}%" + "+" * (decade == 1)
        svg.append(_node("line.grid", x1=_LEFT, x2=_WIDTH, y1=y, y2=y))
        svg.append(_node("text", label, x=_LEFT - 6, y=y + 4, text_anchor="end"))
    svg.append(
        _node(
            "text",
            "layers, in the order in which they ran",
            x=_WIDTH / 2,
            y=_HEIGHT - 8,
            text_anchor="middle",
        )
    )
    is_named = False
    for index, layer in enumerate(layers):
        x, reach, is_wrong = (
            round(_LEFT + (index + 0.5) * step, 1),
            min(max(step / 2, 1.5), 12),
            layer.status == "fail",
        )
        # A failure without a figure, such as NaN, lies at the top.
        y, limit = height(math.inf if layer.error is None else layer.error), height(layer.allowed or 0)
        name = printable(layer.module)
        tip = _node(
            "title",
            f"{name}: {percent(layer.error, '>999%')}, where {percent(layer.allowed, '>999%')} is allowed",
        )
        mark = _node("a", tip, href=f"#layer-{index}")
        if layer.allowed is not None and layer.error != 0:
            mark.append(_node("line.allowed", x1=x - reach, x2=x + reach, y1=limit, y2=limit, stroke_width=2))
        radius = 5 if is_wrong else min(max(step / 2, 1.8), 4)
        mark.append(_node("circle.wrong" if is_wrong else "circle.within", cx=x, cy=y, r=radius))
        svg.append(mark)
        if is_wrong and not is_named:
            is_named, is_left = True, x < _WIDTH / 2
            svg.append(
                _node(
                    "text.name",
                    name,
                    x=x + (9 if is_left else -9),
                    y=y - 6,
                    text_anchor="start" if is_left else "end",
                )
            )
    caption = (
        "A dot is a layer's relative error, and the gray bar is what its formats allow. A red dot has failed."
    )
    return _node("figure", _node("div.scrolls", svg), _node("small", caption))


def _table(layers: list[Layer], plotted: list[Layer]) -> Element:
    indices = {layer.module: index for index, layer in enumerate(plotted)}
    body = _node("tbody")
    for layer in layers:
        name, status, *figures = cells_of(layer)
        cells = [_node("td.id", name), _node("td", _node(f"span.mark.{_MARKS[layer.status]}", status))]
        row = _node(
            "tr.is-failed" if layer.status == "fail" else "tr",
            *cells,
            *(_node("td", each) for each in figures),
        )
        if layer.module in indices:
            row.set("id", f"layer-{indices[layer.module]}")
        body.append(row)
    head = _node("thead", _node("tr", *(_node("th", each, scope="col") for each in HEADINGS)))
    return _node("div.scrolls", _node("table.layers", head, body))


def page_of(summary: Summary) -> str:
    main = _node("main", _banner(summary))
    kinds = {"Error": summary.errors, "Warning": summary.warnings, "Note": summary.notes}
    if caveats := [
        _node("li", _node("strong", kind), _node("span", text))
        for kind, texts in kinds.items()
        for text in texts
    ]:
        main.append(_node("ul.caveats", *caveats))
    for number, blame in enumerate(summary.blames[:_MOST_FINDINGS], 1):
        title = _node("h3", _node("span.number", str(number)), blame.module, _node("small", blame.cause))
        main.append(_node("div.finding", title, _explanation(blame.text)))
    plotted = [layer for layer in summary.layers if layer.error is not None or layer.status == "fail"]
    if plotted:
        main.extend([_node("h2", "Errors"), _plot(plotted)])
    unjudged = summary.not_judged + [
        f"{printable(each.module)} did not run" for each in summary.layers if each.status == "not run"
    ]
    main.append(_node("h2", "Not judged"))
    main.append(
        _node("ul", *(_node("li", each) for each in unjudged))
        if unjudged
        else _node("p", "Nothing that ran was left out.")
    )
    main.extend([_node("h2", "Layers"), _table(summary.layers, plotted)])

    style = _core.html(_core.join([])[2]).partition("<style>")[2].partition("</style>")[0]
    head = _node(
        "head",
        _node("meta", charset="utf-8"),
        _node("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _node(
            "meta",
            http_equiv="Content-Security-Policy",
            content="default-src 'none'; style-src 'unsafe-inline'",
        ),
        _node("title", f"{summary.outcome} · audit · fpconform"),
        _node("style", style + _STYLE),
    )
    body = _node("body", _node("header", _node("p", _node("strong", "fpconform"), " audit")), main)
    return "<!doctype html>\n" + tostring(
        _node("html", head, body, lang="en"), encoding="unicode", method="html"
    )
