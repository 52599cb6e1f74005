"""The dispatch mode that sees each call of an operator, and judges it on its own inputs."""

import functools
import math
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fpconform import _core
from fpconform._audit.dispatching import (
    is_made_of_others,
    multiplications_of,
    name_of,
    pushed,
    tensors_among,
    unwatched,
)
from fpconform._audit.findings import KERNEL, NAN, TOO_WEAK, Finding
from fpconform._audit.modules import OUTSIDE, Frame, ModuleTracker
from fpconform._audit.operators import READERS, is_low_precision
from fpconform._audit.sampling import Call, Declined, Sampler
from fpconform._audit.sight import is_random
from fpconform._audit.sites import Ledger, Place, Site, text_of
from fpconform._audit.steps import float_result, is_step, judge_step
from fpconform._audit.values import PLAIN_TYPES, copied, has_nan, is_finite, is_narrow, is_narrow_float
from fpconform._declaring import Declaring
from fpconform._devices import device_of
from fpconform._verify import split_arguments, verify_arguments

Mappings = Mapping[Any, Callable[..., Mapping[str, Any]]]

# In a module's first call, so many calls of one operator are all judged. It may loop over its experts.
_MOST_IN_FIRST_CALL = 512


class Dispatched(NamedTuple):
    name: str
    func: Any  # None for a kernel that was launched directly
    args: Any  # as they were before the call, if it is due and writes into them
    kwargs: Any
    result: Any
    inputs: list[Any]
    results: list[Any]

    def shapes(self) -> str:
        tensors = self.inputs + self.results
        return ", ".join(f"{str(each.dtype).removeprefix('torch.')}{list(each.shape)}" for each in tensors)


def kind_of(tensors: list[Any]) -> str:
    """Kernels choose their code by size, so sizes that differ by a factor of two are other sites."""
    return " ".join([_kind_of(each.dtype, each.shape) for each in tensors])


@functools.lru_cache(maxsize=1024)
def _kind_of(dtype: Any, shape: Any) -> str:
    return f"{dtype}{[extent.bit_length() for extent in shape]}"


def is_being_captured(tensors: list[Any]) -> bool:
    """Nothing has run yet then, and reading a tensor would break the capture."""
    return any(each.is_cuda for each in tensors) and torch.cuda.is_current_stream_capturing()


def _shares(narrow: Any, source: Any) -> tuple[float, float]:
    """Returns the shares of values at or past the top of the format's range, and below its normal range."""
    limits = torch.finfo(narrow.dtype)
    sizes = narrow.float().abs()
    is_small = sizes < limits.smallest_normal
    if source is not None:
        is_small &= source != 0
    # Where a format has no infinity, an overflow gives NaN. One that was there before is none.
    is_large = sizes >= limits.max if source is None else ~(sizes < limits.max) & ~source.float().isnan()
    return float(is_large.float().mean()), float(is_small.float().mean())


def _has_shares(narrow: Any) -> bool:
    """Values that are all positive are scales, as NVFP4's, which rightly crowd the top of their range."""
    is_element = is_narrow_float(narrow) and narrow.dtype not in (
        torch.float4_e2m1fn_x2,
        torch.float8_e8m0fnu,
    )
    return is_element and not bool((narrow.float() > 0).all())


