"""Compiles each launch of `interpreted.py` for a card that is not here, and prints its needs."""

import json
import sys

from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from harness.acceleration.kernels import activations, attention, cells, on_chip, pointwise, products

from . import interpreted


class Card:
    def __init__(self, architecture):
        self.architecture = architecture

    def get_current_device(self):
        return self.architecture

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)


def main(architecture):
    shared_bytes = {}

    def compile_only(kernel, programs, **arguments):
        name = kernel.__name__
        # Each kernel once, and of the attention the tilings that hold the most.
        is_large = arguments.get("LOOPS") and arguments["CHANNELS"] == 64
        if name not in shared_bytes or (is_large and (arguments["FLASH"] or architecture == 90)):
            made = kernel.warmup(**arguments, grid=(1,), enable_fp_fusion=False)
            assert made.asm["cubin"]
            shared_bytes[name] = max(shared_bytes.get(name, 0), made.metadata.shared)

    driver.set_active(Card(architecture))
    products.multiprocessors = lambda device: 1
    for module in (activations, attention, cells, on_chip, pointwise, products):
        module.launch = compile_only
    for kernel in interpreted.KERNELS:
        list(kernel())
    print(json.dumps(shared_bytes))


if __name__ == "__main__":
    main(int(sys.argv[1]))
