"""A GPU and the build of PyTorch that drives it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Board:
    major: int
    minor: int
    gcn_arch_name: str = ""
    release: tuple[int, int] = (2, 14)
    toolkit: tuple[int, int] = (13, 0)

    @property
    def arch(self) -> str:
        return self.gcn_arch_name.replace("-", ":").partition(":")[0]

    @property
    def is_rocm(self) -> bool:
        return bool(self.gcn_arch_name)


BOARDS = {
    "sm_89": Board(8, 9),
    "sm_90": Board(9, 0),
    "sm_100": Board(10, 0),
    "sm_103": Board(10, 3),
    "sm_120": Board(12, 0),
    "gfx942": Board(9, 4, "gfx942:sramecc+:xnack-", toolkit=(7, 2)),
    "gfx950": Board(9, 5, "gfx950:sramecc+:xnack-", toolkit=(7, 2)),
    "gfx1201": Board(12, 0, "gfx1201", toolkit=(7, 2)),
    "gfx1250": Board(12, 5, "gfx1250-strict:xnack-", release=(2, 16), toolkit=(10, 3)),
}
