"""Follows each call of a module, and has the module judged as a whole."""

import math
import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from fpconform._audit import patches
from fpconform._audit.auditor import Auditor, is_being_captured, kind_of
from fpconform._audit.compiled import Before, CompiledRun, eager_changes, is_compiled, results_of
from fpconform._audit.dispatching import pushed, unwatched, without_modes
from fpconform._audit.findings import Finding
from fpconform._audit.linears import LinearCall, has_own_hooks, is_linear, judge_linear
from fpconform._audit.modules import ChildCall, Frame, Known, ModuleTracker, uncompiled
from fpconform._audit.namesakes import NamesakeRun, copy_of_values, inputs_of, judge_stored, state_of
from fpconform._audit.nans import NanSearch
from fpconform._audit.patches import ModuleCalls, run_module
from fpconform._audit.reruns import Changes, swapped
from fpconform._audit.sampling import Declined
from fpconform._audit.sites import COMPILED, FORWARD, STORED, Ledger, Place, Site, text_of
from fpconform._audit.values import cloned, copied, has_nan, tensors_in
from fpconform._audit.weights import guessed_in, has_quantized_weights, own_tensors, stored_in
from fpconform._devices import describe

# The layers of healthy models differ by less than this factor in their largest weight.
_ODD_SIZE = 100
_UNSEEN = "no operator was seen to take its quantized weights: give reference="
_OUT_OF_RANGE = "after a guilty module, its input has left the range in which its kernel is exact"
_EAGER = "it ran eagerly, so what its compiler makes of it is not known: compile the module instead"


def _tensors(value: Any) -> list[Any]:
    return list(tensors_in(value).values())


def _listening(module: Any, heard: list[tuple[Any, Any]]) -> Changes:
    """Returns the change after which copies of what a module's forward gets and returns are kept."""
    forward = module.forward

    def listen(*args: Any, **kwargs: Any) -> Any:
        with without_modes():
            given = copied((args, kwargs))
        result = forward(*args, **kwargs)
        with without_modes():
            heard.append((given, copied(result)))
        return result

    return [(vars(module), "forward", listen)]


