"""How the GPU's time for a call from PyTorch is measured."""

import statistics
from collections.abc import Callable

import torch

FLUSH_BYTES = 256 << 20
HEAD_START_CYCLES = 1_000_000


def device_us(call: Callable[[], object], runs: int = 50) -> float:
    """Median time between device events, with the L2 cache flushed before each call.

    The GPU first spins for about half a millisecond, so that the whole call is queued before it starts. The flush alone
    is over too soon, and Python's time would count as the GPU's.
    """
    flush = torch.empty(FLUSH_BYTES // 4, device="cuda", dtype=torch.int32)
    spans = []
    for _ in range(runs + runs // 4):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(HEAD_START_CYCLES)
        flush.zero_()
        start.record()
        call()
        end.record()
        spans.append((start, end))
    torch.cuda.synchronize()
    millis = [float(start.elapsed_time(end)) for start, end in spans[-runs:]]
    return round(statistics.median(millis) * 1e3, 1)
