"""Changes to an ATen graph's attention, ahead of its translation.

Each of torch's kernels hands its own backward kernel a log-sum-exp, in a layout of its own, and more state besides. So
a forward and a backward node are replaced together, in the joint graph, by `rocke::attention` and
`rocke::attention_backward`. Those agree on the log-sum-exp whether rocKE or torch comes to run each.
"""

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from .. import Device
from ._call import RESHAPES, arguments_of
from ._rules import ATTENTION
from ._sizes import Unsupported, hint, is_same, unify
from ._translate import storage_order

aten = torch.ops.aten
_FORWARD = {getattr(aten, name).default for name in ATTENTION}
_BACKWARD = {getattr(aten, f"{name}_backward").default for name in ATTENTION}
_MAX_HEAD_SIZE = 256


def replace_attention(graph: fx.Graph, device_for: Callable[[torch.device], Device]) -> None:
    """Replaces each attention that has a gradient or repeated heads, if rocKE's kernels take it."""
    graph.eliminate_dead_code()
    for node in [node for node in graph.nodes if node.target in _FORWARD]:
        with contextlib.suppress(Unsupported):
            device_for(node.meta["val"][0].device)
            _replace(node)
    graph.eliminate_dead_code()


def _replace(forward: fx.Node) -> None:
    given = arguments_of(forward)
    q, k, v = given["query"], given["key"], given["value"]
    mask = given.get("attn_mask", given.get("attn_bias"))
    _unify_sizes(*(node and node.meta["val"] for node in (q, k, v, mask)))

    results = {user.args[1]: user for user in forward.users}
    readers = {reader for index, result in results.items() if index > 0 for reader in _readers(result)}
    if 0 not in results or len(results) < len(forward.users) or not all(map(_is_plain_backward, readers)):
        return
    if not readers:
        k, v = _before_repeat(k), _before_repeat(v)
        if k is given["key"] or not is_same(k.meta["val"].shape[1], v.meta["val"].shape[1]):
            return
    if given.get("dropout_p") or not _has_kernels(q.meta["val"], k.meta["val"], v.meta["val"], given["is_causal"]):
        return

    out, lse = results[0], results.get(1)
    settings = (mask, given["is_causal"], given["scale"])
    log_sum_exp = out.meta["val"].new_empty(out.meta["val"].shape[:3], dtype=torch.float32)
    _retarget(forward, torch.ops.rocke.attention.default, (q, k, v, *settings), [out.meta["val"]])
    forward.meta["val"] = (out.meta["val"], log_sum_exp)
    if lse is not None:
        lse.meta["val"] = log_sum_exp
    for backward in readers:
        operands = (backward.args[0], q, k, v, out, lse, *settings)
        _retarget(backward, torch.ops.rocke.attention_backward.default, operands, backward.meta["val"][:3])
        backward.meta["val"] = backward.meta["val"][:3]


def _retarget(node: fx.Node, target: Any, args: tuple[Any, ...], results: Sequence[Tensor]) -> None:
    """The results keep their layouts, which later views were traced with."""
    node.target, node.kwargs = target, {}
    node.args = (*args, [axis for result in results for axis in storage_order(result)])