class Watcher:
    def __init__(self, auditor: Auditor, modules: ModuleTracker, ledger: Ledger) -> None:
        self.has_used_reference = False
        self._auditor, self._modules, self._ledger = auditor, modules, ledger
        self._calls = ModuleCalls(self._call)
        self._compiled = CompiledRun(modules, self._calls)
        self._reference_lock = threading.RLock()
        self._peaks: dict[str, dict[str, float]] = {}
        self._has_judged_weights: set[int] = set()
        self._narrowed: set[str] = set()
        self._nans = NanSearch(ledger)

    def install(self, stack: ExitStack) -> None:
        stack.callback(self._close)
        stack.enter_context(self._calls.installed())
        patches.follow_threads(stack, self._watching)
        patches.follow_triton(stack, self._note_launch)
        patches.follow_compiled_functions(stack, self._runs_eagerly)
        stack.enter_context(pushed(self._auditor))

    def _close(self) -> None:
        self._auditor.is_closed = True
        for module, known in self._modules.all_known():
            with self._shielded(known.name), unwatched():
                if has_quantized_weights(module):
                    self._ledger.quantized.setdefault(known.name, False)
        sizes = {name: peaks["weight"] for name, peaks in self._peaks.items() if peaks.get("weight")}
        usual = statistics.median_low(sizes.values()) if sizes else 0
        self._ledger.warnings += [
            f"the weights of {name} reach {size / usual:.2g} times the usual size: is a scale wrong?"
            for name, size in sizes.items()
            if size > _ODD_SIZE * usual
        ]

    def _is_watching(self) -> bool:
        return any(each is self._auditor for each in _get_current_dispatch_mode_stack())

    def _watching(self) -> Any:
        return nullcontext() if self._is_watching() or self._auditor.is_closed else pushed(self._auditor)

    def _note_launch(self, name: str, args: Any, kwargs: Any) -> None:
        # A launch inside an operator is a part of that operator.
        if self._is_watching():
            self._auditor.note_launch(name, args, kwargs)

    def _runs_eagerly(self) -> bool:
        if not self._is_watching():
            return False
        site = self._ledger.site(Place(self._modules.current()[0], "a compiled function"))
        site.calls += 1
        site.reason, site.is_required = _EAGER, True
        return True

    @contextmanager
    def _shielded(self, name: str, site: Site | None = None) -> Iterator[None]:
        """A module may override any of what is asked of it, and the model must go on."""
        try:
            yield
        except Declined as refusal:
            (site or self._ledger.site(Place(name, FORWARD))).reason = str(refusal)
        except Exception as error:
            (site or self._ledger.site(Place(name, FORWARD))).error = text_of(error)

    @contextmanager
    def _judging(self, frame: Frame) -> Iterator[None]:
        with (
            self._shielded(frame.known.name, frame.site),
            self._ledger.judging(),
            without_modes(),
            torch.no_grad(),
            self._calls.handled_by(run_module),
        ):
            yield

    def _call(self, module: Any, args: Any, kwargs: Any) -> Any:
        frames = self._modules.frames
        # A module that an operator calls inside itself is a part of that operator.
        if frames and not self._is_watching():
            return run_module(module, args, kwargs)
        frame = None
        with self._shielded(type(module).__name__):
            frame = self._frame_for(module, args, kwargs)
        with nullcontext() if frames else self._watching():
            if frame is None:
                return run_module(module, args, kwargs)
            parent = frames[-1] if frames else None
            is_kept = parent is not None and parent.keeps_children and frame.known.namesake is not None
            inputs = {}
            if parent is None:
                with self._judging(frame):
                    self._nans.begin(frame, _tensors((args, kwargs)))
            if is_kept:
                with self._judging(frame):
                    named = inputs_of(frame.known.namesake, args, kwargs)
                    inputs = {path: cloned(each) for path, each in named.items()}
            order = self._ledger.now()
            result = (self._run_compiled if is_compiled(module) else self._run)(frame, args, kwargs)
        with self._judging(frame):
            self._nans.leave(frame, parent, _tensors((args, kwargs)), _tensors(result))
            if parent and is_kept:
                kept = copied(result, copy_of_values, through_objects=False)
                parent.children.append(
                    ChildCall(module, frame.known.namesake, frame.known.name, inputs, kept, order)
                )
                parent.sight.dtypes |= {each.dtype for each in _tensors(kept)}
            elif parent and frame.known.namesake is None:
                parent.children += frame.children
                parent.sites += frame.sites
                parent.sight.add(frame.sight)
            if parent:
                parent.holds_random |= frame.holds_random or frame.sight.is_random
        return result

    def _frame_for(self, module: Any, args: Any, kwargs: Any) -> Frame | None:
        known, tensors = self._modules.know(module), _tensors((args, kwargs))
        if known is None:
            return None
        parent = self._modules.frames[-1] if self._modules.frames else None
        kind, cache = kind_of(tensors), parent.cache if parent else 0
        if parent is None and known.namesake is not None:
            cache = sum(each.numel() for each in state_of(module, args, kwargs).values()).bit_length()
        # A longer cache is another place for the modules that handle it, which have more than one argument.
        kind += f" {cache}" * (len(args) + len(kwargs) > 1)
        site = self._ledger.site(Place(known.name, COMPILED if is_compiled(module) else FORWARD, False, kind))
        site.calls += 1
        frame = Frame(module, known, site, cache)
        is_part = (
            known.namesake is None and parent is not None and (parent.keeps_children or parent.is_linear)
        )
        frame.is_due = self._ledger.is_due(site) or (is_part and parent is not None and parent.is_due)
        frame.is_due &= not any(each.is_meta for each in tensors) and not is_being_captured(tensors)
        has_one_input = len(tensors) == 1 and tensors[0].dim() > 0
        frame.is_linear = (
            has_one_input and (is_linear(module) or is_linear(known.namesake)) and not is_compiled(module)
        )
        is_compared = known.namesake is not None and known.namesake is not module and not frame.is_linear
        frame.keeps_children = frame.is_due and (
            is_compared or (is_part and parent is not None and parent.keeps_children)
        )
        return frame

    def _run(self, frame: Frame, args: Any, kwargs: Any) -> Any:
        known, before = frame.known, None
        is_compared = frame.keeps_children and known.namesake is not None
        if frame.is_due and (frame.is_linear or is_compared):
            with self._judging(frame):
                before = copied((args, kwargs))
        # Without a reference, hooks are a part of what is meant, and a layer is judged inside them.
        inner: list[tuple[Any, Any]] = []
        is_hooked = before is not None and known.namesake is None and has_own_hooks(frame.module)
        with self._modules.inside(frame), swapped(_listening(frame.module, inner) if is_hooked else []):
            result = run_module(frame.module, args, kwargs)
        # The product of a layer inside a wrapper counts once, for the wrapper.
        is_wrapped = any(each.is_linear for each in self._modules.frames)
        if frame.is_linear and isinstance(result, torch.Tensor) and not is_wrapped:
            frame.site.products += result.numel() * _tensors((args, kwargs))[0].shape[-1]
        if not frame.is_due:
            return result
        is_whole = False
        if device := next((each.device for each in _tensors(result) if each.device.type != "cpu"), None):
            self._ledger.device = describe(device)
        with self._judging(frame):
            frame.sight.dtypes |= {each.dtype for each in _tensors((args, kwargs, result))}
            if before is not None and frame.is_linear:
                given, out = inner[-1] if inner else (before, result)
                is_whole = self._judge_linear(frame, _tensors(given)[0], out)
            elif before is not None:
                is_whole = self._judge_by_namesake(
                    frame, before, result, state_of(known.namesake, args, kwargs)
                )
        if frame.steps and not is_whole:
            self._ledger.add(frame.site, max(frame.steps, key=lambda each: each.caught_error or 0))
        frame.site.judged += frame.site.finding is not None
        with self._judging(frame):
            self._settle(frame, _tensors((args, kwargs)), is_whole)
        return result

    def _settle(self, frame: Frame, inputs: list[Any], is_whole: bool) -> None:
        """A module with quantized weights must have had its product judged, in parts or as a whole."""
        if has_quantized_weights(frame.module):
            self._ledger.quantized[frame.known.name] = True
            if not (frame.is_linear or frame.sight.looks_up or any(site.products for site in frame.sites)):
                self._count_unseen_product(frame, inputs)
            for site in [*frame.coded, *(each for each in frame.sites if each.products), frame.site]:
                site.is_required = True
        for site in frame.sites if is_whole else []:
            site.is_covered = True

    def _count_unseen_product(self, frame: Frame, inputs: list[Any]) -> None:
        """It counts as one multiplication of each code for each token."""
        if not frame.coded:
            frame.coded.append(self._ledger.site(Place(frame.known.name, "its product")))
            frame.coded[0].calls += 1
            frame.coded[0].reason = _UNSEEN
            frame.sites += frame.coded
        tokens = math.prod(inputs[0].shape[:-1]) if inputs else 1
        frame.coded[-1].products += tokens * max(
            (each.numel() for each in own_tensors(frame.module).values()), default=1
        )

    def _add_stored(self, module: Any, known: Known, findings: list[Finding]) -> None:
        self._has_judged_weights.add(id(module))
        # Each tensor has a site of its own, so that a right bias hides no weak verdict on a weight.
        for index, finding in enumerate(findings):
            self._ledger.add(self._ledger.site(Place(known.name, STORED, False, str(index))), finding)

    def _judge_linear(self, frame: Frame, x: Any, out: Any) -> bool:
        known = frame.known
        out = next(iter(_tensors(out)), None)
        if out is None or out.numel() == 0 or x.numel() == 0:
            return True
        namesake = (
            known.namesake if is_linear(known.namesake) and known.namesake is not frame.module else None
        )
        self.has_used_reference |= known.namesake is not None
        has_right_kernels = any(site.status == "pass" for site in frame.sites)
        peaks = self._peaks.setdefault(known.name, {})
        call = LinearCall(frame.module, namesake, x, out, frame.sight, known.head, peaks, has_right_kernels)
        with unwatched(), self._reference_lock if namesake else nullcontext():
            *stored, finding = judge_linear(call, id(frame.module) not in self._has_judged_weights)
        self._add_stored(frame.module, known, stored)
        if finding.is_from_input and self._ledger.has_failure_besides(known.name):
            raise Declined(_OUT_OF_RANGE)
        self._ledger.add(frame.site, finding)
        return True

    def _judge_by_namesake(self, frame: Frame, before: Any, result: Any, state: dict[str, Any]) -> bool:
        self.has_used_reference = True
        run, epsilon = NamesakeRun(frame, self._modules, self._calls, {}), frame.sight.epsilon
        with self._reference_lock:
            for module, known in run.own_modules():
                is_new = id(module) not in self._has_judged_weights and not self._is_running(module)
                if known and known.namesake is not None and known.namesake is not module and is_new:
                    with unwatched():
                        self._add_stored(
                            module, known, judge_stored(module, known, stored_in(module), epsilon)
                        )
            if any(map(has_nan, _tensors(before))):
                return False
            finding, value = None, None
            if guessed := guessed_in(frame.module, frame.known.namesake):
                finding, _ = NamesakeRun(frame, self._modules, self._calls, guessed).judge(
                    before, result, state
                )
            if finding and finding.status == "pass":
                with unwatched():
                    self._add_stored(
                        frame.module, frame.known, judge_stored(frame.module, frame.known, guessed, epsilon)
                    )
            else:
                finding, value = run.judge(before, result, state)
        self._ledger.add(frame.site, finding, run.order_of(value))
        return True

    def _is_running(self, module: Any) -> bool:
        return any(each.module is module for each in self._modules.frames)

    def _run_compiled(self, frame: Frame, args: Any, kwargs: Any) -> Any:
        """The model gets what the compiled code returns. Its eager code runs on copies, and is audited."""
        module, before, exact = frame.module, None, {}
        frame.keeps_children = False
        if frame.is_due:
            with self._judging(frame):
                before = Before.of(module, args, kwargs)
        if before is not None:
            with (
                self._shielded(frame.known.name, frame.site),
                self._ledger.judging(),
                self._modules.inside(frame),
            ):
                exact = before.run(self._eager_form(module))
        with self._calls.lifted(), without_modes():
            result = run_module(module, args, kwargs)
        if before is not None and exact:
            with self._judging(frame):
                if frame.holds_random:
                    raise Declined("it draws random numbers, which its compiled code draws otherwise")
                finding = self._compiled.judge(before, results_of(module, result, args, kwargs), exact)
                frame.site.judged += 1
                self._blame_compiler(frame, before, finding)
        frame.site.is_required |= bool(frame.site.reason) and not module.training
        return result

    def _blame_compiler(self, frame: Frame, before: Before, finding: Finding) -> None:
        """Narrowing compiles many modules, so it is done once for each compiled one."""
        if finding.status != "fail":
            self._ledger.add(frame.site, finding)
        elif frame.known.name not in self._narrowed:
            self._narrowed.add(frame.known.name)
            guilty, finding = self._compiled.narrowed(before, finding)
            name = (self._modules.find(guilty) or frame.known).name
            self._ledger.add(
                frame.site if name == frame.known.name else self._ledger.site(Place(name, COMPILED)), finding
            )

    def _eager_form(self, module: Any) -> Callable[[Any, Any], Any]:
        def run(args: Any, kwargs: Any) -> Any:
            with swapped(eager_changes(module)):
                return uncompiled(module)(*args, **kwargs)

        return run
