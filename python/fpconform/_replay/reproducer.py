"""Writes a failure as a script that needs neither the kernel nor the reference's source."""

import io
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from fpconform import _core
from fpconform._declaring import Declaring
from fpconform._replay.explanation import Explanation
from fpconform._replay.record import Record, Step, Tensor, View

MOST_BYTES = 2**28
_HEAD = '''"""The steps of a reference that a kernel fails. The tensors are in the file beside this one."""

from math import inf, nan
from pathlib import Path

import torch

import fpconform

aten = torch.ops.aten
saved = torch.load(Path(__file__).with_suffix(".pt"), weights_only=True)


def memory(tensor, strides):
    """Returns the bytes of a step's result, laid out as they were."""
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    laid_out = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype).copy_(tensor)
    return laid_out.as_strided([laid_out.untyped_storage().nbytes() // tensor.element_size()], [1])


def view(memory, dtype, shape, strides, offset=0):
    return memory.view(dtype).as_strided(shape, strides, offset)


def reference():
'''


def _text_of(value: Any) -> str:
    if type(value) is View:
        text = f"view(t{value.buffer}, {value.dtype}, {value.shape}, {value.strides}, {value.offset})"
        return (f"torch.view_as_complex({text})" if value.is_complex else text) + (
            ".conj()" if value.is_complex else ".neg()"
        ) * value.is_conjugate
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text_of, value))}]"
    return repr(value)


def _statements_of(step: Step) -> Iterator[str]:
    if step.name == "tolist":
        yield f"{_text_of(step.operands[0])}.tolist()"
        return
    if step.name == "literal":
        call = f"torch.tensor({_text_of(step.operands[0])}.tolist(), dtype={step.written[0].dtype})"
    else:
        arguments = [
            f"{name}={_text_of(each)}"
            for name, each in step.arguments.items()
            if name not in ("device", "pin_memory")
        ]
        call = f"{step.operator}({', '.join(arguments)})"
    if step.writes_in_place or not step.results:
        yield call
    elif len(step.results) == 1:
        yield f"t{step.written[0].buffer} = memory({call}, {step.written[0].strides})"
    else:
        yield f"results = {call}"
        for index, view in enumerate(step.results):
            if view is not None:
                yield f"t{view.buffer} = memory(results[{index}], {view.strides})"


def _settings_of(declaring: Declaring, target: str | None) -> str:
    declare = declaring.declare
    settings = {
        "like": declaring.like,
        "accumulator": declaring.accumulator
        or (target if target and _core.fp8_of_target(target) and not declaring.is_given() else None),
        "declare": {key: str(each) for key, each in declare.items()}
        if isinstance(declare, Mapping)
        else declare and os.path.abspath(declare),
    }
    return "".join(f", {key}={value!r}" for key, value in settings.items() if value)


def save(
    folder: Path,
    record: Record,
    got: Mapping[str, Tensor],
    declaring: Declaring,
    target: str | None,
    explanation: Explanation,
) -> None:
    """Adds the command that runs the script to the explanation, or a note on why there is none."""
    steps = record.live_steps()
    views = [*record.outputs.values(), *(view for step in steps for view in step.operands)]
    inputs = {
        view.buffer: record.buffers[view.buffer]
        for view in views
        if record.buffers[view.buffer].contents is not None
    }
    if sum(each.size for each in inputs.values()) + sum(each.nbytes for each in got.values()) > MOST_BYTES:
        explanation.notes.append(
            f"no reproducer was saved, since its tensors take more than {MOST_BYTES >> 20} MiB"
        )
        return
    lines, line = [f't{number} = saved["t{number}"].clone()' for number in inputs], None
    for step in steps:
        if step.line != line:
            line = step.line
            lines.append("# " + f"{line.place()}: {line.source()}".encode("unicode_escape").decode())
        lines += _statements_of(step)
    lines.append(f"return {_text_of(list(record.outputs.values()))}")
    script = _HEAD + "".join(f"    {each}\n" for each in lines)
    settings = f"reference=reference, reproducers=None{_settings_of(declaring, target)}"
    script += f'\n\nfpconform.assert_conforms(saved["out"], {settings})\n'
    tensors = {
        f"t{number}": each.typed(each.on_host(), each.dtype).clone() for number, each in inputs.items()
    }
    data = io.BytesIO()
    torch.save(tensors | {"out": [each.clone() for each in got.values()]}, data)
    path = folder / f"reference-{zlib.crc32(data.getbuffer(), zlib.crc32(script.encode())):08x}.py"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".pt").write_bytes(data.getbuffer())
        path.write_text(script, encoding="utf-8")
    except OSError as error:
        explanation.notes.append(f"no reproducer was saved: {error}")
    else:
        explanation.rerun = f"python {_core.shell_word(str(path))}"
