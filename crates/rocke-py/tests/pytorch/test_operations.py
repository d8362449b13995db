"""Each rule against eager torch. A group is one graph, since tracing costs more than running."""

import pytest

import rocke

torch = pytest.importorskip("torch")
F = torch.nn.functional


def pointwise(x, y):
    positive, mask = x.abs() + 0.5, x > y
    unary = "neg exp exp2 expm1 sin cos tanh erf floor ceil trunc round relu sigmoid sign isnan isinf"
    return [
        *(getattr(torch, name)(x) for name in unary.split()),
        *(getattr(torch, name)(positive) for name in "reciprocal sqrt rsqrt log log2 log10 log1p".split()),
        *(positive**power for power in (2, 3, 0.5, -0.5, -1, 1.7, y)),
        *(2**x, x / positive, x / 4, 1 - x, torch.add(x, y, alpha=-2), torch.sub(x, y, alpha=0.5), x * True),
        *(x.maximum(y), x.minimum(y), x.clamp(-1, 1), x.clamp(max=y), x.clamp_min(0.25), x.clamp_max(-0.5)),
        *(x == y, x != 0, x < y, x <= 0.5, x >= y, ~mask, mask & (x > 0), mask | (x > 0), mask.logical_xor(x > 0)),
        *(torch.where(mask, x, 2.0), x.masked_fill(mask, float("-inf")), mask.masked_fill(x > 0, False)),
        *(F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.leaky_relu(x, 0.1), F.relu6(x), F.elu(x), F.mish(x)),
        *(F.hardswish(x), F.hardsigmoid(x), F.softplus(x), F.glu(x, 1), x.addcmul(x, y, value=2), x.lerp(y, 0.3)),
    ]


def reductions(x, y):
    return [
        *(x.sum(), x.sum((0, 2), True), x.sum(-1, dtype=torch.float32), x.mean(), x.mean(1), x.prod(0)),
        *(x.amax(1), x.amin((0, 1)), x.max(), x.min(), *x.max(2), *x.min(0, True), x.argmax(), x.argmin(1, True)),
        *(x.var(), x.var(1, correction=0), x.std(-1), *torch.var_mean(x, 2), x.logsumexp(1), x.norm(dim=-1)),
        *((x > 1).any(), (x > -1).all(1), x.cumsum(1), x.softmax(1), x.log_softmax(-1)),
        *(F.layer_norm(x, y.shape, y, y), F.layer_norm(x, x.shape[1:]), F.rms_norm(x, y.shape, y, 1e-5)),
        *(F.group_norm(x, 2), F.batch_norm(x.transpose(1, 2), y, y.abs() + 1, y, y)),
    ]


def movement(x, y):
    written = x.clone()
    written[:, 1:3] = y
    written[-1] = 3
    views = [x.transpose(0, 2), x.permute(1, 2, 0), x.flatten(1), x[None].squeeze(0), y.expand(2, -1), x[0].t()]
    views += [x[:, 1:], x[..., -3:-1], x[..., 1::3], x[:, -100:100], x[:, -1], *x.chunk(2, 1), *x.split([2, 3], 2)[:1]]
    return [
        *(view * 2 for view in views),
        *(written, torch.cat([x, x * 2], -1), torch.stack([y, -y], 1), F.pad(x, (1, 2, 0, 1), value=4.0)),
        *(x.transpose(0, 1).contiguous(), x.float(), x.bool(), torch.zeros_like(x), x.new_full(y.shape, 2)),
    ]


def products(x, y):
    matrix = x[0]
    return [
        *(x @ matrix.T, x @ x.mT, matrix @ y, y @ y, F.linear(x, matrix, matrix[:, 0])),
        *(torch.addmm(y, matrix.T, matrix, beta=0.5, alpha=2), torch.addmm(y / 0, matrix.T, matrix, beta=0)),
        *(torch.baddbmm(y, x.mT, x), torch.einsum("bij,bkj->bik", x, x)),
    ]


def windows(x, y):
    image, weight = x[None], x[:, :3, :3].expand(2, -1, -1, -1)
    return [
        *(F.conv2d(image, weight, y[:2], padding=1), F.conv2d(image, weight, stride=(2, 1), dilation=(1, 2))),
        *(F.conv2d(image, x[:, None, :2, :2], groups=3), F.conv1d(x, x[..., :2], padding=2, stride=2)),
        *(F.max_pool2d(image, 2), F.max_pool2d(image, 3, 2, 1), F.avg_pool2d(image, 3, 1, 1, count_include_pad=False)),
        F.adaptive_avg_pool2d(image, 1),
    ]


