#!/usr/bin/env python3
"""PyTorch as the peer of rocKE's `gpu_model` benchmark. Prints a JSON line for eager, and one for `torch.compile`.

The model is written for speed: static caches, joined projections, and a decoding step that is one CUDA graph.
"""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PROMPT, STEPS, CAPACITY = 32, 200, 256
CONFIG = json.loads(Path(__file__).with_name("smollm2.json").read_text())
WIDTH, INNER, EPS = (
    CONFIG["hidden_size"],
    CONFIG["intermediate_size"],
    CONFIG["rms_norm_eps"],
)
HEADS, KV_HEADS = CONFIG["num_attention_heads"], CONFIG["num_key_value_heads"]
HEAD = WIDTH // HEADS


class Layer(nn.Module):
    keys: Tensor
    values: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.before, self.between = nn.RMSNorm(WIDTH, EPS), nn.RMSNorm(WIDTH, EPS)
        self.qkv = nn.Linear(WIDTH, (HEADS + 2 * KV_HEADS) * HEAD, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate_up = nn.Linear(WIDTH, 2 * INNER, bias=False)
        self.down = nn.Linear(INNER, WIDTH, bias=False)
        for cache in ("keys", "values"):
            self.register_buffer(cache, torch.zeros(1, KV_HEADS, CAPACITY, HEAD))

    def forward(
        self, x: Tensor, places: Tensor, cos: Tensor, sin: Tensor, mask: Tensor
    ) -> Tensor:
        heads = self.qkv(self.before(x)).unflatten(-1, (-1, HEAD)).transpose(0, 1)[None]
        qk, v = heads.split([HEADS + KV_HEADS, KV_HEADS], 1)
        a, b = qk.chunk(2, -1)
        q, k = (qk * cos + torch.cat([-b, a], -1) * sin).split([HEADS, KV_HEADS], 1)
        self.keys[:, :, places], self.values[:, :, places] = k, v
        mixed = F.scaled_dot_product_attention(
            q, self.keys, self.values, mask, enable_gqa=True
        )
        x = x + self.out(mixed[0].transpose(0, 1).flatten(1))
        gate, up = self.gate_up(self.between(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(CONFIG["vocab_size"], WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(CONFIG["num_hidden_layers"]))
        self.norm = nn.RMSNorm(WIDTH, EPS)

    def forward(self, tokens: Tensor, places: Tensor) -> Tensor:
        x, device = self.words(tokens), tokens.device
        speeds = CONFIG["rope_theta"] ** (
            torch.arange(0, HEAD, 2, device=device) / -HEAD
        )
        angles = (places[:, None] * speeds).repeat(1, 2)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        mask = (torch.arange(CAPACITY, device=device) <= places[:, None])[None, None]
        for layer in self.layers:
            x = layer(x, places, cos, sin, mask)
        return F.linear(self.norm(x[-1:]), self.words.weight).argmax(-1)


def measure(
    system: str,
    prefill: Callable[..., Tensor],
    step: Callable[..., Tensor],
    device: str,
) -> None:
    """Each token goes back to the host, as it does in a chat."""
    places, start = torch.arange(CAPACITY, device=device), time.perf_counter()
    token = prefill(places[:PROMPT].clone(), places[:PROMPT].clone()).clone()
    token.item()
    ends = [time.perf_counter()]
    for place in range(PROMPT, PROMPT + STEPS + 1):
        token = step(token, places[place : place + 1].clone()).clone()
        token.item()
        ends.append(time.perf_counter())
    times = [end - start for start, end in pairwise(ends[1:])]
    report = {
        "system": system,
        "first_token_s": ends[0] - start,
        "second_token_s": ends[1] - start,
        "token_ms": 1e3 * statistics.median(times),
    }
    print(json.dumps(report), flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as cold, torch.no_grad():
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cold, TRITON_CACHE_DIR=cold)
        model = Model().to("cuda", torch.bfloat16)
        for cache in model.buffers():
            torch._dynamo.mark_static_address(cache)
        measure("eager", model, model, "cuda")
        prefill = torch.compile(model, fullgraph=True, dynamic=False)
        step = torch.compile(
            model, fullgraph=True, dynamic=False, mode="reduce-overhead"
        )
        measure("torch.compile", prefill, step, "cuda")


if __name__ == "__main__":
    main()
