"""What is known about the device that a tensor is on."""

import os
import sys
from typing import Any, NamedTuple

from fpconform import _core
from fpconform._arrays import is_torch
from fpconform._declaring import Declaring

_DLPACK_HOST_TYPES = (1, 3, 11)


class Device(NamedTuple):
    target: str
    name: str
    accumulator: str | None  # a known GPU goes by its target, and None stands for an unknown one
    fp8: str
    board: str = ""
    evidence: str = "hardware"

    @property
    def is_nvidia(self) -> bool:
        return self.target.startswith("sm_")


INTERPRETER_NOTE = (
    "TRITON_INTERPRET is set, so a Triton kernel ran in NumPy. That interpreter's own casts are wrong: "
    "to bf16 it truncates, and to FP8 it misrounds and does not saturate. Try a GPU before you change "
    "the kernel."
)


def is_triton_interpreted() -> bool:
    """Such a kernel runs on the processor, wherever its tensors are."""
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


HOST = Device("cpu", "the processor", "fp32", "e4m3")


def describe(device: Any) -> Device:
    """Describes a torch.device."""
    if device.type == "cpu":
        return HOST
    if device.type != "cuda":
        return Device(device.type, str(device), None, "e4m3")
    torch = sys.modules["torch"]
    properties = torch.cuda.get_device_properties(device)
    target = (
        # The first stepping of gfx1250 has that suffix.
        properties.gcnArchName.split(":")[0].removesuffix("-strict")
        if torch.version.hip
        else f"sm_{properties.major}{properties.minor}"
    )
    fp8 = _core.fp8_of_target(target)
    evidence = "emulated" if _core.is_simulated() else "hardware"
    board = str(getattr(properties, "uuid", ""))
    return Device(target, properties.name, target if fp8 else None, fp8 or "e4m3", board, evidence)


def device_of(tensor: Any) -> Device | None:
    if is_torch(tensor):
        return describe(tensor.device)
    on_host = not hasattr(tensor, "__dlpack_device__") or tensor.__dlpack_device__()[0] in _DLPACK_HOST_TYPES
    return HOST if on_host else None


def call_settings(
    out: Any, given: dict[str, Any], declaring: Declaring, has_products: bool, allow_weak: bool
) -> list[tuple[str, str]]:
    """Adds to a call's settings its declaration, and where it ran: on the device of `out`, unless it says."""
    device = device_of(out)
    given = {key: value for key, value in given.items() if value is not None}
    if has_products and not _core.fp8_of_target(str(given.get("ran_on")).lower()):
        declaring.require_accumulator(device.accumulator if device else None)
    if device:
        given.setdefault("ran_on", device.target)
    settings = [(key, value if isinstance(value, str) else "") for key, value in given.items()]
    settings += [*declaring.settings(), ("allow_weak", str(bool(allow_weak)))]
    return settings + [("evidence", "emulated")] * is_triton_interpreted()
