"""Saying what rocKE takes of a model, what stays with torch, and why."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from .. import Device, Graph, Report
from ._backend import compile_graph
from ._rewrite import Rewritten


@dataclass(frozen=True)
class Fused:
    """One plan."""

    operations: list[str]
    """ATen's names for what it computes, views aside."""
    graph: Graph
    report: Report
    """What `Graph.explain` says of it, at the sizes of this call."""


@dataclass(frozen=True)
class Left:
    """One operation that stays with torch."""

    operation: str
    reason: str
    source: str | None
    """The file and the line that it came from."""


@dataclass
class Explanation:
    """How a call was divided. Print it for a summary."""

    graphs: int = 0
    """How many graphs torch traced. Each graph break adds one."""
    fused: list[Fused] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)

    def __str__(self) -> str:
        operations = sum(len(plan.operations) for plan in self.fused)
        lines = [f"graphs: {self.graphs}; operations with rocKE: {operations}; with torch: {len(self.left)}"]
        for number, plan in enumerate(self.fused, start=1):
            counts = ", ".join(_times(count, name) for name, count in Counter(plan.operations).items())
            lines += [f"\nplan {number}, launches: {len(plan.report['kernels'])}", f"  {counts}"]
        lines += ["\nwith torch:"] * bool(self.left)
        for left, count in Counter(self.left).items():
            lines += [f"  {_times(count, left.operation)}: {left.reason}"] + [f"    at {left.source}"] * bool(
                left.source
            )
        return "\n".join(lines)

    def _add(self, rewritten: Rewritten) -> None:
        translation = rewritten.translation
        self.graphs += 1
        for plan in rewritten.plans:
            sizes = {name: translation.symbols.hints[name] for name in plan.sizes}
            operations = [translation.steps[node].operation for node in plan.nodes]
            self.fused.append(Fused(operations, plan.graph, plan.graph.explain(plan.device.arch, sizes=sizes)))
        self.left += [Left(str(node.target), reason, _source(node)) for node, reason in translation.reasons.items()]


def explain(
    model: Callable[..., Any], *, device: Device | str | None = None, dynamic: bool | None = None
) -> Callable[..., Explanation]:
    """A function that takes the model's arguments, runs it once, and says how it was divided.

    `device` is the back end's option. Like `torch._dynamo.explain`, this clears Dynamo's caches.
    """

    def run(*args: Any, **kwargs: Any) -> Explanation:
        explanation = Explanation()
        torch.compiler.reset()
        try:
            torch.compile(
                model,
                backend=lambda module, inputs: compile_graph(module, inputs, device, explanation._add),
                dynamic=dynamic,
            )(*args, **kwargs)
        finally:
            torch.compiler.reset()
        return explanation

    return run


def _times(count: int, name: str) -> str:
    return name if count == 1 else f"{name} x{count}"


def _source(node: fx.Node) -> str | None:
    frames = re.findall(r'File "(.+)", line (\d+)', node.stack_trace or "")
    return ":".join(frames[-1]) if frames else None
