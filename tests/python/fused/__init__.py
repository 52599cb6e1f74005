"""Forty fused kernels in plain PyTorch, each with a reference, right variants and small mistakes.

The package does not import fpconform, so it shares no arithmetic with what judges it. A kernel that
writes in place also returns what it wrote, and each call needs its own `copied(arguments)`.
"""

from . import attention, backward, experts, losses, mlps, norms, quantizers, rope, scans
from .arithmetic import copied
from .data import DATA
from .kernel import KERNELS, Kernel, Mistake

__all__ = [
    "DATA",
    "KERNELS",
    "Kernel",
    "Mistake",
    "attention",
    "backward",
    "copied",
    "experts",
    "losses",
    "mlps",
    "norms",
    "quantizers",
    "rope",
    "scans",
]
