"""The arguments that say what a kernel promises, and how it is to be judged."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fpconform import _core

Declaration = Mapping[str, object] | str | os.PathLike[str]
Presets = str | Sequence[str]


@dataclass(frozen=True)
class Declaring:
    like: Presets | None = None
    declare: Declaration | None = None
    accumulator: str | None = None
    worst_case: bool = False
    must_catch: float | None = None
    # What the call itself says, such as use_fast_accum. It overrides the device's default, and nothing else.
    implied: Mapping[str, object] | None = None

    def is_given(self) -> bool:
        return (self.like, self.declare, self.accumulator) != (None, None, None)

    def require_accumulator(self, default: str | None) -> None:
        if default is None and not self.is_given():
            raise _core.UsageError("how this device adds up products is not known: give accumulator=NAME")

    def settings(self) -> list[tuple[str, str]]:
        """The engine decides which of them overrides which."""
        settings = [(f"implied.{key}", str(value)) for key, value in (self.implied or {}).items()]
        names = [self.like] if isinstance(self.like, str) else self.like or []
        settings += [("like", name) for name in names]
        if isinstance(self.declare, Mapping):
            settings += [(f"declare.{key}", str(value)) for key, value in self.declare.items()]
        elif self.declare is not None:
            settings.append(("declare", os.fspath(self.declare)))
        if self.accumulator is not None:
            settings.append(("accumulator", self.accumulator))
        if self.worst_case:
            settings.append(("worst_case", "true"))
        if self.must_catch is not None:
            settings.append(("must_catch", str(self.must_catch)))
        return settings

    def flags(self, default: str | None) -> list[str]:
        """Returns flags for the command line, which knows neither the device nor what the call implies."""
        users = replace(self, implied=None).settings()
        keys = _core.declared_keys(self.settings())
        flags = (
            []
            if default in (None, "fp32") or "accumulator.name" in dict(keys)
            else ["--accumulator", str(default)]
        )
        declared = _core.declared_keys(users)
        implied = [(f"declare.{key}", value) for key, value in keys if (key, value) not in declared]
        for key, value in users + implied:
            if key.startswith("declare."):
                flags += ["--declare", f"{key.removeprefix('declare.')}={value}"]
            else:
                flag = "--" + key.replace("_", "-")
                flags += [flag] if key == "worst_case" else [flag, value]
        return flags
