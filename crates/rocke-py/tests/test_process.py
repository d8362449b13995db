"""What rocKE does to the process that hosts it."""

import subprocess
import sys
import textwrap
import venv

PRELUDE = """
import contextlib, os, signal, sys, threading, time
from pathlib import Path
import numpy as np
import rocke

def mapped(name):
    return {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if name in line}

double = rocke.Graph("graph g(x: f32[M, N]) { return 2 * x }")
"""


def script(text):
    return PRELUDE + textwrap.dedent(text)


def test_nothing_heavy_is_loaded(amd_compiler, python):
    printed = python(
        script("""
        rocke.Program(double, "emu:gfx942")(np.ones((1, 1), "f4"))
        print("torch" in sys.modules, mapped("libamdhip64"), mapped("libLLVM"), mapped("libamd_comgr"))
        """)
    )
    assert printed == "False set() set() set()\n"


def test_a_compile_frees_the_gil_and_its_crash_is_survived(amd_compiler, python):
    printed = python(
        script("""
        rocke.compile(double, "gfx942")
        workers = [int(pid) for task in Path("/proc/self/task").iterdir() for pid in (task / "children").read_text().split()]
        assert workers

        def compile_another():
            try:
                rocke.compile(rocke.Family("softmax"), "gfx942")
            except rocke.CompileError as error:
                print(error)

        for worker in workers:
            os.kill(worker, signal.SIGSTOP)
        thread = threading.Thread(target=compile_another)
        thread.start()
        thread.join(2)
        print("waiting:", thread.is_alive())
        for worker in workers:
            os.kill(worker, signal.SIGABRT)
            os.kill(worker, signal.SIGCONT)
        thread.join()
        print("kernels:", len(rocke.compile(rocke.Family("softmax"), "gfx942")))
        """)
    )
    assert printed.startswith("waiting: True\n")
    assert "SIGABRT" in printed
    assert printed.endswith("kernels: 1\n")


def test_a_forked_child_compiles_and_emulates(amd_compiler, python):
    printed = python(
        script("""
        product = rocke.Graph("graph g(a: f16[M, 64], b: f16[64, 64]) { return a @ b }")
        def run(graph, sizes):
            rocke.run(graph, device="emu:gfx942", sizes=sizes, random=True, check=True)
        run(product, {"M": 200})
        if os.fork() == 0:
            signal.alarm(100)
            run(product, {"M": 200})
            run(double, {"M": 100, "N": 1000})
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        """)
    )
    assert printed == "7\n"


BORROWER = """
class Foreign:
    '''A library that offers DLPack and nothing else.'''
    def __init__(self, tensor):
        self.tensor = tensor
    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()
    def __dlpack__(self, **asked):
        return self.tensor.__dlpack__(**asked)
"""


def test_device_memory_crosses_by_dlpack_without_a_copy(python, fake_hip):
    printed = python(
        script(BORROWER)
        + textwrap.dedent("""
        assert not mapped("libamdhip64")
        program = rocke.Program(double)
        x, y = rocke.Tensor(np.array([[1, 2]], "f4")), rocke.Tensor.empty((1, 2), "f32")
        program(Foreign(x), out=Foreign(y))
        print(program.device.name, x.__dlpack_device__(), y.numpy(), program(Foreign(y)).numpy())
        try:
            program(Foreign(rocke.Tensor.empty((1, 2), "f32", "hip:1")))
        except rocke.InputError as error:
            print(error)
        """),
        ROCKE_HIP_LIB=fake_hip("rocm"),
    )
    assert printed.splitlines() == [
        "hip:0 (10, 0) [[2. 4.]] [[4. 8.]]",
        "cannot take `x`: it is on `hip:1`, and the program is on `hip:0`",
    ]


def test_the_hosts_hip_is_reused_and_a_second_one_is_named(python, fake_hip):
    first, second = fake_hip("first"), fake_hip("second")
    printed = python(
        script(BORROWER)
        + textwrap.dedent("""
        import ctypes
        ctypes.CDLL(os.environ["FIRST"])
        program, x = rocke.Program(double), rocke.Tensor(np.ones((1, 1), "f4"))
        print(*mapped("libamdhip64"), program(Foreign(x)).numpy())
        ctypes.CDLL(os.environ["SECOND"])
        try:
            program(Foreign(x))
        except rocke.DeviceError as error:
            print(error)
        """),
        FIRST=first,
        SECOND=second,
        ROCM_PATH=second.parent,
    )
    assert printed.startswith(f"{first} [[2.]]\n")
    assert f"rocKE uses {first}" in printed
    assert f"the other is {second}" in printed


