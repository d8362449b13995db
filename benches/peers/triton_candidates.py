#!/usr/bin/env python3
"""Compiles the candidates that `cargo xtask peers` tunes Triton's kernels over.

Each line of input is `{"kernel": NAME, "arch": ARCH, "settings": {...}}`. Each answer is a line with the code object's
`path` and its `lds_bytes`. Code objects stay in Triton's own cache, so only the first run compiles.
"""

import json
import sys

from triton import knobs
from triton_kernels import SPECS
from triton_peer import compile_kernel


def main() -> None:
    knobs.compilation.store_binary_only = True
    for line in sys.stdin:
        request = json.loads(line)
        kernel = compile_kernel(SPECS[request["kernel"]], request["arch"], request["settings"])
        path = next(path for name, path in kernel.metadata_group.items() if name.endswith(".hsaco"))
        print(json.dumps({"path": path, "lds_bytes": kernel.metadata.shared}), flush=True)


if __name__ == "__main__":
    main()
