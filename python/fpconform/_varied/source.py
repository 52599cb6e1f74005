"""The user's `make`: its axes and options, its seeded draws, and private copies of what it returns."""

import copy
import inspect
import random
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from fpconform._core import Setup, UsageError, parameters_of
from fpconform._replay.record import Arguments, Tensor

# A parameter whose default is one of these is tried with the others.
_USUAL_OPTIONS = ((False, True), (torch.bfloat16, torch.float16, torch.float32))


def _is_plain(value: Any) -> bool:
    """A subclass that handles operators itself, as a quantized weight does, has no memory of its own."""
    return (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and value.layout == torch.strided
        and not (value.is_quantized or value.is_nested or value.is_meta)
    )


def standing_for(old: Tensor, new: Tensor) -> Tensor:
    """Libraries hang scales and layouts on their tensors, as attributes or as a subclass."""
    if type(old) is not torch.Tensor:
        new = torch.Tensor._make_subclass(type(old), new)
    new.__dict__.update(old.__dict__)
    return new.requires_grad_(old.requires_grad)


def tensors_in(arguments: Arguments) -> dict[str, Tensor]:
    """Names each plain tensor once. One in a list or a dictionary is named as weights.0 is."""
    named: dict[int, tuple[str, Tensor]] = {}
    for path, leaf in pytree.tree_flatten_with_path(arguments)[0]:
        if _is_plain(leaf):
            named.setdefault(id(leaf), (".".join(str(key).strip(".[]'") for key in path), leaf))
    return dict(named.values())


def replaced(arguments: Arguments, old: Tensor, new: Tensor) -> Arguments:
    result: Arguments = pytree.tree_map(lambda leaf: new if leaf is old else leaf, arguments)
    return result


def bytes_of(tensor: Tensor) -> Tensor:
    """Returns all of the memory that the tensor is a part of."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def copied(arguments: Arguments, device: Any = None) -> Arguments:
    """The copies have the strides, the surroundings and the shared memory of the originals."""
    memories: dict[int, Tensor] = {}
    copies: dict[int, Any] = {}
    for tensor in tensors_in(arguments).values():
        address = tensor.untyped_storage().data_ptr()
        if address not in memories:
            memories[address] = bytes_of(tensor).to(device or tensor.device, copy=True)
        new = torch.empty(0, dtype=tensor.dtype, device=memories[address].device)
        new.set_(memories[address].untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
        copies[id(tensor)] = standing_for(tensor, new.conj() if tensor.is_conj() else new)

    def copy_of(leaf: Any) -> Any:
        try:
            new = copy.deepcopy(leaf, copies)
        except (TypeError, RuntimeError):
            # A handle, such as a stream, cannot be copied and holds no values.
            return leaf
        return new.to(device) if device and isinstance(new, torch.nn.Module | torch.Tensor) else new

    result: Arguments = pytree.tree_map(copy_of, arguments)
    return result


@contextmanager
def _seeded(number: int) -> Iterator[None]:
    """The caller's generators go on afterwards as if nothing had been drawn."""
    states = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(gpus):
            random.seed(number)
            np.random.seed(number)
            torch.default_generator.manual_seed(number)
            if torch.cuda.is_available():
                torch.cuda.manual_seed_all(number)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


class Source:
    def __init__(
        self,
        make: Callable[..., Any],
        seed: int,
        multiples: Mapping[str, int],
        options: Mapping[str, Sequence[Any]],
        fixed: Sequence[str],
    ) -> None:
        if not callable(make):
            raise UsageError(
                f"inputs is a {type(make).__name__}: give a function that returns a dictionary of arguments, "
                "and whose integer parameters are the axes"
            )
        self._make, self.seed, self._fixed = make, seed, fixed
        defaults = _defaults_of(make)
        self.options = _options_among(defaults, options, fixed)
        sizes = {name: each for name, each in defaults.items() if type(each) is int and each > 0}
        for axis, multiple in multiples.items():
            if axis not in sizes:
                raise UsageError(f"multiples names {axis}, and the axes are: {', '.join(sizes) or 'none'}")
            if type(multiple) is not int:
                raise UsageError(f"{axis}={sizes[axis]} in the example is no multiple of {multiple!r}")
        axes = [name for name in sizes if name not in fixed and name not in options]
        self.parameters = parameters_of(
            [(name, sizes[name], multiples.get(name, 1)) for name in axes],
            [(name, list(values)) for name, values in self.options.items()],
        )
        arguments = self.draw(self.parameters.example)
        known = [*defaults, *arguments, *tensors_in(arguments)]
        if unknown := [name for name in fixed if name not in known]:
            raise UsageError(f"fixed names {unknown[0]}, which is none of {', '.join(dict.fromkeys(known))}")

    def is_fixed(self, name: str) -> bool:
        return any(f"{name}.".startswith(f"{each}.") for each in self._fixed)

    def draw(self, setup: Setup, turn: int = 0) -> Arguments:
        """All cases of one setup start from one draw, so that what was measured on it holds for them."""
        chosen = {name: self.options[name][word] for name, word in setup.options}
        with _seeded(zlib.crc32(f"{self.seed} {setup} {turn}".encode())):
            arguments = self._make(**setup.sizes(), **chosen)
        if not isinstance(arguments, Mapping) or not all(isinstance(key, str) for key in arguments):
            raise UsageError(
                f"inputs returns a {type(arguments).__name__}: it must return a dictionary of the arguments "
                "that the kernel and the reference take by name"
            )
        return copied(dict(arguments))


def _defaults_of(make: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(make).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    for each in named:
        if each.default is each.empty:
            raise UsageError(f"the parameter {each.name} of inputs needs a default, which gives the example")
    return {each.name: each.default for each in named}


def _word_for(value: Any) -> str:
    """A function goes by its name, since its text has an address that differs between runs."""
    text = str(getattr(value, "__name__", value)).lower().removeprefix("torch.")
    return re.sub(r"[^a-z0-9_.+-]+", "_", text).strip("_") or "empty"


def _options_among(
    defaults: Mapping[str, Any], given: Mapping[str, Sequence[Any]], fixed: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Returns each option's values by their words in a case's id, the default first."""
    for name, values in given.items():
        if name not in defaults or name in fixed:
            free = [each for each in defaults if each not in fixed]
            raise UsageError(f"options names {name}, and inputs may vary: {', '.join(free) or 'nothing'}")
        if isinstance(values, str) or not isinstance(values, Sequence):
            raise UsageError(f"options has {values!r} for {name}: give a list of its values")
    options = {}
    for name, default in defaults.items():
        usual = next((each for each in _USUAL_OPTIONS if any(default is one for one in each)), ())
        words = {_word_for(default): default}
        for value in () if name in fixed else given.get(name, usual):
            known = words.setdefault(_word_for(value), value)
            if known is not value and known != value:
                raise UsageError(f"two values of the option {name} are both spelled {_word_for(value)}")
        if len(words) > 1:
            options[name] = words
    return options
