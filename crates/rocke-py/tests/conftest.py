"""`ROCKE_TEST_DEVICE` moves these tests to a GPU, and `ROCKE_TEST_FAKE_HIP` names the stand-in HIP library."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap

import pytest

CACHE = tempfile.TemporaryDirectory()
os.environ["ROCKE_CACHE_DIR"] = CACHE.name

FFN = """
graph ffn(x: f16[M, 512], norm: f16[512], w_up: f16[2048, 512], b_up: f16[2048], w_down: f16[512, 2048]) {
    h = rms_norm(x, norm, eps=1e-6)
    u = gelu(h @ w_up.T + b_up, approximate="tanh")
    y = x + u @ w_down.T
    return y
}
"""


@pytest.fixture(scope="session")
def device():
    return os.environ.get("ROCKE_TEST_DEVICE") or "emu:gfx942"


@pytest.fixture(scope="session")
def amd_compiler():
    import rocke

    if rocke.doctor()["compiler"]["gfx942"] is None:
        pytest.skip("this machine has neither comgr nor LLVM")


@pytest.fixture
def ffn():
    return FFN


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process with an empty cache, and gives what it printed."""

    def run(script, **variables):
        env = os.environ | {"ROCKE_CACHE_DIR": str(tmp_path / "cache")} | {k: str(v) for k, v in variables.items()}
        command = [sys.executable, "-c", textwrap.dedent(script)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def fake_hip(tmp_path):
    """Installs a copy of the stand-in HIP library with two GPUs, and gives its path."""
    built = os.environ.get("ROCKE_TEST_FAKE_HIP") or pytest.skip("ROCKE_TEST_FAKE_HIP is not set")

    def install(folder):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "fake-hip.json").write_text(json.dumps({"devices": ["gfx942", "gfx942"]}))
        return shutil.copy(built, tmp_path / folder / "libamdhip64.so.6")

    return install
