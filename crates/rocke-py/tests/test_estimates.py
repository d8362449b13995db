"""`rocke.estimate`. The model's constants may change, so estimates are compared only with each other."""

import json

import numpy as np
import pytest

import rocke

pytestmark = pytest.mark.usefixtures("amd_compiler")

MI300X = "emu:gfx942"
SOFTMAX = "graph g(x: f16[M, 4096]) { return softmax(x, -1) }"


def test_an_estimate_says_that_it_is_one():
    report = rocke.estimate(rocke.Family("gemm", m=8192, n=8192, k=8192), device=MI300X)
    assert report["tflops"] * report["estimated_us"] == pytest.approx(2 * 8192**3 / 1e6)
    assert "not a measurement" in report["caveat"]
    assert report["caveat"] in str(report)


def test_sizes_and_compute_units_count():
    def time(rows, **options):
        return rocke.estimate(rocke.Graph(SOFTMAX), device=MI300X, sizes={"M": rows}, **options)["estimated_us"]

    assert time(4096) < time(65536) < time(65536, compute_units=8)


def test_indices_are_examples_unless_given():
    family = rocke.Family("gemm", grouped=True, batch=2, m=16384)
    even = rocke.estimate(family, device=MI300X)
    short = rocke.estimate(family, {"group_ends": np.array([256, 512], "i4")}, device=MI300X)
    assert (even["examples"], short["examples"]) == (["group_ends"], [])
    assert short["estimated_us"] < even["estimated_us"] / 2


def test_source_lines_and_the_timeline(tmp_path):
    report = rocke.estimate("softmax", device=MI300X, stalls=True, timeline=tmp_path / "t.json")
    assert ".rs:" in report["parts"][0]["lines"][0]["line"]
    assert any(event["ph"] == "X" for event in json.loads((tmp_path / "t.json").read_text()))


def test_what_cannot_be_estimated_is_refused():
    with pytest.raises(rocke.DeviceError, match="no timing model of gfx90a"):
        rocke.estimate("softmax", device="emu:gfx90a")
    with pytest.raises(rocke.InputError, match="`M` has no value"):
        rocke.estimate(rocke.Graph(SOFTMAX), device=MI300X)


def test_the_timeline_never_replaces_an_input(tmp_path):
    path = tmp_path / "g.graph"
    path.write_text(SOFTMAX)
    with pytest.raises(rocke.FileError, match="also an input"):
        rocke.estimate(path, device=MI300X, sizes={"M": 8}, timeline=path)
    assert path.read_text() == SOFTMAX
