"""Random graphs against PyTorch in f64, which shares no code with rocKE, not even the parser.

How far a right result may be from f64 depends on the graph's conditioning. That is measured by Monte Carlo arithmetic:
the graph is run several more times in f64, with each operation disturbed as much as its type allows.

`ROCKE_TEST_GRAPHS` is the number of graphs, and `ROCKE_TEST_SEED` the seed of the first.
"""

import os
from collections import Counter

import pytest

import rocke

torch = pytest.importorskip("torch")

from random_graphs import RandomGraph

COUNT = int(os.environ.get("ROCKE_TEST_GRAPHS", "300"))
FIRST = int(os.environ.get("ROCKE_TEST_SEED", "0"))
TRIALS = 12
MARGIN = 6
"""A result may be this many times further from f64 than the worst trial."""
F32 = torch.finfo(torch.float32)


class Truth:
    """Every value of a graph in f64, and the disturbed trials of each."""

    def __init__(self, graph):
        self.eager = graph.eager
        self.exact = {name: graph.eager[name].double() for name in graph.inputs}
        self.trials = {name: [value] * TRIALS for name, value in self.exact.items()}
        self.overflowed = {name: torch.zeros_like(value, dtype=torch.bool) for name, value in self.exact.items()}
        """The elements that depend on a sum, or a sum of squares, which is past the end of f32."""
        for statement in graph.statements:
            self._run(statement)

    def spread(self, name):
        """How far from f64 eager and the trials are, at worst."""
        exact = self.exact[name]
        others = torch.stack([*self.trials[name], self.eager[name].double()])
        is_same = (others == exact) | (others.isnan() & exact.isnan())
        return (others - exact).abs().nan_to_num(torch.inf, torch.inf).masked_fill(is_same, 0).amax(0)

    def _run(self, statement):
        apply = (lambda operands: operands[0]) if ".to(" in statement.template else statement.apply
        operands = [self.exact[name] for name in statement.operands]
        self.exact[statement.name] = apply(operands)
        self.trials[statement.name] = []
        for trial in range(TRIALS):
            disturbed = [self.trials[name][trial] for name in statement.operands]
            if statement.is_step and trial < 2:
                # Chance may not find the other side of a step.
                disturbed[0] = operands[0] + (2 * trial - 1) * MARGIN * self.spread(statement.operands[0])
            self.trials[statement.name].append(self._disturb(statement, apply(disturbed), disturbed))
        if statement.softmax_axis is not None:
            # Scores this uncertain can give any key all the weight, which a few trials seldom show.
            is_open = self.spread(statement.operands[0]).amax(statement.softmax_axis, keepdim=True) > 1
            self.trials[statement.name][0] = self.trials[statement.name][0].masked_fill(is_open, torch.nan)

        self.overflowed[statement.name] = self._follow_overflow(statement, apply, operands)

    def _follow_overflow(self, statement, apply, operands):
        """NaN marks the elements that an overflow reaches."""
        marked = [
            torch.ones_like(value).masked_fill(self.overflowed[name], torch.nan)
            for name, value in zip(statement.operands, operands, strict=True)
        ]
        reached = (sum(marked) if statement.is_step else apply(marked)).isnan()
        return reached | (statement.sums(None, *operands) > F32.max) if statement.sums else reached

    def _disturb(self, statement, result, operands):
        def noise(size):
            return (2 * torch.rand_like(result) - 1) * size.nan_to_num(0, 0, 0)

        if statement.magnitude:
            result = result + noise(2 * F32.eps * statement.magnitude(result, *operands))
        dtype = self.eager[statement.name].dtype
        limits, rounded = torch.finfo(dtype), result.to(dtype).double()
        if torch.rand(()) < 0.3:
            return rounded
        return result + noise((rounded != result) * limits.eps / 2 * result.abs().clamp(min=limits.tiny))


def judge(truth, name, got, counts):
    """What is wrong with one output, if anything."""
    eager, exact = truth.eager[name], truth.exact[name]
    if (got.dtype, got.shape) != (eager.dtype, eager.shape):
        return f"{name} is {got.dtype}{list(got.shape)}, and eager's is {eager.dtype}{list(eager.shape)}"
    counts["elements"] += got.numel()
    is_excused = truth.overflowed[name]
    counts["after an overflow of f32"] += int(is_excused.sum())
    limits, spread = torch.finfo(got.dtype), truth.spread(name)
    rounded, got = exact.to(got.dtype).double(), got.double()
    tolerance = MARGIN * spread + limits.eps * exact.abs().nan_to_num(0, 0).clamp(min=limits.tiny)
    is_close = ((got - exact).abs() <= tolerance) | (got == rounded) | (got.isnan() & exact.isnan()) | spread.isinf()
    is_new = ~got.isfinite() & eager.isfinite() & rounded.isfinite()
    counts["judged to a tenth"] += int((((tolerance <= exact.abs() / 10) | (spread == 0)) & ~is_excused).sum())
    if (is_wrong := (is_new | ~is_close) & ~is_excused).any():
        at = tuple(is_wrong.nonzero()[0].tolist())
        values = f"{got[at]:.9g}; f64 has {exact[at]:.9g} within {tolerance[at]:.2g}, and eager {eager[at]:.9g}"
        return f"{int(is_wrong.sum())} of {name} are wrong. At {list(at)} it is {values}"
    return None


def check_all(seeds, run):
    counts, failures = Counter(), []
    for seed in seeds:
        torch.manual_seed(seed)
        graph = RandomGraph(seed)
        results = run(graph, [graph.eager[name] for name in graph.inputs])
        truth = Truth(graph)
        faults = [judge(truth, name, got, counts) for name, got in zip(graph.outputs, results, strict=True)]
        if any(faults):
            failures.append("\n".join([f"seed {seed}: {graph.text}", *filter(None, faults)]))
    print(f"{len(seeds) - len(failures)} of {len(seeds)} graphs agree: {dict(counts)}")
    assert not failures, "\n\n".join(failures)
    assert counts["judged to a tenth"] > counts["elements"] / 2


def test_graph_text_means_what_it_does_in_pytorch(device):
    def run(graph, inputs):
        results = rocke.Program(rocke.Graph(graph.text), device)(*inputs)
        return results if isinstance(results, tuple) else [results]

    check_all(range(FIRST, FIRST + COUNT), run)


def test_compiled_graphs_agree_with_pytorch(compiled, place):
    def run(graph, inputs):
        torch.compiler.reset()
        return [result.cpu() for result in compiled(graph.function, fullgraph=True)(*(it.to(place) for it in inputs))]

    check_all(range(FIRST + COUNT, FIRST + COUNT + COUNT // 10), run)
