"""Takes a CPU through the steps that decide what a GPU would fuse. It runs no kernel.

Only the trace sees a GPU. A call that is recognised counts as fused, and runs the model's own code.
"""

import contextlib
import functools

import pytest
import torch

from harness.acceleration import conditions
from harness.acceleration.fusion import check, recognition, replacement


def recognising_on(device):
    return recognising() if device == "cpu" else contextlib.nullcontext()


@contextlib.contextmanager
def recognising():
    require = recognition.Recogniser.require

    def require_on_a_gpu(self, *arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.Tensor, "is_cuda", property(lambda _: True), raising=False)
            torch.set_autocast_enabled("cuda", True)
            try:
                return require(self, *arguments)
            finally:
                torch.set_autocast_enabled("cuda", False)

    def own_code(self, verdict, arguments):
        return functools.partial(self.own, **arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recognition.Recogniser, "require", require_on_a_gpu)
        patch.setattr(conditions, "arithmetic", lambda device: (torch.float16,))
        patch.setattr(torch.cuda, "device", lambda device: contextlib.nullcontext())
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        patch.setattr(replacement, "_verdicts", {})
        for kind in (replacement.FusedBlock, replacement.FusedCells):
            patch.setattr(kind, "_check", lambda *_: check.Verdict())
            patch.setattr(kind, "_plan", own_code)
        yield
