"""Through `torch.compile`, a result is never less exact than eager's."""

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional


def same(got, expected, **tolerances):
    torch.testing.assert_close(got, expected, **({"rtol": 0, "atol": 0} | tolerances))


@pytest.mark.parametrize(
    "guard", [lambda y: torch.where(y.isinf(), 0, y), lambda y: y.nan_to_num(posinf=1), lambda y: 1 / y]
)
def test_every_reader_sees_an_overflow(guard, compiled, place):
    def f(a, b):
        y = a + b
        return y, guard(y)

    large = torch.full((4,), 40000.0, device=place).half()
    same(compiled(f)(large, large), f(large, large))


def test_a_term_with_a_zero_factor_is_not_read(compiled, place):
    def f(c, a, b):
        products = torch.addmm(c, a, b, alpha=0), torch.baddbmm(c[0], a[None], b[None], alpha=0.0, beta=2)
        return *products, torch.addmv(c[0], a, b[0], alpha=0), torch.addmm(a, a, b, alpha=0, beta=0)

    c, nan = torch.randn(3, 3, device=place), torch.full((3, 3), torch.nan, device=place)
    same(compiled(f)(c, nan, c + 1), (c, (2 * c[0]).expand(1, 3, 3), c[0], torch.zeros_like(c)))


def test_one_operation_rounds_once(compiled, place):
    def f(x, w, b):
        # Each product is 102400, past the end of f16. A reduction keeps it from the kernel that reads it.
        layers = F.linear(x, w, b), torch.addmm(b / 2, x, w.T, beta=2), torch.addmm(b, x, w.T, beta=0, alpha=0.5)
        layers += F.conv2d(x[..., None, None], w[..., None, None], b)[..., 0, 0], torch.add(b, b, alpha=-2)[None]
        return torch.cat([layer.amax(1) for layer in layers])

    x, w, b = (
        torch.full(shape, value, device=place).half() for shape, value in [((2, 64), 40), ((8, 64), 40), ((8,), -51200)]
    )
    assert compiled(f)(x, w, b).tolist() == [51200] * 9


def test_powers_of_ten_have_whole_logarithms(compiled, place):
    powers = torch.tensor([10.0**exponent for exponent in range(11)], device=place)
    assert compiled(lambda x: x.log10().floor())(powers).tolist() == list(range(11))
