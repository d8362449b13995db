"""Tensors in a GPU's memory, and the streams that order them."""

import pytest

import rocke

torch = pytest.importorskip("torch")

CHAIN = "graph g(x: f32[M, N]) { return softmax(x @ x.T, -1) @ x }"


@pytest.fixture(autouse=True)
def _needs_a_gpu(place):
    if place == "cpu":
        pytest.skip("ROCKE_TEST_DEVICE names no GPU")


def chain(x):
    return (x @ x.T).softmax(-1) @ x


def late(place):
    """A tensor that the current stream will be a long time in filling."""
    x = torch.zeros(64, 32, device=place)
    torch.cuda._sleep(200_000_000)
    return x.normal_()


@pytest.fixture
def program(device, place):
    program = rocke.Program(rocke.Graph(CHAIN), device)
    # Loading a kernel waits for the GPU, so torch's are loaded here too.
    program(late(place))
    torch.cuda.synchronize()
    return program


def test_a_call_joins_the_current_stream_and_does_not_wait(program, place):
    stream = torch.cuda.Stream(place)
    with torch.cuda.stream(stream):
        x = late(place)
        y = program(x)
        assert not stream.query()
        torch.testing.assert_close(y, chain(x), rtol=1e-4, atol=1e-4)


def test_our_tensors_are_ordered_with_torchs_streams(program, device, place):
    y = rocke.Tensor.empty((64, 32), "f32", device)
    with torch.cuda.stream(torch.cuda.Stream(place)):
        x = late(place)
        program(x, out=y)
    with torch.cuda.stream(torch.cuda.Stream(place)):
        lent = torch.from_dlpack(y)
        copy = lent.clone()
    torch.cuda.synchronize()
    torch.testing.assert_close(copy, chain(x), rtol=1e-4, atol=1e-4)
    lent.fill_(3)
    assert (y.numpy() == 3).all()


def test_torch_can_capture_a_call(program, place):
    x, graph = torch.zeros(64, 32, device=place), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = program(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, chain(x), rtol=1e-4, atol=1e-4)


def test_torch_can_capture_compiled_lookups(compiled, place):
    def f(table, at):
        return torch.nn.functional.cross_entropy(torch.nn.functional.embedding(at, table), at)

    args = torch.randn(8, 8, device=place), torch.arange(8, device=place)
    run, graph = compiled(f), torch.cuda.CUDAGraph()
    run(*args)
    with torch.cuda.graph(graph):
        loss = run(*args)
    args[1].random_(8)
    graph.replay()
    torch.testing.assert_close(loss, f(*args))


def test_cupy_has_its_own_stream_and_arrays(program, place):
    cupy = pytest.importorskip("cupy")
    x = torch.randn(64, 32, device=place)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        y = program(cupy.from_dlpack(x) + 0)
        assert isinstance(y, cupy.ndarray)
        torch.testing.assert_close(torch.from_numpy(y.get()), chain(x).cpu(), rtol=1e-4, atol=1e-4)
