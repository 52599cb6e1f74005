"""The routes of the backend `torch`. Each has its own cases, limits and declaration.

Nothing here creates a context on the GPU, which may admit only one.
"""

import enum
import importlib.util
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from fpconform._devices import Device
from fpconform._torch.arithmetic import architecture_of, fast_accumulation_keys

_POINTWISE = "convert add sub mul div sqrt rsqrt fma min max neg abs relu exp tanh silu gelu-erf gelu-tanh"
# Cases are chosen by id: at K = 128, nothing in a problem tells 1x128 blocks from rows.
_EAGER_CASES = [
    *_POINTWISE.split(),
    *(
        f"{start}{name}-{rest}"
        for name in ("bf16", "f16")
        for start, rest in [
            *(("matmul/", weights) for weights in (f"{name}-*", "i8-*", "i4-*/1x*", "nf4-*", "bnbfp4-*")),
            ("grouped-matmul/", f"{name}-*"),
            ("attention/", name),
        ]
    ),
    "matmul/i8-i8-i32",
    "matmul/u8-*-i32",
]
_MM_CASES = [f"matmul/{name}-{name}-{name}/unscaled" for name in ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz")]
_SCALED_CASES = [
    *(f"matmul/{start}*/{scales}" for start in ("e4", "e5") for scales in ("unscaled", "tensor", "row")),
    "grouped-matmul/e4*/row",
]
_SCALED_FEATURES = ("features", "bias,scale_out,strides")
_SIXTEENS = [("multiple.n", "16"), ("multiple.k", "16"), ("alignment", "16")]


class Kind(enum.Enum):
    EAGER = "eager operators"
    SCALED = "per-tensor and row-wise FP8 matmul"
    BLOCKS = "block-scaled matmul"
    FP8_ATTENTION = "FP8 attention"


@dataclass(frozen=True)
class Route:
    kinds: Sequence[Kind]
    takes: Sequence[str]
    facts: Sequence[tuple[str, str]]
    documented: Sequence[str] = ()  # what a required target must run
    is_fast: bool = False


def release_of(version: str | None) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version or "")[:2])


def _accumulator(device: Device) -> str:
    return device.accumulator or "fp32"


def _eager(gpu: Device) -> Route:
    # Whether a cast to E4M3 saturates depends on the release, and only a launch can tell.
    casts = [f"convert/{gpu.fp8}-f32", f"convert/f32-{gpu.fp8.replace('e4m3', 'e5m2')}"]
    return Route(
        [Kind.EAGER],
        _EAGER_CASES + _MM_CASES,
        [
            ("features", "bias,strides"),
            ("declare.accumulator", _accumulator(gpu)),
            ("note", "A case that also fails on torch:cpu shows a fault of PyTorch, and not of this GPU."),
        ],
        [f"{cast}/rne-nosat/*" for cast in casts],
    )


def _scaled(gpu: Device) -> Route:
    # Elsewhere, row-wise scales depend on the release and on how it was built.
    scalings = ["tensor", *["row"] * (gpu.target in ("sm_90", "gfx942", "gfx950"))]
    documented = [f"matmul/{gpu.fp8}-{gpu.fp8}-bf16/{scaling}/code-pairs/*" for scaling in scalings]
    if gpu.is_nvidia:
        documented.append("matmul/e4m3-e4m3-e4m3/unscaled/bare-sat/32x48x128")
    facts = [_SCALED_FEATURES, ("declare.accumulator", _accumulator(gpu)), *_SIXTEENS]
    return Route([Kind.SCALED], _SCALED_CASES, facts, documented)


def _scaled_fast(gpu: Device) -> Route | None:
    declared = [(f"declare.{key}", value) for key, value in fast_accumulation_keys(gpu).items()]
    if not declared:
        return None
    route = _scaled(gpu)
    return replace(route, facts=[*route.facts, *declared], documented=route.documented[:1], is_fast=True)


