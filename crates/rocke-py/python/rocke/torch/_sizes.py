"""torch's symbolic sizes, as rocKE's."""

from collections.abc import Iterable
from typing import Any

import sympy
import torch
from torch import fx


class Unsupported(Exception):
    """Why an operation stays with torch."""


def hint(size: Any) -> int:
    """A size's value in the call that was traced. Unlike `int`, this does not pin the graph to that value."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    if size.node.hint is None:
        raise Unsupported("its sizes depend on data")
    return int(size.node.hint)


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def is_same(a: Any, b: Any) -> bool:
    """Whether two sizes are equal in every call."""
    return bool(_expression(a) == _expression(b))


def unify(a: Any, b: Any) -> bool:
    """Whether two sizes are equal in the traced call. If so the graph is guarded on that, and they share a symbol."""
    return hint(a) == hint(b) and bool(a == b)


class Symbols:
    """The named sizes of one graph, and where its inputs hold each."""

    def __init__(self, inputs: Iterable[fx.Node]) -> None:
        self.hints: dict[str, int] = {}
        self.sources: dict[str, tuple[fx.Node, int | None]] = {}
        """The input that is the size, or that has it as the length of an axis."""
        self._texts: dict[Any, str] = {}
        for node in inputs:
            value = node.meta.get("val")
            is_shaped = isinstance(value, torch.Tensor) and not value.is_nested
            for axis, size in enumerate(value.shape) if is_shaped else [(None, value)]:
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol and size.node.hint is not None:
                    self.sources.setdefault(size.node.expr.name, (node, axis))
                    self.hints[size.node.expr.name] = hint(size)

    def text(self, size: Any) -> str:
        """A size as an expression that means the same in a graph and in Python."""
        if not isinstance(size, torch.SymInt):
            return str(size)
        expression = size.node.expr
        if expression not in self._texts:
            self._texts[expression] = self._write(expression)
        return self._texts[expression]

    def list(self, sizes: Iterable[Any]) -> str:
        """Sizes in brackets."""
        return f"[{', '.join(map(self.text, sizes))}]"

    def _write(self, expression: Any) -> str:
        if expression.is_Integer:
            return str(expression)
        if expression.is_Symbol:
            if expression.name not in self.sources:
                raise Unsupported("its sizes depend on data")
            return str(expression.name)
        match type(expression).__name__, [self._write(part) for part in expression.args]:
            case "Add", terms:
                return f"({' + '.join(terms)})"
            case "Mul", factors:
                return f"({' * '.join(factors)})"
            case "Pow" | "PowByNatural", [base, power] if power.isdigit() and int(power) <= 8:
                return f"({' * '.join([base] * int(power))})"
            case "FloorDiv" | "CleanDiv", [a, b]:
                return f"({a} // {b})"
            case "Mod" | "PythonMod", [a, b]:
                return f"({a} - {a} // {b} * {b})"
            case "Max" | "Min" as name, [a, b]:
                return f"{name.lower()}({a}, {b})"
        raise Unsupported(f"rocKE cannot express the size {expression}")
