"""Calling a kernel by the names of its parameters."""

import difflib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from fpconform import _core
from fpconform._kernel import Problem, Reply
from fpconform._signatures import OPERATION_NAMED, OPERATIONS, TENSORS, AttributeRole


def _supplied_for(patterns: Sequence[str]) -> set[str]:
    """The names that some case of the patterns' operations could supply."""
    names = {"problem", "out_dtype"}
    for pattern in patterns:
        head = pattern.strip().lower().partition("/")[0]
        start, star, _ = head.partition("*")
        meant = [
            each
            for each in OPERATIONS
            if (each.names[0].startswith(start) if star else each.names[0] == head)
        ]
        for operation in meant or OPERATIONS:
            names.update(role.name for role in operation.tensors)
            names.update(role.name for role in operation.attributes)
    return names


def _argument_for(role: AttributeRole, text: str) -> object:
    if role.is_block:
        return tuple(int(extent) for extent in text.split("x"))
    return int(text) if role.is_count else text


class Parameters:
    def __init__(self, kernel: Callable[..., Any], patterns: Sequence[str]) -> None:
        every = inspect.signature(kernel).parameters
        self._kernel = kernel
        self.named = {name: p for name, p in every.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        self._takes_any = any(p.kind == p.VAR_KEYWORD for p in every.values())
        self._supplied = _supplied_for(patterns)
        self._not_taken: set[str] = set()  # what cases had, and were declined for
        for name, parameter in self.named.items():
            if name not in self._supplied and parameter.default is parameter.empty:
                raise self._mistyped(name)

    def understood(self) -> list[str]:
        """A kernel that names all its tensors is in no danger from a rare one: that case is declined."""
        may_ignore_one = self._takes_any or "problem" in self.named
        words = [name for name in (self.named if may_ignore_one else TENSORS) if name != "flags"]
        # A parameter with a default may well mean something else.
        needs_flags = "flags" in self.named and self.named["flags"].default is inspect.Parameter.empty
        return [*words, "flags"] if needs_flags else words

    def _meant_by(self, name: str) -> list[str]:
        known = [role.name for each in OPERATIONS for role in each.tensors if name.lower() in role.aliases]
        if meant := [each for each in known if each in self._supplied]:
            return meant[:1]
        return difflib.get_close_matches(name.lower(), self._supplied - self.named.keys(), n=1, cutoff=0.7)

    def _mistyped(self, name: str) -> _core.UsageError:
        advice = "".join(f"did you mean {meant}? " for meant in self._meant_by(name))
        return _core.UsageError(
            f"no case can supply the kernel's parameter {name}: {advice}"
            f"Use {', '.join(sorted(self._supplied))}, or bind it with functools.partial"
        )

    def check_optional_ones(self) -> None:
        """Looks for a mistyped optional parameter, which would explain why a run judged nothing."""
        for name in self.named:
            if name not in self._supplied and self._not_taken.intersection(self._meant_by(name)):
                raise self._mistyped(name)

    def _attributes_of(self, problem: Problem) -> dict[str, object]:
        given = {}
        for role in OPERATION_NAMED[problem.op].attributes:
            text = problem.attributes.get(role.name, role.neutral)
            parameter = self.named.get(role.name)
            if parameter is None:
                if role.neutral and text != role.neutral and "problem" not in self.named:
                    self._not_taken.add(role.name)
                    raise NotImplementedError(f"the kernel has no parameter {role.name}")
            # A parameter with a value of its own, such as block=128, need not mean what the attribute does.
            elif text and (role.neutral or parameter.default is None or parameter.default is parameter.empty):
                given[role.name] = _argument_for(role, text)
        return given

    def __call__(self, problem: Problem, reply: Reply) -> Any:
        named = self.named
        extras = {"problem": problem, "out_dtype": problem.outputs["out"].dtype, **problem.outputs}
        extras.update(self._attributes_of(problem))
        arguments = {name: value for name, value in {**extras, **problem.inputs}.items() if name in named}
        unnamed = {name: value for name, value in problem.inputs.items() if name not in named}
        if self._takes_any:
            arguments.update(unnamed)
        elif unnamed and "problem" not in named:
            self._not_taken.update(unnamed)
            raise NotImplementedError(f"the kernel has no parameter {', '.join(unnamed)}")
        lacking = [name for name, p in named.items() if p.default is p.empty and name not in arguments]
        if lacking:
            raise NotImplementedError(f"the case has nothing for the parameter {', '.join(lacking)}")
        result = self._kernel(**arguments)
        if result is None and "out" in named and "problem" not in named:
            for name in problem.outputs:
                if name not in named and TENSORS[name].is_optional_output:
                    self._not_taken.add(name)
                    raise NotImplementedError(f"the kernel has no parameter {name}")
        return result
