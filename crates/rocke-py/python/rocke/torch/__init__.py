"""The back end behind `torch.compile(model, backend="rocke")`.

AOTAutograd hands over graphs of pure ATen operations, and itself sees to mutation, aliasing between inputs and
outputs, and gradients. What rocKE supports in such a graph becomes fused plans, and the rest stays with torch.
"""

from ._backend import backend
from ._explain import Explanation, explain

__all__ = ["Explanation", "backend", "explain"]
