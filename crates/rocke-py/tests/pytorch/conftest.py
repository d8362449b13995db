import pytest


@pytest.fixture(autouse=True)
def _fresh_torch():
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False


@pytest.fixture(scope="session")
def place(device):
    """Where torch keeps the tensors that this device computes."""
    return "cpu" if device.startswith("emu") else f"cuda:{device.partition(':')[2]}"


@pytest.fixture
def compiled(device, place):
    """`torch.compile` with our back end, found by its entry point."""
    import torch

    options = {"device": device} if place == "cpu" else None
    return lambda model, **settings: torch.compile(model, backend="rocke", options=options, **settings)


@pytest.fixture
def explain(device):
    import rocke.torch

    return lambda model, **settings: rocke.torch.explain(model, device=device, **settings)


@pytest.fixture
def seen(monkeypatch):
    """An explanation of every graph that `compiled` has divided, backward ones too."""
    from rocke.torch import Explanation, _backend

    explanation = Explanation()
    monkeypatch.setattr(_backend, "_warn_if_idle", explanation._add)
    return explanation
