"""The dispatch mode that sees each call, and decides which to judge."""

import functools
import math
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fpconform import _core
from fpconform._audit.modules import OUTSIDE, ModuleTracker
from fpconform._audit.operators import READERS, is_low_precision, is_narrow_float
from fpconform._audit.sampling import Call, Declined, Sampler
from fpconform._audit.sites import TOO_WEAK, Place, Site, text_of
from fpconform._declaring import Declaring
from fpconform._devices import device_of
from fpconform._verify import Verdict, split_arguments, verify_arguments

# Repeated calls are judged while that has taken less than so many times the model's own time.
_BUDGET = 3
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

Mappings = Mapping[Any, Callable[..., Mapping[str, Any]]]


@dataclass(frozen=True)
class WrongCall:
    place: Place
    shapes: str
    verdict: Verdict
    saved: str  # what became of its reproducer


def _name_of(operator: Any) -> str:
    """As in aten._scaled_mm, from an operator, its overload, a custom_op, or any of their names."""
    operator = getattr(operator, "_opoverload", operator)
    return str(getattr(operator, "overloadpacket", operator)).replace("::", ".")


@functools.cache
def _is_made_of_others(func: Any) -> bool:
    """In inference mode, such operators as `linear` and `to` arrive in place of those that they call."""
    if not torch._C._dispatch_has_kernel(func.name()):
        return False
    keys = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CPU", "CUDA")
    composite, *dedicated = (torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key) for key in keys)
    return bool(composite and not any(dedicated))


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


def _holders_of_nan(call: Call) -> list[str]:
    return [
        name
        for name, tensor in call.arguments.items()
        if isinstance(tensor, torch.Tensor)
        and tensor.is_floating_point()
        and tensor.dtype != torch.float4_e2m1fn_x2
        and bool(tensor.float().isnan().any())
    ]


class Auditor(TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self,
        model: Any,
        declaring: Declaring,
        sampler: Sampler,
        operators: Mappings,
        reproducers: Path | None,
        allow_weak: bool,
    ) -> None:
        super().__init__()
        self.modules = ModuleTracker(model)
        self.sites: dict[Place, Site] = {}
        self.first_wrong: WrongCall | None = None
        self.first_nan = ""  # where it was seen
        self._declaring = declaring
        self._sampler = sampler
        self._operators = {_name_of(operator): mapping for operator, mapping in operators.items()}
        self._reproducers = reproducers
        self._allow_weak = allow_weak
        self._start = time.perf_counter()
        self._spent = 0.0
        self._lock = threading.Lock()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A tensor subclass then unwraps its tensors, and the calls that it makes come back here.
        if any(each not in _PLAIN_TYPES for each in types):
            return NotImplemented
        kwargs = kwargs or {}
        # Only the model's own call may raise into the model.
        if self._shielded(func, lambda: _name_of(func) not in self._operators and _is_made_of_others(func)):
            with self:
                return func._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        result = func(*args, **kwargs)
        self._shielded(func, lambda: self._observe(func, result, args, kwargs))
        return result

    def _shielded(self, func: Any, step: Callable[[], Any]) -> Any:
        """Returns None after an error, which is kept under the operator alone."""
        try:
            return step()
        except Exception as error:
            with self._lock:
                site = self.sites.setdefault(Place(OUTSIDE, _name_of(func), False, ""), Site())
                site.calls += 1
                site.error = text_of(error)
            return None

    def _observe(self, func: Any, result: Any, args: Any, kwargs: Any) -> None:
        name = _name_of(func)
        tensors = [each for each in tree_leaves((args, kwargs, result)) if isinstance(each, torch.Tensor)]
        is_ours = name in self._operators or is_low_precision(name, func.is_view, tensors)
        if not is_ours:
            return
        # On a GPU, attention returns empty tensors beside its output.
        written = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)] or tensors
        if any(each.numel() != 0 and not each.is_meta for each in written):
            with self._lock, torch.no_grad():
                self._account(name, tensors, lambda: self._calls(func, result, args, kwargs))

    def _calls(self, func: Any, result: Any, args: Any, kwargs: Any) -> Iterator[Call]:
        name = _name_of(func)
        if name in self._operators:
            try:
                arguments = self._operators[name](result, *args, **kwargs)
            except NotImplementedError as refusal:
                raise Declined(str(refusal) or "its mapping declined it") from refusal
            yield Call(arguments)
        elif name in READERS:
            given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
            yield from READERS[name](result[0] if isinstance(result, tuple) else result, given, self._sampler)
        else:
            raise Declined("fpconform has no reading of it: map it with operators=")

    def _is_due(self, site: Site, now: float) -> bool:
        if self._sampler.whole or site.calls == 1:
            return True
        # Ever more rarely, so that the first layers do not use up the time.
        return site.calls >= site.judged**2 and self._spent < _BUDGET * (now - self._start - self._spent)

    def _account(self, name: str, tensors: list[Any], calls: Callable[[], Iterator[Call]]) -> None:
        start = time.perf_counter()
        module, is_backward = self.modules.current()
        # Kernels choose their code by size, so sizes that differ by a factor of two are other sites.
        kind = " ".join(f"{each.dtype}{[extent.bit_length() for extent in each.shape]}" for each in tensors)
        place = Place(module, name, is_backward, kind)
        site = self.sites.setdefault(place, Site())
        site.calls += 1
        if not self._is_due(site, start):
            return
        try:
            # Nothing has run yet, and reading a tensor would break the capture.
            if any(each.is_cuda for each in tensors) and torch.cuda.is_current_stream_capturing():
                raise Declined("it was recorded into a CUDA graph")
            verdicts = [self._verify(call, place, site, tensors) for call in calls()]
            site.judged += bool(verdicts)
            site.reason = site.reason if verdicts else "it has nothing to judge"
        except Declined as refusal:
            site.reason = str(refusal)
        except Exception as error:
            site.error = text_of(error)
        self._spent += time.perf_counter() - start

    def _verify(self, call: Call, place: Place, site: Site, tensors: list[Any]) -> Verdict:
        declaring = replace(self._declaring, implied=call.implied)
        verdict, json = verify_arguments(call.arguments, declaring, self._allow_weak)
        # Another call may still prove the kernel right, unless each must catch a given error.
        is_weak = verdict.status == "fail" and verdict.is_too_weak and declaring.must_catch is None
        status = TOO_WEAK if is_weak else verdict.status
        site.add(status, verdict, json)
        if status == "fail" and self.first_wrong is None:
            shapes = ", ".join(
                f"{str(each.dtype).removeprefix('torch.')}{list(each.shape)}" for each in tensors
            )
            try:
                saved = self._save(call, declaring, place, shapes)
            except Exception as error:
                saved = f"Its reproducer could not be saved: {text_of(error)}"
            self.first_wrong = WrongCall(place, shapes, verdict, saved)
        if not self.first_nan and (names := _holders_of_nan(call)):
            side = "the output" if names == ["out"] else "an input"
            self.first_nan = f"{side} of {place.text()} in {place.module}"
        for narrow, source in call.narrow:
            if is_narrow_float(narrow) and narrow.dtype not in (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu):
                site.add_shares(*_shares(narrow, source))
        return verdict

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