def _blocks(gpu: Device) -> Route | None:
    facts = [("features", "alpha,bias,strides"), ("declare.accumulator", _accumulator(gpu))]
    packed = [("layout.a", "packed"), ("layout.b", "packed")]
    takes = ["matmul/e*/mx32", "matmul/e2m1-e2m1-*/nvfp4"]
    families = ["e4m3-e4m3-bf16/mx32"]
    if architecture_of(gpu) == 9:
        scalings = ("1x128", "1x128-128x128")
        takes = [f"matmul/{start}*/{scaling}" for start in ("e4", "e5") for scaling in scalings]
        families = [f"e4m3-e4m3-bf16/{scaling}" for scaling in scalings]
        facts += [*_SIXTEENS, ("multiple.m", "4")]
        needs, is_built = "2.10 with CUDA 12.9", release_of(torch.version.cuda) >= (12, 9)
    elif architecture_of(gpu) >= 10:
        families.append("e2m1-e2m1-bf16/nvfp4")
        tiled = [("layout.scale_a", "tiled-128x4"), ("layout.scale_b", "tiled-128x4")]
        facts += [*_SIXTEENS, ("multiple.k", "32"), *packed, *tiled]
        needs, is_built = "2.10 with CUDA 12.8", release_of(torch.version.cuda) >= (12, 8)
    elif gpu.target == "gfx950" or gpu.target.startswith("gfx125"):
        facts += [
            ("multiple.m", "32"),
            ("multiple.n", "32"),
            ("multiple.k", "128"),
            ("alignment", "16"),
            *packed,
        ]
        needs, is_built = "2.10 with ROCm 7.0", release_of(torch.version.hip) >= (7, 0)
        if gpu.target != "gfx950":
            needs = "2.16"
            is_built = hasattr(getattr(torch.nn.functional, "SwizzleType", None), "SWIZZLE_128")
    else:
        return None
    if not (is_built and hasattr(torch.nn.functional, "scaled_mm")):
        families = []
        facts.append(("note", f"Block scales on this GPU need PyTorch {needs}, or later."))
    return Route([Kind.BLOCKS], takes, facts, [f"matmul/{family}/code-pairs/*" for family in families])


def _flash_attention_3(gpu: Device) -> Route | None:
    if architecture_of(gpu) != 9:
        return None
    is_installed = importlib.util.find_spec("flash_attn_interface") is not None
    is_usable = is_installed and release_of(torch.__version__) >= (2, 11)
    return Route(
        [Kind.FP8_ATTENTION],
        ["attention/e4m3-bf16"],
        [("features", "strides"), ("alignment", "16"), ("declare.like", "flash-attention-3")],
        ["attention/e4m3-bf16/plain/random/2x2x32x64x64"] * is_usable,
    )


_GPU_ROUTES: dict[str, Callable[[Device], Route | None]] = {
    "eager": _eager,
    "scaled": _scaled,
    "scaled-fast": _scaled_fast,
    "blocks": _blocks,
    "fa3": _flash_attention_3,
}
NAMES = ("cpu", "cuda", *_GPU_ROUTES)


def routes_of(gpu: Device) -> list[str]:
    """Returns the routes that plain `torch` stands for."""
    return [name for name, describe in _GPU_ROUTES.items() if describe(gpu)]


def route_named(name: str, device: Device) -> Route | None:
    """None if the device lacks it."""
    if name == "cpu":
        return Route(
            [Kind.EAGER, Kind.SCALED, Kind.FP8_ATTENTION],
            [*_EAGER_CASES, *_SCALED_CASES, "attention/e*"],
            [("features", "bias,strides")],
            ["matmul/e4m3-e4m3-bf16/tensor/code-pairs/*"],
        )
    if name == "cuda":
        # It has no multiples, which would change the ids of its casts and take their ragged ends away.
        return Route(
            [Kind.EAGER, Kind.SCALED],
            _EAGER_CASES + _SCALED_CASES,
            [
                _SCALED_FEATURES,
                ("declare.accumulator", _accumulator(device)),
                ("note", "Plain `torch` tests more of this GPU, and fits ragged matmuls to it."),
            ],
            [*_eager(device).documented, *_scaled(device).documented],
        )
    return _GPU_ROUTES[name](device)
