"""Dividing a graph into as few turns of torch and rocKE as its dependences allow.

In each stage torch's nodes run first, and then one plan for each device. Views belong to no stage: whoever reads one
makes it again from the tensor beneath it, so that torch's own views keep torch's own aliasing.
"""

import operator
import re
from collections import defaultdict

import torch
from torch import fx

from ._translate import Translation

_ANCHOR = re.compile(r" @ |\b(conv2d\w*|matmul|attention\w*|\w+_norm|\w*softmax|sum|mean|var|amax|amin|\w+_pool2d)\(")
"""Finds an operation whose kernel can take on the pointwise work after it."""


class Stages:
    """The stage of each node that computes something, and what each reads."""

    def __init__(self, graph: fx.Graph, translation: Translation) -> None:
        self._translation, self._steps = translation, translation.steps
        self._reads: dict[fx.Node, list[fx.Node]] = {}
        self.of: dict[fx.Node, int] = {}
        self.readers: dict[fx.Node, list[fx.Node]] = defaultdict(list)
        self._start_early(graph)
        self._delay_loose_ends()

    def is_fused(self, node: fx.Node) -> bool:
        """Whether a plan computes it."""
        return node in self._steps and not self._steps[node].is_view

    def _start_early(self, graph: fx.Graph) -> None:
        last_effect = after_all = 0
        for node in graph.nodes:
            step = self._steps.get(node)
            has_steps_as_results = any(user.target is operator.getitem and user in self._steps for user in node.users)
            if has_steps_as_results or self._translation.formula(node) is not None:
                self._reads[node] = []
                continue
            operands = step.operands if step else node.all_input_nodes
            reads = list(dict.fromkeys(read for operand in operands for read in self._reads[operand]))
            if step and step.is_view:
                self._reads[node] = reads
                continue
            self._reads[node] = [node]
            stage = max((self.of[read] + self._gap(read, node) for read in reads), default=0)
            if node.target is torch.ops.aten.copy_.default:
                # Inputs are written back at the graph's end, after every plan that might read their old contents.
                stage = after_all
            if step is None and _has_effect(node):
                stage = last_effect = max(stage, last_effect)
            self.of[node] = stage
            after_all = max(after_all, stage + self.is_fused(node))
            for read in reads:
                self.readers[read].append(node)

    def _gap(self, writer: fx.Node, reader: fx.Node) -> bool:
        """Whether the reader needs a later stage."""
        if not self.is_fused(writer):
            return False
        return not self.is_fused(reader) or self._steps[writer].device != self._steps[reader].device

    def _delay_loose_ends(self) -> None:
        """Moves pointwise work to its readers, unless it can end a kernel where it is."""
        anchored: set[fx.Node] = set()
        for node in filter(self.is_fused, self.of):
            if node in anchored or _ANCHOR.search(self._steps[node].shared or self._steps[node].expression):
                anchored.add(node)
                anchored.update(reader for reader in self.readers[node] if self.of[reader] == self.of[node])
        for node in reversed(self.of):
            if self.is_fused(node) and node not in anchored and self.readers[node]:
                self.of[node] = min(self.of[reader] - self._gap(node, reader) for reader in self.readers[node])


def _has_effect(node: fx.Node) -> bool:
    """Whether it must keep its order among its kind, as random numbers must."""
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return node.op == "call_function" and (is_random or node.is_impure())
