"""Seeded random graphs, in text that is both Python and rocKE's language, with harsh inputs for them."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

TYPE_NAMES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32"}
LENGTHS = [1, 2, 3, 5, 7, 8, 16, 33, 41, 64, 100]


@dataclass(frozen=True)
class Statement:
    """One PyTorch operation."""

    name: str
    template: str
    operands: list[str]
    magnitude: Callable | None = None
    """From the result and the operands, what f32's errors inside it are relative to. `None` if it only rounds."""
    sums: Callable | None = None
    """From the same, the greatest sum that it forms for each element of its result."""
    is_step: bool = False
    """Whether it jumps as its first operand changes."""
    softmax_axis: int | None = None

    @property
    def text(self):
        return self.template.format(*self.operands)

    def apply(self, operands):
        names = [f"operand{index}" for index in range(len(operands))]
        return eval(self.template.format(*names), {"torch": torch, "F": F}, dict(zip(names, operands, strict=True)))


def harsh_tensor(rng, dtype, shape):
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    limits = torch.finfo(dtype)
    normal = torch.randn(shape, dtype=torch.float64, generator=generator)
    rows = torch.randn((*shape[:-1], 1), dtype=torch.float64, generator=generator)
    kinds = {
        "normal": lambda: normal,
        "wide": lambda: normal * rng.choice([30, 300]),
        "offset": lambda: normal + rng.choice([-1, 1]) * rng.choice([0.02, 1, 8]) / limits.eps,
        "near the greatest": lambda: normal.tanh() * limits.max * rng.choice([1, 0.01]),
        "near the root of the greatest": lambda: normal * limits.max**0.5,
        "near the least": lambda: normal * limits.tiny * rng.choice([0.1, 4, 1000]),
        "constant rows": lambda: (rows * rng.choice([1, 1000, 12345.67])).expand(shape),
        "ties": lambda: (normal * 1.5).round() * rng.choice([1, 41]),
        "where exp is subnormal": lambda: (normal > 0) * (normal - 89),
    }
    kind = "normal" if rng.random() < 0.3 else rng.choice(list(kinds))
    return kinds[kind]().clamp(-limits.max, limits.max).to(dtype).contiguous()


