"""The worker of `torch` on a stand-in. Its arguments are a board, and a file for its one context."""

import runpy
import sys

import pytest

from gpu_stand_in import BOARDS, Gpu

with Gpu(BOARDS[sys.argv[1]], pytest.MonkeyPatch(), exclusive=sys.argv[2]):
    runpy.run_module("fpconform._torch.worker", run_name="__main__")
