#!/usr/bin/env python3
"""Times ResNet-50's and Mixtral's layers in rocKE and in PyTorch, on the same inputs.

It uses the program that the variable ROCKE names. Arguments pick the cases whose names contain them.
It prints one JSON line for each case.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from timing import device_us
from torch import Tensor

BATCH = 64
# The side and the channels of the image, the filters, their side, the stride and the groups.
CONVOLUTIONS = {
    "stem": (224, 3, 64, 7, 2, 1),
    "3x3_56": (56, 64, 64, 3, 1, 1),
    "1x1_56": (56, 64, 256, 1, 1, 1),
    "3x3_28": (28, 128, 128, 3, 1, 1),
    "3x3_14": (14, 256, 256, 3, 1, 1),
    "1x1_14": (14, 1024, 256, 1, 1, 1),
    "3x3_7": (7, 512, 512, 3, 1, 1),
    "depthwise": (56, 144, 144, 3, 1, 144),
}
EXPERTS, HIDDEN, INNER = 8, 4096, 14336

# The graph's inputs, its body, and the same work in PyTorch.
Case = tuple[dict[str, Tensor], str, Callable[[], object]]


def normal(*shape: int, terms: int = 1) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.float16) * terms**-0.5


def convolution(layer: str, wanted: str, channels_last: bool) -> Case:
    side, channels, filters, window, stride, groups = CONVOLUTIONS[layer]
    per_group, out = channels // groups, side // stride
    tensors = {
        "x": normal(BATCH, channels, side, side),
        "w": normal(filters, per_group, window, window, terms=per_group * window**2),
        "dy": normal(BATCH, filters, out, out),
    }
    stored, seen = (
        ([0, 2, 3, 1], [0, 3, 1, 2]) if channels_last else ([0, 1, 2, 3],) * 2
    )
    inputs = {name: it.permute(stored).contiguous() for name, it in tensors.items()}
    x, w, dy = (it.permute(seen) for it in inputs.values())
    gx, gw, gdy = (f"permute({name}, {seen})" for name in inputs)
    inputs["b"] = b = normal(filters)
    settings = {"stride": stride, "padding": window // 2, "groups": groups}
    text = ", ".join(f"{key}={value}" for key, value in settings.items())
    result, peer = {
        "forward": (
            f"relu(conv2d({gx}, {gw}, b, {text}))",
            lambda: F.conv2d(x, w, b, **settings).relu_(),
        ),
        "data": (
            f"conv2d_input({list(x.shape)}, {gw}, {gdy}, {text})",
            lambda: torch.nn.grad.conv2d_input(x.shape, w, dy, **settings),
        ),
        "weight": (
            f"conv2d_weight({gx}, {list(w.shape)}, {gdy}, {text})",
            lambda: torch.nn.grad.conv2d_weight(x, w.shape, dy, **settings),
        ),
    }[wanted]
    return inputs, f"return permute({result}, {stored})", peer


def mixture(tokens: int) -> Case:
    x, logits = normal(tokens, HIDDEN), normal(tokens, EXPERTS)
    gate, up = (normal(EXPERTS, INNER, HIDDEN, terms=HIDDEN) for _ in range(2))
    down = normal(EXPERTS, HIDDEN, INNER, terms=INNER)

    def expert_by_expert() -> Tensor:
        best, ids = logits.topk(2)
        weights, y = best.softmax(-1), torch.zeros_like(x)
        for expert in range(EXPERTS):
            rows, choice = torch.where(ids == expert)
            own = x[rows]
            inner = F.silu(own @ gate[expert].T) * (own @ up[expert].T)
            y.index_add_(0, rows, inner @ down[expert].T * weights[rows, choice, None])
        return y

    inputs = {"x": x, "logits": logits, "gate": gate, "up": up, "down": down}
    body = "weights, ids = moe_route(logits, 2)\nreturn moe(x, weights, ids, gate, up, down)"
    return inputs, body, expert_by_expert


def cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    for layer in CONVOLUTIONS:
        yield f"conv_{layer}", partial(convolution, layer, "forward", True)
    yield "conv_3x3_28_nchw", partial(convolution, "3x3_28", "forward", False)
    for wanted in ["data", "weight"]:
        yield f"conv_3x3_28_{wanted}", partial(convolution, "3x3_28", wanted, True)
    for tokens in [16, 4096]:
        yield f"moe_{tokens}", partial(mixture, tokens)


def rocke_us(inputs: dict[str, Tensor], body: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(folder, "layer.graph")
        declared = ", ".join(
            f"{name}: f16{list(it.shape)}" for name, it in inputs.items()
        )
        graph.write_text(f"graph layer({declared}) {{\n{body}\n}}")
        command = [os.environ["ROCKE"], "bench", str(graph), "--no-check", "--json"]
        for name, tensor in inputs.items():
            file = Path(folder, f"{name}.npy")
            np.save(file, tensor.cpu().numpy())
            command += ["--input", f"{name}={file}"]
        return round(
            float(json.loads(subprocess.check_output(command))["median_us"]), 1
        )


def main() -> None:
    torch.backends.cudnn.benchmark = True
    for name, make in cases():
        if any(part in name for part in sys.argv[1:] or [""]):
            inputs, body, peer = make()
            times = {
                "rocke_us": rocke_us(inputs, body),
                "torch_us": device_us(peer),
            }
            print(json.dumps({"case": name, **times}), flush=True)


if __name__ == "__main__":
    main()
