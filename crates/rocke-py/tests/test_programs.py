"""Calling a program with NumPy's arrays and rocKE's own tensors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rocke

RANDOM = np.random.default_rng(0)


def normal(*shape, dtype="f4"):
    return RANDOM.standard_normal(shape).astype(dtype)


@pytest.fixture(scope="module")
def affine(device):
    return rocke.Program(rocke.Graph("graph affine(x: f32[M, N], b: f32[N]) { return y=2 * x + b }"), device)


def test_inputs_go_by_position_or_name_at_any_size(affine):
    for rows, columns in [(3, 8), (1, 1), (0, 5), (17, 3)]:
        x, b = normal(rows, columns), normal(columns)
        np.testing.assert_allclose(affine(x, b), 2 * x + b, rtol=1e-6)
        np.testing.assert_allclose(affine(b=b, x=x), 2 * x + b, rtol=1e-6)


def test_a_new_size_of_one_class_compiles_nothing(affine):
    affine(normal(4, 64), normal(64))
    loaded = affine.kernel_count
    affine(normal(9, 64), normal(64))
    assert affine.kernel_count == loaded


def test_a_prepared_call_compiles_nothing(device):
    program = rocke.Program(rocke.Graph("graph g(x: f32[M, 64]) { return softmax(x, -1) }"), device)
    program.prepare({"M": 3})
    assert program.kernel_count == 1
    program(normal(3, 64))
    assert program.kernel_count == 1


def test_arrays_in_any_layout(affine):
    x, b = normal(4, 6), normal(6)
    frozen = x.copy()
    frozen.flags.writeable = False
    for same in [np.asfortranarray(x), x[::-1].copy()[::-1], np.repeat(x, 2, 1)[:, ::2], x.astype(">f4"), frozen]:
        np.testing.assert_array_equal(affine(same, b), affine(x, b))


def test_out_is_written_and_returned(affine):
    x, b, out = normal(2, 3), normal(3), np.empty((2, 3), "f4")
    assert affine(x, b, out=out) is out
    np.testing.assert_allclose(out, 2 * x + b, rtol=1e-6)


def test_outputs_may_not_overlap(device):
    program, out = rocke.Program(rocke.Graph("graph g(x: f32[4]) { return x + 1, x * 2 }"), device), normal(8)
    program(normal(4), out=(out[:4], out[4:]))
    with pytest.raises(rocke.InputError, match="overlaps"):
        program(normal(4), out=(out[:4], out[3:7]))


def test_tensors_stay_on_the_device(affine, device):
    x, b = normal(2, 3), normal(3)
    y = affine(affine(rocke.Tensor(x, device), b), b)
    assert (y.shape, y.dtype, y.device) == ((2, 3), "f32", rocke.Device(device))
    np.testing.assert_allclose(np.asarray(y), 4 * x + 3 * b, rtol=1e-5)


def test_float32_stands_for_what_numpy_lacks(device):
    program = rocke.Program(rocke.Graph("graph g(x: bf16[N]) { return x * 3, x > 1 }"), device)
    tripled, is_large = program(np.array([1, 2.5], "f4"))
    assert (tripled.tolist(), is_large.tolist()) == ([3, 7.5], [False, True])
    with pytest.raises(rocke.InputError, match=r"declared as bf16\[N\]"):
        program(np.array([0.1], "f4"))
    assert program(rocke.Tensor(np.array([0.1]), device, "bf16"))[0].numpy() == pytest.approx(0.3, abs=2e-3)


def test_state_is_updated_in_place(device):
    text = "graph g(cache: f32[L], x: f32[T], P: size) { return cache=slice_scatter(cache, x, 0, P, P + T) }"
    program, cache = rocke.Program(rocke.Graph(text), device), rocke.Tensor(np.zeros(4, "f4"), device)
    for position in (0, 2):
        program(cache, np.full(1, position + 1, "f4"), out=cache, sizes={"P": position})
    assert cache.numpy().tolist() == [1, 0, 3, 0]


def test_a_family(device):
    family = rocke.Family("gemm", m=33, n=16, k=24, bias=True)
    assert family.inputs == {"a": ("f16", (33, 24)), "b": ("f16", (16, 24)), "bias": ("f16", (16,))}
    program, (a, b, bias) = rocke.Program(family, device), (normal(*it, dtype="f2") for _, it in family.inputs.values())
    np.testing.assert_allclose(program(a, b, bias), a.astype("f8") @ b.T + bias, atol=2e-2)
    with pytest.raises(rocke.InputError, match=r"takes `a: f16\[33, 24\]`"):
        program(b, b, bias)


def test_a_bad_index_is_raised_by_its_call(device):
    graph = rocke.Graph("graph g(table: f32[3, 2], at: i64[N]) { return embedding(at, table) }")
    table, at = rocke.Tensor(normal(3, 2), device), rocke.Tensor(np.array([1, 3]), device)
    with pytest.raises(IndexError, match="3"):
        rocke.Program(graph, device)(table, at)
    _ = rocke.Program(graph, device, check_indices=False)(table, at)
    with pytest.raises(rocke.BadIndexError):
        rocke.Device(device).synchronize()


def test_threads_share_a_program(affine):
    def call(rows):
        x, b = np.full((rows, 5), rows, "f4"), np.ones(5, "f4")
        return affine(x, b).tolist() == [[2 * rows + 1] * 5] * rows

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(call, range(1, 40)))


X, B = np.zeros((2, 3), "f4"), np.zeros(3, "f4")


@pytest.mark.parametrize(
    ("args", "named", "error", "message"),
    [
        ((X,), {}, ValueError, "no tensor was given for the input `b`"),
        ((X, B, B), {}, ValueError, "takes 2 inputs, not 3"),
        ((X, B), {"x": X}, ValueError, "`x` is given twice"),
        ((X,), {"c": B}, ValueError, "the inputs are x, b"),
        ((X, B[:2]), {}, ValueError, r"`b` is declared as f32\[N\] \(with N = 3\)"),
        ((X.astype("f8"), B), {}, ValueError, r"the tensor given is f64\[2, 3\]"),
        ((X.astype("c8"), B), {}, ValueError, "cannot take `x`: its element type"),
        ((X, [0, 0, 0]), {}, TypeError, "cannot take `b`: expected a NumPy array"),
        ((X, B), {"sizes": {"M": 3}}, ValueError, "M = 3"),
        ((X, B), {"sizes": {"Q": 3}}, ValueError, "no size `Q`"),
        ((X, B), {"out": B.copy()}, ValueError, r"cannot take `y`: it is `y: f32\[2, 3\]`"),
        ((X, B), {"out": np.zeros((3, 2), "f4").T}, ValueError, "must be contiguous"),
        ((X, B), {"out": np.broadcast_to(X, X.shape)}, BufferError, "cannot take `y`"),
        ((X, B), {"out": (X, X)}, ValueError, "`out` has 2"),
    ],
)
def test_wrong_calls_are_refused(affine, args, named, error, message):
    with pytest.raises(error, match=message):
        affine(*args, **named)


def test_tensors_keep_to_their_device(affine, device):
    with pytest.raises(rocke.InputError, match=f"it is on `emu:gfx90a`, and the program is on `{device}`"):
        affine(rocke.Tensor(X, "emu:gfx90a"), B)
    x = rocke.Tensor(X, device)
    with pytest.raises(rocke.InputError, match="overlaps"):
        affine(x, B, out=x)
    with pytest.raises(BufferError, match="emulated"):
        np.from_dlpack(rocke.Tensor(X, "emu:gfx90a"))


@pytest.mark.parametrize(("dtype", "array_type"), [("f16", "f2"), ("bf16", "f4")])
def test_rows_that_no_kernel_writes_keep_their_values(device, dtype, array_type):
    graph = rocke.Graph(f"""graph g(x: {dtype}[1, 1, 6, 64], offsets: i32[2]) {{
        return attention(x, x, x, query_offsets=offsets, key_offsets=offsets)
    }}""")
    x, out = np.ones((1, 1, 6, 64), array_type), np.full((1, 1, 6, 64), 1.001, array_type)
    expected = out.copy()
    expected[:, :, :4] = 1
    rocke.Program(graph, device)(x, np.array([0, 4], "i4"), out=out)
    np.testing.assert_array_equal(out, expected)


def test_unsigned_bytes_keep_their_values(device):
    graph = rocke.Graph("graph g(x: u8[3], s: f8e8m0[1]) { return x * s, cast(x + 1, u8) }")
    scaled, bumped = rocke.Program(graph, device)(np.array([7, 200, 255], "u1"), np.array([0.5], "f4"))
    assert (scaled.tolist(), bumped.dtype, bumped.tolist()) == ([3.5, 100, 127.5], "u1", [8, 201, 255])


def test_a_family_takes_packed_weights_as_any_byte_type(device):
    gemm = rocke.Program(rocke.Family("gemm", dtype="bf16", weights="mxfp4", m=1, n=1, k=32), device)
    for dtype in ("u1", "i1"):
        weights, scales = np.full((1, 16), 0xF2, "u1").view(dtype), np.full((1, 1), 129, "u1").view(dtype)
        assert gemm(np.ones((1, 32), "f4"), weights, scales) == 16 * (1 - 6) * 4


def test_a_bad_index_is_raised_by_no_other_call(device, affine):
    graph = rocke.Graph("graph g(table: f32[3, 2], at: i64[N]) { return embedding(at, table) }")
    lookup, table = rocke.Program(graph, device), normal(3, 2)
    rocke.Program(graph, device, check_indices=False)(rocke.Tensor(table, device), rocke.Tensor(np.array([9]), device))

    def bad():
        with pytest.raises(rocke.BadIndexError, match="index 3 "):
            lookup(table, np.array([3]))

    calls = [bad, lambda: lookup(table, np.array([1])), lambda: affine(table, table[0])] * 500
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda call: call(), calls))
    with pytest.raises(rocke.BadIndexError, match="index 9 "):
        rocke.Device(device).synchronize()
