"""What `harness locate` prints."""

import re

import numpy as np

from harness.plurals import counted
from harness.profiling.probes import Divergence, Step
from harness.reporting.markdown import escape, joined, table
from harness.reporting.tables import Table

_METHOD = (
    "Each table's first split ran eagerly and unfused, with a hook on every module. A difference "
    "is the distance between the outputs over the baseline's norm, on a sample of their values."
)
_STEPS_SHOWN = 20
_OUTER = re.compile(r"\w+(\.\w+)?|\w+(\.[^\d.]\w*)*\.\d+")


def report(found: dict[str, dict[str, Divergence]], baseline: str, conditions: str) -> str:
    blocks = ["## Where the outputs begin to differ", escape(f"{conditions}. {_METHOD}")]
    for dataset, candidates in found.items():
        for name, each in candidates.items():
            blocks.append(f"### {escape(f'{dataset}: {name} against {baseline}')}")
            blocks += [escape(_finding(each, baseline)), table(_growth(each.steps))]
    return joined(blocks)


def _finding(found: Divergence, baseline: str) -> str:
    outputs = counted(found.outputs, "output")
    if not found.steps:
        text = f"None of {outputs} differs. Any change is outside them, or in a fused kernel."
    else:
        place = "Its inputs are the same, so the change is in its own code or weights."
        if found.caller is not None:
            code = f"in the code of {found.caller}" if found.caller else "outside any module"
            place = f"Some module's inputs differ before that, so the change is {code}."
        text = (
            f"The first module whose output differs is {found.steps[0].module}. {place} "
            f"{len(found.steps):,} of {outputs} differ."
        )
    if found.unmatched:
        text += f" {counted(found.unmatched, 'output')} came from one side alone."
    if found.unsteady:
        text += f" Left out: {counted(found.unsteady, 'output')} that {baseline} does not repeat."
    return text


def _growth(steps: list[Step]) -> Table:
    """Each module's first. Of too many, numbered blocks and outer modules are shown."""
    by_module: dict[str, Step] = {}
    for step in steps:
        by_module.setdefault(step.module, step)
    firsts = list(by_module.values())
    outer = [x for x in firsts[1:] if _OUTER.fullmatch(x.module)]
    later = firsts[1:] if len(firsts) <= _STEPS_SHOWN else outer or firsts[1:]
    places = np.linspace(0, len(later) - 1, min(len(later), _STEPS_SHOWN - 1)).round().astype(int)
    rows = [
        [step.module, str(step.call), _size(step.relative)]
        for step in (*firsts[:1], *(later[place] for place in places))
    ]
    return Table(["module", "call", "difference"], rows)


def _size(relative: float | None) -> str:
    if relative is None:
        return "another shape"
    return f"{relative:.1e}" if relative else "outside the sample"
