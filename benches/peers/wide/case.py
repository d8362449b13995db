"""What a workload is, and where its sizes and values come from."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

Kind = Literal["memory", "matrix", "model"]


@dataclass
class Case:
    """A workload at one seed's sizes. `function` is what gets compiled."""

    function: Callable[..., Tensor]
    inputs: Sequence[Tensor]
    flops: float | None = None
    """Its matrix work, where torch's counter would include what a mask skips."""
    unread_bytes: int = 0
    """How much of its inputs it has no need to read, as with a table's other rows."""
    trains: bool = False
    """Whether a step of gradient descent follows the backward pass."""

    def tensors(self) -> list[Tensor]:
        """The inputs, and a module's weights and buffers."""
        if isinstance(self.function, nn.Module):
            return [*self.inputs, *self.function.parameters(), *self.function.buffers()]
        return list(self.inputs)


class Draw:
    """Seeded sizes and tensors. With `widened`, it gives the same values in f32."""

    def __init__(self, seed: str, device: str, widened: bool) -> None:
        self._random = random.Random(seed)
        self.device = device
        self._widened = widened
        torch.manual_seed(self._random.getrandbits(32))

    def size(self, least: int, most: int, multiple: int = 1) -> int:
        """A size whose logarithm is uniform."""
        drawn = math.exp(self._random.uniform(math.log(least), math.log(most)))
        return max(round(drawn / multiple), 1) * multiple

    def odd(self, least: int, most: int) -> int:
        return self.size(least, most) | 1

    def one_of(self, *sizes: int) -> int:
        return self._random.choice(sizes)

    def rows(self, columns: int) -> int:
        """Enough rows of this length for 16 to 64 million elements, which fill a GPU."""
        return max(self.size(16 << 20, 64 << 20) // columns, 1)

    def normal(
        self, *shape: int, terms: int = 1, dtype: torch.dtype = torch.bfloat16
    ) -> Tensor:
        """Scaled so that a sum of `terms` products with it stays near 1."""
        values = (torch.randn(shape, device=self.device) * terms**-0.5).to(dtype)
        return values.float() if self._widened and dtype.itemsize == 2 else values

    def matrix(self, columns: int) -> Tensor:
        return self.normal(self.rows(columns), columns)

    def indices(self, limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, device=self.device)

    def module(self, make: Callable[[], Any]) -> Any:
        """A model with random weights in bf16."""
        with torch.device(self.device):
            model = make().to(torch.bfloat16).eval()
        return model.float() if self._widened else model


@dataclass(frozen=True)
class Workload:
    kind: Kind
    build: Callable[[Draw], Case]
    backward: bool
    """Whether the gradients by its floating-point inputs and weights are timed too."""


WORKLOADS: dict[str, Workload] = {}


def workload(
    kind: Kind, forward: bool = True, backward: bool = False
) -> Callable[[Callable[[Draw], Case]], Callable[[Draw], Case]]:
    """Lists a function under its name, and for both passes under `NAME+grad`."""

    def register(build: Callable[[Draw], Case]) -> Callable[[Draw], Case]:
        if forward:
            WORKLOADS[build.__name__] = Workload(kind, build, backward=False)
        if backward:
            WORKLOADS[f"{build.__name__}+grad"] = Workload(kind, build, backward=True)
        return build

    return register
