import contextlib
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from gpu_stand_in import BOARDS, Gpu
from torch.nn import functional

from fpconform._session import SESSION

# The searches for false alarms run on GPUs too, and those tests must stand alone.
sys.path.append(str(Path(__file__).parents[1] / "hardware"))

TEXT = """The harbor was quiet that morning , and the boats lay still on the gray water . An old man walked
along the wall with a bucket in one hand and a rope in the other . He had worked here for forty years , and he
knew every stone of it . When the wind turned to the west , he looked up at the sky ."""


@pytest.fixture
def without_onednn(monkeypatch):
    """With AMX, PyTorch hands FP8 matmuls to oneDNN, which takes minutes over large ones."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


@pytest.fixture(scope="session")
def gpt2():
    """What the first six blocks of GPT-2 multiply on 64 tokens: (inputs, weights), and (q, k, v), by name."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        files = [
            hub.hf_hub_download("openai-community/gpt2", name) for name in ("model.safetensors", "vocab.json")
        ]
    except (OSError, hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"the model hub cannot be reached: {error}")
    weights = safetensors.torch.load_file(files[0])
    with open(files[1], encoding="utf-8") as file:
        vocabulary = json.load(file)
    # The vocabulary marks a word that follows a space with this letter.
    tokens = [vocabulary["\u0120" + word if word.isalpha() else word] for word in TEXT.split()][:64]
    seen = {}

    def project(x, name):
        seen[name] = (x, weights[f"{name}.weight"].t())
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def normalize(x, name):
        return functional.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][:64]
    for block in (f"h.{index}" for index in range(6)):
        heads = (
            project(normalize(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
            .view(64, 3, 12, 64)
            .permute(1, 2, 0, 3)
        )
        seen[f"{block}.attn"] = tuple(heads)
        mixed = (
            functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(0, 1).reshape(64, -1)
        )
        x = x + project(mixed, f"{block}.attn.c_proj")
        hidden = functional.gelu(
            project(normalize(x, f"{block}.ln_2"), f"{block}.mlp.c_fc"), approximate="tanh"
        )
        x = x + project(hidden, f"{block}.mlp.c_proj")
    assert torch.isfinite(x).all()
    return seen


@pytest.fixture
def plug_in(monkeypatch):
    """Gives PyTorch the stand-in for a GPU, by its name and by what differs in its build."""
    # What is judged on it must not count as this run's hardware, nor its faults as this run's.
    monkeypatch.setattr(SESSION, "listeners", [])
    with contextlib.ExitStack() as stack:
        yield lambda name, **build: stack.enter_context(Gpu(replace(BOARDS[name], **build), monkeypatch))
