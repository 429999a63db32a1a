"""Prior Labs' TabPFN, from its own package."""

from harness.models import foundation
from harness.spec import Checkpoints, Package

_FILE = "tabpfn-v3.5-20260909.safetensors"

SPEC = foundation.spec(
    title="TabPFN",
    engine="harness.models.tabpfn.engine.TabPFNEngine",
    package=Package("tabpfn", "tabpfn", tested=">=9.2,<10.6"),
    checkpoints=Checkpoints(
        "Prior-Labs/tabpfn_3_5", "main", {"classification": _FILE, "regression": _FILE}
    ),
)
