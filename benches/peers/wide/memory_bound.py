"""Workloads that memory bounds: activations, norms, reductions, losses and lookups."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Case, Draw, workload


def hidden_size(draw: Draw) -> int:
    return draw.size(768, 8192, multiple=128)


def images(draw: Draw) -> Tensor:
    channels = draw.size(64, 256, multiple=32)
    side = draw.size(24, 96)
    return draw.normal(draw.rows(channels * side * side), channels, side, side)


@workload("memory", backward=True)
def swiglu(draw: Draw) -> Case:
    gate = draw.matrix(draw.size(4096, 16384, multiple=256))
    return Case(lambda gate, up: F.silu(gate) * up, [gate, draw.normal(*gate.shape)])


@workload("memory")
def bias_gelu_odd(draw: Draw) -> Case:
    x = draw.matrix(draw.odd(500, 8000))
    return Case(lambda x, bias: F.gelu(x + bias), [x, draw.normal(x.shape[1])])


@workload("memory")
def rope(draw: Draw) -> Case:
    def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        low, high = x.chunk(2, dim=-1)
        return x * cos + torch.cat([-high, low], dim=-1) * sin

    length = draw.size(1000, 4000)
    x = draw.normal(draw.size(2, 6), length, 32, 128).transpose(1, 2)
    return Case(rotate, [x, draw.normal(length, 128), draw.normal(length, 128)])


@workload("memory")
def transpose_add(draw: Draw) -> Case:
    x = draw.matrix(draw.size(2000, 10000))
    return Case(lambda x, y: x + y.T, [x, draw.normal(*x.shape[::-1])])


@workload("memory")
def quantize_rows(draw: Draw) -> Case:
    def quantize(x: Tensor) -> Tensor:
        scale = x.abs().amax(-1, keepdim=True).float() / 448
        return (x / scale).to(torch.float8_e4m3fn)

    return Case(quantize, [draw.matrix(hidden_size(draw))])


@workload("memory", backward=True)
def softmax(draw: Draw) -> Case:
    return Case(
        lambda x: x.softmax(-1), [draw.matrix(draw.size(512, 8192, multiple=8))]
    )


@workload("memory")
def softmax_short_odd(draw: Draw) -> Case:
    return Case(lambda x: x.softmax(-1), [draw.matrix(draw.odd(9, 100))])


@workload("memory")
def softmax_long_odd(draw: Draw) -> Case:
    return Case(lambda x: x.softmax(-1), [draw.matrix(draw.odd(30_000, 260_000))])


@workload("memory")
def softmax_outer(draw: Draw) -> Case:
    return Case(lambda x: x.softmax(1), [images(draw)])


@workload("memory")
def softmax_masked(draw: Draw) -> Case:
    length = draw.size(200, 1000)
    scores = draw.normal(draw.rows(12 * length * length), 12, length, length)
    hidden = torch.ones(length, length, dtype=torch.bool, device=draw.device).triu(1)
    return Case(
        lambda x, hidden: (x * 0.125).masked_fill(hidden, -torch.inf).softmax(-1),
        [scores, hidden],
    )


@workload("memory", backward=True)
def layer_norm(draw: Draw) -> Case:
    size = hidden_size(draw)
    inputs = [draw.matrix(size), draw.normal(size), draw.normal(size)]
    return Case(lambda x, weight, bias: F.layer_norm(x, [size], weight, bias), inputs)


@workload("memory", backward=True)
def add_rms_norm(draw: Draw) -> Case:
    size = hidden_size(draw)
    x = draw.matrix(size)
    inputs = [x, draw.normal(*x.shape), draw.normal(size)]
    return Case(lambda x, y, weight: F.rms_norm(x + y, [size], weight, 1e-6), inputs)


@workload("memory")
def head_norm(draw: Draw) -> Case:
    size = draw.one_of(64, 96, 128)
    inputs = [draw.matrix(size), draw.normal(size)]
    return Case(lambda x, weight: F.rms_norm(x, [size], weight, 1e-6), inputs)


@workload("memory")
def group_norm_silu(draw: Draw) -> Case:
    x = images(draw)
    inputs = [x, draw.normal(x.shape[1]), draw.normal(x.shape[1])]
    return Case(
        lambda x, weight, bias: F.silu(F.group_norm(x, 32, weight, bias)), inputs
    )


@workload("memory")
def batch_norm_statistics(draw: Draw) -> Case:
    return Case(lambda x: F.batch_norm(x, None, None, training=True), [images(draw)])


@workload("memory")
def l2_normalize_odd(draw: Draw) -> Case:
    return Case(lambda x: F.normalize(x, dim=-1), [draw.matrix(draw.odd(200, 2000))])


@workload("memory")
def sum_rows(draw: Draw) -> Case:
    return Case(lambda x: x.sum(-1), [draw.matrix(draw.size(300, 10000))])


@workload("memory")
def sum_columns(draw: Draw) -> Case:
    return Case(lambda x: x.sum(0), [draw.matrix(hidden_size(draw))])


@workload("memory")
def max_middle_odd(draw: Draw) -> Case:
    middle = draw.size(50, 1000)
    inner = draw.odd(100, 1000)
    x = draw.normal(draw.rows(middle * inner), middle, inner)
    return Case(lambda x: x.amax(1), [x])


@workload("memory")
def variance_of_all(draw: Draw) -> Case:
    return Case(lambda x: x.var(), [draw.matrix(draw.size(1000, 10000))])


@workload("memory")
def cumsum(draw: Draw) -> Case:
    columns = draw.size(1000, 30000)
    x = draw.normal(draw.rows(columns), columns, dtype=torch.float32)
    return Case(lambda x: x.cumsum(-1), [x])


@workload("memory")
def max_pool(draw: Draw) -> Case:
    x = images(draw).contiguous(memory_format=torch.channels_last)
    return Case(lambda x: F.max_pool2d(x, 3, stride=2, padding=1), [x])


@workload("memory")
def average_pool(draw: Draw) -> Case:
    return Case(lambda x: F.avg_pool2d(x, 2), [images(draw)])


@workload("memory", backward=True)
def cross_entropy(draw: Draw) -> Case:
    vocabulary = draw.one_of(32000, 50257, 128256, 151936)
    tokens = draw.size(1000, 4000)
    inputs = [draw.normal(tokens, vocabulary), draw.indices(vocabulary, tokens)]
    return Case(lambda logits, labels: F.cross_entropy(logits.float(), labels), inputs)


@workload("memory")
def kl_divergence(draw: Draw) -> Case:
    def divergence(student: Tensor, teacher: Tensor) -> Tensor:
        student, teacher = (x.float().log_softmax(-1) for x in (student, teacher))
        return F.kl_div(student, teacher, reduction="batchmean", log_target=True)

    student = draw.matrix(draw.size(8000, 64000))
    return Case(divergence, [student, draw.normal(*student.shape)])


@workload("memory", backward=True)
def mse_loss(draw: Draw) -> Case:
    x = draw.matrix(draw.size(1000, 10000))
    return Case(lambda x, y: F.mse_loss(x, y), [x, draw.normal(*x.shape)])


@workload("memory")
def embedding_norm(draw: Draw) -> Case:
    size = hidden_size(draw)
    table = draw.normal(50257, size)
    tokens = draw.indices(len(table), draw.rows(size))
    return Case(
        lambda tokens, table: F.layer_norm(F.embedding(tokens, table), [size]),
        [tokens, table],
        unread_bytes=table.nbytes - len(tokens.unique()) * table[0].nbytes,
    )


@workload("memory")
def matrix_vector(draw: Draw) -> Case:
    size = draw.size(4096, 8192, multiple=128)
    weight = draw.normal(draw.size(4096, 28672, multiple=128), size, terms=size)
    return Case(lambda x, weight: x @ weight.T, [draw.normal(1, size), weight])