def test_the_sdk_of_an_environment_that_is_not_activated_is_found(python, fake_hip, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    (site,) = (tmp_path / "venv").glob("lib/python*/site-packages")
    (site / "outer.pth").write_text("\n".join(sys.path))
    (site / "_rocm_sdk_core").mkdir()
    hip = fake_hip(site / "_rocm_sdk_core" / "lib")
    command = [tmp_path / "venv/bin/python", "-c", script("rocke.Device('hip:0'); print(*mapped('libamdhip64'))")]
    done = subprocess.run(command, env={"PATH": "/usr/bin"}, capture_output=True, text=True, check=False)
    assert done.stdout == f"{hip}\n", done.stderr


def test_on_rocm_torch_is_asked_for_its_stream_before_its_exchange_table(python, fake_hip):
    printed = python(
        script("""
        import ctypes
        from ctypes import PYFUNCTYPE, c_char_p, c_int, c_void_p, py_object, pythonapi
        from unittest.mock import MagicMock

        pointer_in = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))
        new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", pythonapi))

        @PYFUNCTYPE(c_int, py_object, c_void_p)
        def describe(tensor, header):
            ctypes.memmove(header, pointer_in(tensor.capsule, b"dltensor"), 48)
            return 0

        @PYFUNCTYPE(c_int, c_int, c_int, c_void_p)
        def current_work_stream(kind, ordinal, stream):
            print("table")
            return 0

        functions = [ctypes.cast(it, c_void_p) for it in (describe, current_work_stream)]
        table, name = (c_void_p * 7)(1, 0, 0, 0, 0, *functions), b"dlpack_exchange_api"

        class Tensor:
            __module__, __dlpack__ = "torch", None
            __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(table), name, None)
            def __init__(self, ours):
                self.capsule = ours.__dlpack__()
            def is_neg(self):
                return False

        torch = sys.modules["torch"] = MagicMock(Tensor=Tensor)
        torch._C._cuda_getCurrentRawStream = lambda ordinal: print("torch") or 0
        x, y = rocke.Tensor(np.ones((1, 1), "f4")), rocke.Tensor.empty((1, 1), "f32")
        rocke.Program(double)(Tensor(x), out=y)
        print(y.numpy())
        """),
        ROCKE_HIP_LIB=fake_hip("rocm"),
    )
    assert printed == "torch\n[[2.]]\n"


INTERRUPTED = """
def interrupted(work):
    '''Whether Ctrl-C, half a second in, stops `work` and every thread that it started.'''
    threads = len(os.listdir("/proc/self/task"))
    timer = threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    try:
        work()
    except KeyboardInterrupt:
        timer.join()
        time.sleep(0.2)
        return len(os.listdir("/proc/self/task")) <= threads

def workers():
    return [int(pid) for task in Path("/proc/self/task").iterdir() for pid in (task / "children").read_text().split()]

def frozen_compiler():
    '''Makes the next compile wait for ever.'''
    rocke.compile(double, "gfx942")
    frozen = workers()
    for worker in frozen:
        os.kill(worker, signal.SIGSTOP)
    return frozen

product = rocke.Graph("graph g(a: f16[M, K]) { return a @ a.T }")
"""


def test_ctrl_c_stops_long_work_and_leaves_everything_usable(amd_compiler, python):
    # Left alone, each of these would outlast the fixture's timeout.
    printed = python(
        script(INTERRUPTED)
        + textwrap.dedent("""
        program, small = rocke.Program(product, "emu:gfx942"), np.ones((2, 8), "f2")
        frozen = frozen_compiler()
        print(interrupted(lambda: program(small)), not set(frozen) & set(workers()), program(small)[0, 0])

        large = rocke.Tensor(np.zeros((8192, 1024), "f2"), "emu:gfx942")
        program.prepare({"M": 8192, "K": 1024})
        print(interrupted(lambda: [program(large) for _ in range(100)]), program(small)[0, 0])

        inputs = {"a": np.ones((2048, 4096), "f2")}
        print(interrupted(lambda: rocke.run(product, inputs, device="emu:gfx942", check=True)))
        """)
    )
    assert printed == "True True 8.0\nTrue 8.0\nTrue\n"


def test_a_child_runs_what_another_thread_was_compiling_at_the_fork(amd_compiler, python):
    printed = python(
        script(INTERRUPTED)
        + textwrap.dedent("""
        program, small = rocke.Program(product, "emu:gfx942"), np.ones((2, 8), "f2")
        frozen = frozen_compiler()
        thread = threading.Thread(target=program, args=[small])
        thread.start()
        thread.join(1)
        if os.fork() == 0:
            signal.alarm(100)
            os._exit(int(program(small)[0, 0]))
        print(thread.is_alive(), os.waitstatus_to_exitcode(os.wait()[1]))
        for worker in frozen:
            os.kill(worker, signal.SIGCONT)
        """)
    )
    assert printed == "True 8\n"


def test_a_child_emulates_whatever_other_threads_were_doing_at_the_fork(amd_compiler, python):
    printed = python(
        script("""
        graph = rocke.Graph("graph g(table: f32[3, 64], at: i64[N]) { return embedding(at, table) }")
        program, table, is_done = rocke.Program(graph, "emu:gfx942"), np.ones((3, 64), "f4"), False

        def look_up(count):
            # Each bad index takes the lock that serves atomics.
            with contextlib.suppress(rocke.BadIndexError):
                program(table, np.full(count, 5))
            return program(table, np.full(count, 2)).min()

        def busy(count):
            while not is_done:
                look_up(count)

        threads = [threading.Thread(target=busy, args=[count]) for count in (2, 4000)]
        for thread in threads:
            thread.start()
        look_up(2)
        statuses = set()
        for _ in range(100):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(int(look_up(2)))
            statuses.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        is_done = True
        print(statuses)
        """)
    )
    assert printed == "{1}\n"