@pytest.mark.parametrize(
    ("dtype", "dynamic"), [(torch.float32, False), (torch.float16, True)], ids=["f32-static", "f16-dynamic"]
)
@pytest.mark.parametrize("group", [pointwise, reductions, movement, products, windows])
def test_rules_match_eager(group, dtype, dynamic, compiled, explain, place):
    x, y = torch.randn(3, 6, 5, device=place).to(dtype), torch.randn(5, device=place).to(dtype)
    assert [left for left in explain(group, dynamic=dynamic)(x, y).left if "float64" not in left.reason] == []
    tolerance = 1e-5 if dtype == torch.float32 else 1e-2
    results = compiled(group, dynamic=dynamic, fullgraph=True)(x, y)
    for index, (got, expected) in enumerate(zip(results, group(x, y), strict=True)):
        torch.testing.assert_close(
            got, expected, rtol=tolerance, atol=tolerance, msg=lambda text, at=index: f"{at}: {text}"
        )


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(7, 7), (3, 9), (9, 4)])
def test_the_causal_diagonal_is_torchs(queries, keys, dynamic, compiled, explain, place):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    q, k, v = (torch.randn(2, 2, length, 16, device=place).half() for length in (queries, keys, keys))
    assert explain(attend, dynamic=dynamic)(q, k, v).left == []
    run = compiled(attend, dynamic=dynamic)
    torch.testing.assert_close(run(q, k, v), attend(q, k, v), rtol=1e-2, atol=1e-2)
    if dynamic:
        torch.testing.assert_close(run(k, q, q), attend(k, q, q), rtol=1e-2, atol=1e-2)


def test_attention_with_masks_and_shared_heads(compiled, place):
    def attend(q, k, v, mask):
        settings = [{"attn_mask": mask > 0}, {"attn_mask": mask, "scale": 0.3}, {}]
        return [F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **setting) for setting in settings]

    q, k, v = (torch.randn(2, heads, 8, 16, device=place).bfloat16() for heads in (4, 2, 2))
    mask = (torch.randn(8, 8, device=place) + 9 * torch.eye(8, device=place)).bfloat16()
    torch.testing.assert_close(compiled(attend)(q, k, v, mask), attend(q, k, v, mask), rtol=3e-2, atol=3e-2)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("is_row_wise", [False, True])
def test_scaled_mm_matches_eager(is_row_wise, dynamic, compiled, seen, place):
    fp8 = torch.float8_e4m3fnuz if torch.version.hip and "gfx94" in rocke.Device().arch else torch.float8_e4m3fn

    def f(x, w, x_scale, w_scale, bias):
        x8 = (x / x_scale).clamp(-200, 200).to(fp8)
        return [
            x8.float(),
            torch._scaled_mm(x8, w.T, x_scale, w_scale, bias, out_dtype=torch.bfloat16).relu(),
            torch._scaled_mm(x8, w.T, x_scale, w_scale, out_dtype=torch.bfloat16 if is_row_wise else torch.float32),
        ]

    x, w = torch.randn(19, 64, device=place), torch.randn(32, 64, device=place).to(fp8)
    scales = [torch.rand(shape if is_row_wise else (), device=place) + 0.1 for shape in [(19, 1), (1, 32)]]
    args = x, w, *scales, torch.randn(32, device=place).bfloat16()
    torch.testing.assert_close(compiled(f, dynamic=dynamic)(*args), f(*args), rtol=2e-2, atol=2e-2)
    assert not seen.left


def test_casts_to_fp8_overflow_as_in_torch(compiled, seen, place):
    def f(x):
        return [x.to(dtype) for dtype in (torch.float8_e4m3fn, torch.float8_e5m2)]

    x = torch.tensor([0.3, 447, 464, 465, 62000, -1e6, torch.inf, torch.nan], device=place)
    for got, expected in zip(compiled(f)(x), f(x), strict=True):
        torch.testing.assert_close(got.float(), expected.float(), rtol=0, atol=0, equal_nan=True)
    assert not seen.left