class RandomGraph:
    """`eager` has every value, inputs included, as eager PyTorch computes it."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.inputs, self.statements, self.eager = [], [], {}
        shape = [rng.choice(LENGTHS) for _ in range(rng.choice([2, 2, 2, 3]))]
        if len(shape) == 3:
            shape[0] = rng.choice([1, 2, 3])
        elif rng.random() < 0.1:
            shape = [rng.choice([1, 3]), rng.choice([1000, 4099, 20011])]
        values = [self._input(rng.choice(list(TYPE_NAMES)), shape)]
        for _ in range(rng.randint(2, 7)):
            # Recent values are the likeliest, so that graphs are deep.
            x = values[-min(rng.choice([1, 1, 1, 2, 3]), len(values))]
            group = rng.choice(
                [self._function, self._arithmetic, self._reduction, self._rows, self._idiom, self._other]
            )
            values.append(group(x, values))
        self.outputs = [it.name for it in self.statements[:-1] if rng.random() < 0.15] + [values[-1]]

    @property
    def text(self):
        inputs = [f"{name}: {TYPE_NAMES[self.eager[name].dtype]}{list(self.eager[name].shape)}" for name in self.inputs]
        return f"graph random({', '.join(inputs)}) {{\n{self._body}\n}}"

    @property
    def function(self):
        """The same, for `torch.compile`."""
        scope = {"torch": torch, "F": F}
        exec(f"def graph({', '.join(self.inputs)}):\n{self._body},", scope)  # noqa: S102
        return scope["graph"]

    @property
    def _body(self):
        lines = [f"{it.name} = {it.text}" for it in self.statements] + [f"return {', '.join(self.outputs)}"]
        return "\n".join(f"    {line}" for line in lines)

    def _input(self, dtype, shape):
        name = f"x{len(self.inputs)}"
        self.inputs.append(name)
        self.eager[name] = harsh_tensor(self.rng, dtype, shape)
        return name

    def _add(self, template, *operands, **traits):
        statement = Statement(f"v{len(self.statements)}", template, list(operands), **traits)
        self.eager[statement.name] = statement.apply([self.eager[name] for name in operands])
        self.statements.append(statement)
        return statement.name

    def _axis(self, x):
        return self.rng.randrange(self.eager[x].ndim)

    def _partner(self, x, values):
        """An earlier value or a new input, which broadcasts to the shape of `x`."""
        like = self.eager[x]
        alike = [name for name in values if self.eager[name].shape == like.shape]
        if self.rng.random() < 0.5:
            return self.rng.choice(alike)
        return self._input(like.dtype, [self.rng.choice([size, size, 1]) for size in like.shape])

    def _function(self, x, _):
        rng = self.rng
        match rng.choice(["exact", "smooth", "smooth", "exponential", "activation", "positive", "step"]):
            case "exact":
                return self._add(rng.choice(["-{0}", "{0}.abs()", "F.relu({0})", "{0}.clamp(-1, 3)", "{0} ** 2"]), x)
            case "smooth":
                function = rng.choice(["{0}.tanh()", "{0}.erf()", "{0}.sin()", "{0}.expm1()", "{0} ** 3"])
                return self._add(function, x, magnitude=lambda y, x: y.abs())
            case "exponential":
                function = rng.choice(["{0}.exp()", "{0}.sigmoid()", "F.silu({0})"])
                return self._add(function, x, magnitude=lambda y, x: y.abs())
            case "activation":
                function = rng.choice(["F.gelu({0})", "F.gelu({0}, approximate='tanh')", "F.leaky_relu({0}, 0.1)"])
                return self._add(function, x, magnitude=lambda y, x: x.abs() + y.abs())
            case "positive":
                positive = self._add(rng.choice(["{0}.abs()", "{0}.exp()", "{0}.sigmoid()"]), x, magnitude=_own_size)
                function = rng.choice(["{0}.sqrt()", "{0}.rsqrt()", "{0}.log()", "{0}.log1p()", "{0}.reciprocal()"])
                return self._add(function, positive, magnitude=_own_size)
        return self._add(rng.choice(["{0}.floor()", "{0}.round()"]), x, is_step=True)

    def _arithmetic(self, x, values):
        rng = self.rng
        match rng.choice(["number", "tensor", "tensor", "choice"]):
            case "number":
                return self._add(f"{{0}} {rng.choice('+-*/')} {rng.choice([0.75, 3, 41, 0.125, 1000])}", x)
            case "tensor":
                template = rng.choice(["{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} / {1}", "torch.maximum({0}, {1})"])
                return self._add(template, x, self._partner(x, values))
        return self._add("{1}.where({0} > 0.25, {2})", x, x, self._partner(x, values), is_step=True)

    def _reduce(self, x, function, axis, keepdim=True):
        call = f"{{0}}.{function}({axis}, keepdim={keepdim})"
        magnitudes = {
            "sum": lambda y, x: x.abs().sum(axis, keepdim),
            "mean": lambda y, x: x.abs().mean(axis, keepdim),
            "logsumexp": lambda y, x: y.abs() + 1,
            "var": _own_size,
            "std": _own_size,
        }
        total = lambda y, x: x.abs().sum(axis, keepdim)
        sums = {"sum": total, "mean": total, "std": total, "var": lambda y, x: total(y, x.square())}
        return self._add(call, x, magnitude=magnitudes.get(function), sums=sums.get(function))

    def _reduction(self, x, _):
        axis, like = self._axis(x), self.eager[x]
        functions = ["sum", "mean", "amax", "amin", "logsumexp"] + ["var", "std"] * (like.shape[axis] > 1)
        return self._reduce(x, self.rng.choice(functions), axis, keepdim=like.ndim == 2 or self.rng.random() < 0.5)

    def _rows(self, x, _):
        axis, like = self._axis(x), self.eager[x]
        length = like.shape[-1]
        match self.rng.choice(["softmax", "log_softmax", "layer_norm", "rms_norm", "cumsum"]):
            case "softmax":
                return self._softmax(x, axis)
            case "log_softmax":
                return self._add(f"F.log_softmax({{0}}, {axis})", x, magnitude=lambda y, x: y.abs() + 1)
            case "layer_norm":
                return self._add(f"F.layer_norm({{0}}, [{length}])", x, magnitude=_layer_norm_size, sums=_row_squares)
            case "rms_norm":
                return self._add(f"F.rms_norm({{0}}, [{length}], eps=1e-6)", x, magnitude=_own_size, sums=_row_squares)
        size = lambda y, x: x.abs().cumsum(axis)
        return self._add(f"{{0}}.cumsum({axis})", x, magnitude=size, sums=size)

    def _softmax(self, x, axis):
        return self._add(f"F.softmax({{0}}, {axis})", x, magnitude=_softmax_size, softmax_axis=axis)

    def _idiom(self, x, _):
        """A value meets a reduction of itself, which goes wrong if it has two versions."""
        axis = self._axis(x)
        match self.rng.choice(["below the maximum", "over the maximum", "centred", "log of softmax"]):
            case "below the maximum":
                gap = self._add("{0} - {1}", self._reduce(x, "amax", axis), x)
                return self._add("{0}.sqrt()", gap, magnitude=_own_size)
            case "over the maximum":
                share = self._add("{0} / {1}", x, self._reduce(self._add("{0}.abs()", x), "amax", axis))
                return self._add("{0}.sqrt()", self._add("1 - {0}", share), magnitude=_own_size)
            case "centred":
                return self._add("{0} - {1}", x, self._reduce(x, "mean", axis))
        return self._add("{0}.log()", self._softmax(x, axis), magnitude=_own_size)

    def _other(self, x, values):
        rng, like = self.rng, self.eager[x]
        axis = self._axis(x)
        match rng.choice(["linear", "linear", "product", "cast", "view", "cat"]):
            case "linear":
                columns = rng.choice(LENGTHS)
                weight, bias = self._input(like.dtype, [columns, like.shape[-1]]), self._input(like.dtype, [columns])
                size = lambda y, x, weight, bias: F.linear(x.abs(), weight.abs(), bias.abs())
                return self._add("F.linear({0}, {1}, {2})", x, weight, bias, magnitude=size, sums=size)
            case "product":
                weight = self._input(like.dtype, [like.shape[-1], rng.choice(LENGTHS)])
                size = lambda y, a, b: a.abs() @ b.abs()
                return self._add("{0} @ {1}", x, weight, magnitude=size, sums=size)
            case "cast":
                return self._add(f"{{0}}.to({rng.choice(list(TYPE_NAMES))})", x)
            case "view":
                part = ":, " * axis + rng.choice(["::2", "-1:", ":5"])
                swapped = [f"{{0}}.transpose({axis}, -1)"] * (like.numel() < 5000 or like.ndim == 3)
                return self._add(rng.choice([f"{{0}}[{part}]", *swapped]), x)
        other = rng.choice([name for name in values if self.eager[name].shape == like.shape])
        return self._add(f"torch.cat([{{0}}, {{1}}], {axis})", x, other)


def _own_size(y, *_):
    return y.abs()


def _row_squares(_, x):
    return x.square().sum(-1, keepdim=True)


def _softmax_size(y, _):
    """The exponent is rounded too."""
    return y * (1 - y.clamp(min=1e-300).log())


def _layer_norm_size(y, x):
    """The mean is an f32, so a row that is far from zero has lost some of its deviations. A constant row has none."""
    variance = x.var(-1, correction=0, keepdim=True)
    return y.abs() + (variance > 0) * x.abs().mean(-1, True) / (variance + 1e-5).sqrt()
