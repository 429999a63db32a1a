"""Starts a kernel."""

import functools
from typing import Any

import torch


def launch(kernel: Any, programs: int, /, **arguments: Any) -> None:
    # Eager rounds between a product and a sum, so Triton must not join the two.
    kernel[(programs,)](**arguments, enable_fp_fusion=False)


@functools.cache
def multiprocessors(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).multi_processor_count)