class Auditor(TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self,
        modules: ModuleTracker,
        ledger: Ledger,
        declaring: Declaring,
        sampler: Sampler,
        operators: Mappings,
        reproducers: Path | None,
        allow_weak: bool,
    ) -> None:
        super().__init__()
        self.is_closed = False
        self._modules = modules
        self._ledger = ledger
        self._declaring = declaring
        self._sampler = sampler
        self._operators = {name_of(operator): mapping for operator, mapping in operators.items()}
        self._reproducers = reproducers
        self._allow_weak = allow_weak
        self._passed_in_full: set[tuple[str, str]] = set()
        self._has_failed = False
        self._has_seen_nan = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A tensor subclass then unwraps its tensors, and the calls that it makes come back here.
        if any(each not in PLAIN_TYPES for each in types):
            return NotImplemented
        kwargs, name = kwargs or {}, name_of(func)
        if self.is_closed:
            return func(*args, **kwargs)
        # Only the model's own call may raise into the model.
        if self._shielded(name, lambda: name not in self._operators and is_made_of_others(func)):
            with pushed(self):
                return func._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if func.is_view:
            return func(*args, **kwargs)
        before = self._shielded(name, lambda: self._before(func, args, kwargs)) or (args, kwargs)
        result = func(*args, **kwargs)
        self._shielded(name, lambda: self._observe(name, func, before[0], before[1], result))
        return result

    def note_launch(self, name: str, args: Any, kwargs: Any) -> None:
        with unwatched():
            self._shielded(name, lambda: self._observe(name, None, args, kwargs, None))

    def _shielded(self, name: str, step: Callable[[], Any]) -> Any:
        """Returns None after an error, which is kept under the operator alone."""
        try:
            return step()
        except Exception as error:
            site = self._ledger.site(Place(OUTSIDE, name))
            site.calls += 1
            site.error = text_of(error)
            return None

    def _frame(self) -> Frame | None:
        frames = self._modules.frames
        return frames[-1] if frames else None

    def _before(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Returns copies of the arguments, if the call overwrites what it will be judged on."""
        frame = self._frame()
        if not (frame and func._schema.is_mutable and is_step(func) and not frame.is_linear):
            return None
        if name_of(func) in READERS or name_of(func) in self._operators:
            return None
        is_wanted = frame.is_due or multiplications_of(
            name_of(func), tensors_among(args), tensors_among(args)
        )
        return copied((args, kwargs), through_objects=False) if is_wanted else None

    def _observe(self, name: str, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        inputs = tensors_among([*args, *kwargs.values()])
        results = tensors_among(result if isinstance(result, tuple) else [result])
        # On a GPU, attention returns empty tensors beside its output.
        if not any(each.numel() != 0 and not each.is_meta for each in results or inputs):
            return
        call, frame = Dispatched(name, func, args, kwargs, result, inputs, results), self._frame()
        if frame and frame.is_due:
            frame.sight.see(name, args, inputs, results)
            frame.sight.is_random |= func is not None and is_random(func, args, kwargs)
        products = multiplications_of(name, inputs, results)
        is_read = name in self._operators or func is None or is_low_precision(name, inputs + results)
        if frame and frame.is_linear:
            # The layer is judged as a whole, and only the engine can add to that.
            if name in self._operators or (is_read and name in READERS):
                self._account(call, frame, 0, self._read)
        elif is_read or (frame and not name.startswith(("aten.", "prim", "profiler.")) and results):
            self._account(call, frame, products, self._read)
        elif frame and products:
            self._account(call, frame, products, self._step)
        elif frame and frame.is_due and is_step(func) and float_result(results) is not None:
            self._judge_plain(call, frame)

    def _judge_plain(self, call: Dispatched, frame: Frame) -> None:
        """Such calls are many, so those that pass count for their module and get no site of their own."""
        if is_random(call.func, call.args, call.kwargs) or any(each.is_quantized for each in call.inputs):
            return
        place, site = Place(frame.known.name, call.name), Site(calls=1)
        self._attempt(call, place, site, self._step)
        if site.status == "pass" and site.finding:
            frame.steps.append(site.finding)
        elif site.status == "fail" or site.error or site.reason:
            frame.sites.append(self._ledger.sites.setdefault(place, site))

    def _account(self, call: Dispatched, frame: Frame | None, products: int, judge: Any) -> None:
        module, is_backward = self._modules.current()
        # What cannot be read has one site, so that a verdict on its module covers calls of every size.
        is_opaque = judge == self._read and call.name not in READERS and call.name not in self._operators
        place = Place(
            module, call.name, is_backward, "" if is_opaque else kind_of(call.inputs + call.results)
        )
        with self._ledger.lock:
            site = self._ledger.site(place)
            site.calls += 1
            site.products += products
            if frame:
                frame.sites.append(site)
                is_coded = (
                    call.name not in READERS and judge == self._read and any(map(is_narrow, call.inputs))
                )
                frame.coded += [site] * is_coded
            is_first = frame and frame.site.calls == 1 and site.calls <= _MOST_IN_FIRST_CALL
            if is_first or self._ledger.is_due(site):
                self._attempt(call, place, site, judge)

    def _attempt(self, call: Dispatched, place: Place, site: Site, judge: Any) -> None:
        try:
            if is_being_captured(call.inputs + call.results):
                raise Declined("it was recorded into a CUDA graph")
            with self._ledger.judging(), unwatched():
                findings = judge(call, place, site)
            for finding in findings:
                self._ledger.add(site, finding)
            site.judged += bool(findings)
            site.reason = site.reason if findings else "it has nothing to judge"
        except Declined as refusal:
            site.reason = str(refusal)
        except Exception as error:
            site.error = text_of(error)

    def _step(self, call: Dispatched, place: Place, site: Site) -> list[Finding]:
        out = float_result(call.results)
        if out is None or is_random(call.func, call.args, call.kwargs):
            raise Declined(
                "it draws random numbers" if out is not None else "it is not in 16 or 32-bit floats"
            )
        finding = judge_step(call.func, call.args, call.kwargs, out, self._declaring)
        if finding.status == "fail":
            finding = replace(finding, text=f"{self._heading(call, place)}\n{finding.text}")
        return [finding]

    def _heading(self, call: Dispatched, place: Place, unit: str = "") -> str:
        where = f", in {unit}" * bool(unit)
        return f"The first wrong call is {place.text()} in {place.module}, on {call.shapes()}{where}."

    def _parts(self, call: Dispatched) -> Iterator[Call]:
        if call.name in self._operators:
            try:
                arguments = self._operators[call.name](call.result, *call.args, **call.kwargs)
            except NotImplementedError as refusal:
                raise Declined(str(refusal) or "its mapping declined it") from refusal
            yield Call(arguments)
        elif call.name in READERS:
            names = (each.name for each in call.func._schema.arguments)
            given = dict(zip(names, call.args, strict=False)) | call.kwargs
            yield from READERS[call.name](call.results[0], given, self._sampler)
        else:
            raise Declined("fpconform has no reading of it: map it with operators=, or give reference=")

    def _read(self, call: Dispatched, place: Place, site: Site) -> list[Finding]:
        kind = (call.name, place.tensors)
        if kind in self._passed_in_full and call.name in READERS and not self._sampler.whole:
            with self._sampler.briefly():
                findings = [self._verify(part, call, place, site, saves=False) for part in self._parts(call)]
            if all(each.status == "pass" for each in findings):
                return findings
        findings = [self._verify(part, call, place, site, saves=True) for part in self._parts(call)]
        if findings and all(each.status == "pass" for each in findings):
            self._passed_in_full.add(kind)
        return findings

    def _verify(self, part: Call, call: Dispatched, place: Place, site: Site, saves: bool) -> Finding:
        declaring = replace(self._declaring, implied=part.implied)
        verdict, json = verify_arguments(part.arguments, declaring, self._allow_weak)
        # Another call may still prove the kernel right, unless each must catch a given error.
        is_weak = verdict.status == "fail" and verdict.is_too_weak and declaring.must_catch is None
        finding = Finding(
            TOO_WEAK if is_weak else verdict.status, verdict.text, "", verdict.caught_error, json=json
        )
        for narrow, source in part.narrow:
            if _has_shares(narrow):
                site.add_shares(*_shares(narrow, source))
        if finding.status != "fail":
            return self._nan_of(part, call, place) or finding
        lines = [
            self._heading(call, place, part.unit),
            "Positions below count within the part of it that was judged.",
        ]
        lines.append(verdict.text)
        if saves and not self._has_failed:
            self._has_failed = True
            try:
                lines.append(self._save(part, declaring, place, call.shapes()))
            except Exception as error:
                lines.append(f"Its reproducer could not be saved: {text_of(error)}")
        return replace(finding, text="\n".join(filter(None, lines)), cause=KERNEL)

    def _nan_of(self, part: Call, call: Dispatched, place: Place) -> Finding | None:
        """In a forward pass, it is each module's result that is searched for NaN."""
        tensors = [each for each in part.arguments.values() if isinstance(each, torch.Tensor)]
        if self._has_seen_nan or self._frame() or not any(map(has_nan, tensors)):
            return None
        where = f"{place.text()} in {place.module}"
        inputs = [each for each in call.inputs if each is not call.results[0]] if call.results else tensors
        if all(map(is_finite, inputs)):
            self._has_seen_nan = True
            return Finding("fail", f"Finite inputs became NaN at {where}.", NAN)
        if not any("NaN is first" in each for each in self._ledger.warnings):
            self._ledger.warnings.append(f"NaN is first seen at {where}, whose inputs are not finite")
        return None

    def _save(self, call: Call, declaring: Declaring, place: Place, shapes: str) -> str:
        if self._reproducers is None:
            return ""
        notes = [
            ("module", place.module),
            ("operator", place.text()),
            ("tensors", shapes),
            ("torch", torch.__version__),
        ]
        data = _core.dump_bytes(*split_arguments(call.arguments), notes)
        stem = re.sub(r"[^\w.-]+", "-", f"{place.module[-80:]}-{place.operator}", flags=re.ASCII).strip(".-")
        path = self._reproducers / f"{stem}-{zlib.crc32(data):08x}.safetensors"
        self._reproducers.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        device = device_of(call.arguments["out"])
        command = ["fpconform", "verify", str(path), *declaring.flags(device.accumulator if device else None)]
        return (
            f"To see it again: {' '.join(map(_core.shell_word, command))}\n"
            f"That file ({math.ceil(len(data) / 1024)} KiB) holds a slice of your model's weights and "
            "activations. Check that you may share them before you send it."
        )
