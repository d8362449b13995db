"""Graphs, and the functions that mirror the command line."""

import json
import pickle

import numpy as np
import pytest

import rocke

SOFTMAX = "graph g(x: f32[M, N]) { return y=softmax(x, -1) }"


def test_the_main_job(ffn, device):
    outputs = rocke.run(rocke.Graph(ffn), device=device, sizes={"M": 100}, random=True, check=True)
    assert (outputs["y"].shape, outputs["y"].dtype) == ((100, 512), np.float16)


def test_run_takes_a_file_and_arrays(tmp_path, device):
    (tmp_path / "g.graph").write_text(SOFTMAX, encoding="utf-16")
    outputs = rocke.run(tmp_path / "g.graph", {"x": np.zeros((2, 4), "f4")}, device=device, check=True)
    assert outputs["y"].tolist() == [[0.25] * 4] * 2


def test_run_takes_a_family(device):
    family = rocke.Family("gemm", m=9, n=16, k=24, batch=2, grouped=True)
    assert rocke.run(family, device=device, random=True, check=True)["out"].shape == (9, 16)
    assert list(rocke.Graph(str(family)).inputs) == list(family.inputs) == ["a", "b", "group_ends"]


def test_a_graph_describes_itself(ffn):
    graph = pickle.loads(pickle.dumps(rocke.Graph(ffn)))
    assert (graph.name, graph.sizes, graph.outputs) == ("ffn", ["M"], {"y": ("f16", ("M", 512))})
    assert list(graph.inputs) == ["x", "norm", "w_up", "b_up", "w_down"]
    assert rocke.Graph(str(graph)).inputs == graph.inputs
    report = graph.explain("gfx942", sizes={"M": 100})
    assert len(report["kernels"]) == 3
    assert "3 launches" in str(report)


def test_compile_and_inspect(amd_compiler, tmp_path):
    codes = rocke.compile(rocke.Family("softmax", rows=8, cols=1000), ["gfx942", "gfx1201"])
    assert [code.target for code in codes] == ["gfx942", "gfx1201"]
    (tmp_path / "k.hsaco").write_bytes(bytes(codes[0]))
    reports = [rocke.inspect(it) for it in (codes[0], bytes(codes[0]), tmp_path / "k.hsaco")]
    assert reports[0] == reports[1] == reports[2]
    [kernel] = reports[0]["kernels"]
    assert (kernel["name"], kernel["scratch_bytes"]) == (codes[0].name, 0)
    assert kernel["vgprs"] > 0


def test_a_bundle_serves_any_size(amd_compiler, tmp_path):
    graph = rocke.Graph(SOFTMAX)
    rocke.compile(graph, "gfx942", sizes={"M": 8, "N": 64}, output=tmp_path)
    program = rocke.Program(graph, "emu:gfx942", bundle=tmp_path)
    np.testing.assert_allclose(program(np.ones((3, 5), "f4")), np.full((3, 5), 0.2), rtol=1e-6)
    with pytest.raises(rocke.CompileError, match="the bundle has no kernel"):
        rocke.Program(graph, "emu:gfx1201", bundle=tmp_path)(np.ones((3, 5), "f4"))


def test_a_bundle_from_another_build_is_compiled_again(amd_compiler, tmp_path, python):
    graph, bundle = tmp_path / "softmax.graph", tmp_path / "bundle"
    graph.write_text(SOFTMAX)
    rocke.compile(graph, "gfx942", sizes={"M": 3, "N": 5}, output=bundle)
    manifest = json.loads((bundle / "manifest.json").read_text())
    for entry in manifest["kernels"]:
        entry["specification"] = entry["specification"].replace(" build=", " build=other")
        del entry["source"]
    (bundle / "manifest.json").write_text(json.dumps(manifest))

    program = rocke.Program(graph, "emu:gfx942", bundle=bundle)
    np.testing.assert_allclose(program(np.ones((3, 5), "f4")), np.full((3, 5), 0.2), rtol=1e-6)
    script = f"""
        import rocke
        try:
            rocke.Program("{graph}", "emu:gfx942", bundle="{bundle}").prepare({{"M": 3, "N": 5}})
        except rocke.CompileError as error:
            print(error)
    """
    said = python(script, ROCKE_LLVM_PASSES="no-such-pass", ROCKE_COMPILER="llvm")
    assert said.strip().endswith(f"rocke compile {graph} --dim M=3 --dim N=5 --arch gfx942 -o {bundle}")


def test_a_program_says_how_many_tuning_entries_applied(device, tmp_path):
    entry = {"device": "another", "compiler": "driver", "problem": "rows", "details": [], "trials": {}}
    (tmp_path / "tuning.json").write_text(json.dumps({"version": 2, "entries": [entry]}))
    program = rocke.Program(rocke.Graph(SOFTMAX), device, tuning=tmp_path / "tuning.json")
    program.prepare({"M": 3, "N": 5})
    assert str(program.tuning_usage) == "0 of 1 tuning entry applied; 1 is for another device"
    assert program.tuning_usage["applied"] == 0
    assert rocke.Program(rocke.Graph(SOFTMAX), device).tuning_usage is None


def test_reports():
    assert {"comgr", "hip", "compiler", "devices"} <= set(rocke.doctor())
    assert "gfx950" in [arch["name"] for arch in rocke.arches()["arches"]]
    assert "gemm" in [family["name"] for family in rocke.families()["families"]]


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: rocke.Graph("graph g(x: f32[2]) { return sofmax(x) }"), rocke.InputError, "softmax"),
        (lambda: rocke.Graph.read("absent.graph"), OSError, "absent.graph"),
        (lambda: rocke.Family("gem"), ValueError, "the families are gemm"),
        (lambda: rocke.Family("gemm", m=-1), rocke.InputError, "m"),
        (lambda: rocke.Device("emu:gfx9999"), rocke.InputError, "gfx942"),
        (lambda: rocke.Device("gpu"), rocke.InputError, "hip:N"),
        (lambda: rocke.compile(SOFTMAX, "gfx942"), rocke.InputError, "rocke.Graph"),
        (lambda: rocke.compile(3, "gfx942"), TypeError, "rocke.Family"),
        (lambda: rocke.compile(rocke.Family("softmax"), "gfx942", sizes={"M": 1}), rocke.InputError, "settings"),
        (lambda: rocke.compile("softmax", "gfx942", sizes={"M": 1}), rocke.InputError, "settings"),
        (lambda: rocke.inspect(b"\x7fELF"), rocke.InputError, "."),
        (lambda: rocke.run(rocke.Graph(SOFTMAX), device="emu:gfx942"), rocke.InputError, "input `x`"),
        (lambda: rocke.run(rocke.Graph(SOFTMAX), device="emu:gfx942", random=True), rocke.InputError, "sizes="),
        (lambda: rocke.run("softmax", device="emu:gfx942", sizes={"rows": 1}), rocke.InputError, "settings"),
    ],
)
def test_bad_input_names_its_cause(amd_compiler, attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_no_device_or_architecture_is_assumed():
    if rocke.doctor()["devices"]:
        pytest.skip("this machine has a GPU")
    with pytest.raises(rocke.DeviceError, match="emu:ARCH"):
        rocke.Program(rocke.Graph(SOFTMAX))
    with pytest.raises(rocke.InputError, match="gfx942"):
        rocke.compile(rocke.Graph(SOFTMAX))


def test_a_kernel_that_spills_says_so(amd_compiler):
    with pytest.warns(RuntimeWarning, match=r"spills \d+ registers on gfx950"):
        rocke.compile(rocke.Family("gemm", tile="256x256x64"), "gfx950")
