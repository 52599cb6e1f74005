"""Operands from GPT-2 (OpenAI, MIT licence), which is downloaded."""

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

WIDTH = 768
HEADS = 12
CONTEXT = 1024


def activations_and_weights(side: int) -> tuple[Tensor, Tensor]:
    """The input of the third layer's last projection on random tokens, which has huge outliers, and the
    weights of such projections."""
    weights = load_file(hf_hub_download("openai-community/gpt2", "model.safetensors"))

    def linear(x: Tensor, name: str) -> Tensor:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def normed(x: Tensor, name: str) -> Tensor:
        return functional.layer_norm(x, (WIDTH,), weights[f"{name}.weight"], weights[f"{name}.bias"])

    x = weights["wte.weight"][torch.randint(20000, (side // CONTEXT, CONTEXT))] + weights["wpe.weight"]
    for layer in ("h.0", "h.1", "h.2"):
        heads = linear(normed(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn").unflatten(2, (3, HEADS, -1))
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(attended.transpose(1, 2).flatten(2), f"{layer}.attn.c_proj")
        hidden = functional.gelu(linear(normed(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc"), approximate="tanh")
        x = x + linear(hidden, f"{layer}.mlp.c_proj")
    projections = [weights[f"h.{layer}.mlp.c_proj.weight"].t() for layer in range(2, 2 + side // WIDTH)]
    return hidden.flatten(0, 1), torch.cat(projections)