def _unify_sizes(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> None:
    """torch's kernels check these as they run, so that K and V from a cache are traced with unrelated lengths."""
    pairs = [*zip(k.shape, v.shape, strict=True), (q.shape[0], k.shape[0]), (q.shape[-1], k.shape[-1])]
    if mask is not None:
        pairs += zip(reversed(mask.shape), reversed([*q.shape[:-1], k.shape[-2]]), strict=False)
    for a, b in pairs:
        unify(a, b)


def _has_kernels(q: Tensor, k: Tensor, v: Tensor, is_causal: bool) -> bool:
    if q.dtype not in (torch.float16, torch.bfloat16) or q.ndim != 4 or 0 in map(hint, (*q.shape, *k.shape)):
        return False
    # Only on a square is torch's diagonal ours.
    if is_causal and not unify(q.shape[2], k.shape[2]):
        return False
    return is_same(q.shape[0], k.shape[0]) and is_same(q.shape[3], v.shape[3]) and bool(q.shape[3] <= _MAX_HEAD_SIZE)


def _readers(node: fx.Node) -> list[fx.Node]:
    """Its users, seen through the aliases that autograd makes of what it saves."""
    aliases = (aten.detach.default, aten.alias.default)
    return [reader for user in node.users for reader in (_readers(user) if user.target in aliases else [user])]


def _is_plain_backward(node: fx.Node) -> bool:
    """Whether it gives gradients by Q, K and V alone, and none by the mask."""
    return node.target in _BACKWARD and all(user.target is operator.getitem and user.args[1] < 3 for user in node.users)


def _before_repeat(node: fx.Node) -> fx.Node:
    """K or V before GQA's heads were repeated, as by transformers' `repeat_kv`. That would copy a whole cache."""
    chain = [node]
    for targets in (RESHAPES, {aten.clone.default}, {aten.expand.default}, {aten.unsqueeze.default}):
        if chain[-1].target not in targets:
            return node
        chain.append(chain[-1].args[0])
        # Older releases of torch trace `[:]` too.
        while chain[-1].target is aten.slice.Tensor and _same_shape(chain[-1], chain[-1].args[0].meta["val"].shape):
            chain[-1] = chain[-1].args[0]
    _, _, expanded, unsqueezed, source = chain
    if source.meta["val"].ndim != 4 or expanded.meta["val"].ndim != 5:
        return node
    batch, heads, length, features = source.meta["val"].shape
    group = expanded.meta["val"].shape[2]
    shapes = {
        unsqueezed: [batch, heads, 1, length, features],
        expanded: [batch, heads, group, length, features],
        node: [batch, heads * group, length, features],
    }
    return source if all(_same_shape(it, shape) for it, shape in shapes.items()) else node


def _same_shape(node: fx.Node, shape: Sequence[Any]) -> bool:
    return node.meta["val"].ndim == len(shape) and all(map(is_same, node.meta["val"].shape, shape))


# The two operations by their definitions, for a call that rocKE's kernels refuse. `orders` has each result's four axes,
# from the outermost in memory.

_SETTINGS = "Tensor? mask, bool is_causal, float? scale, int[] orders"
_LIBRARY = torch.library.Library("rocke", "FRAGMENT")
_LIBRARY.define(f"attention(Tensor q, Tensor k, Tensor v, {_SETTINGS}) -> (Tensor, Tensor)")
_LIBRARY.define(
    f"attention_backward(Tensor grad_out, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, {_SETTINGS})"
    " -> (Tensor, Tensor, Tensor)"
)


def _definition(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> tuple[Tensor, Tensor, Tensor, Tensor, float]:
    """In f32: the probabilities, their log-sum-exp, K and V for each of Q's heads, and the scale."""
    k, v = (it.float().repeat_interleave(q.shape[1] // it.shape[1], 1) for it in (k, v))
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    scores = q.float() @ k.mT * scale
    if mask is not None:
        scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    if is_causal:
        scores = scores.where(scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril(), -math.inf)
    return aten._safe_softmax(scores, -1), scores.logsumexp(-1), k, v, scale


def _laid_out(value: Tensor, like: Tensor, order: list[int]) -> Tensor:
    return torch.empty_permuted(like.shape, order, dtype=like.dtype, device=like.device).copy_(value)


def _forward(q: Tensor, k: Tensor, v: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    mask, is_causal, scale, order = settings
    p, lse, _, values, _ = _definition(q, k, v, mask, is_causal, scale)
    return _laid_out(p @ values, q, order), lse.contiguous()


def _backward(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *others: Any) -> tuple[Tensor, ...]:
    _out, _lse, mask, is_causal, scale, orders = others
    p, _, keys, values, scale = _definition(q, k, v, mask, is_causal, scale)
    dp = grad.float() @ values.mT
    ds = p * (dp - (p * dp).sum(-1, keepdim=True)) * scale
    dk, dv = (it.unflatten(1, (k.shape[1], -1)).sum(2) for it in (ds.mT @ q.float(), p.mT @ grad.float()))
    return _laid_out(ds @ keys, q, orders[:4]), _laid_out(dk, k, orders[4:8]), _laid_out(dv, v, orders[8:])


_LIBRARY.impl("attention", _forward, "CompositeExplicitAutograd")
_LIBRARY.impl("attention_backward", _backward, "CompositeExplicitAutograd")
