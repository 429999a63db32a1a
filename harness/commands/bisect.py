"""`harness bisect`: finds a commit that fails a gate which its parent passes."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from harness.commands.commits import Commits
from harness.commands.results import Result
from harness.config.compose import to_yaml
from harness.errors import InputError, Status
from harness.reporting import write_report
from harness.reporting.wording import printable
from harness.schema import Config
from harness.scores import gates
from harness.scores.comparison import Comparison
from harness.scores.gates import Gate
from harness.scores.summary import summarise

# A search follows the first of these that BAD fails.
_FAULTS = {
    "is slower": (Gate.TIME, Gate.FIT_TIME),
    "takes more memory": (Gate.MEMORY,),
    "changes the predictions": (Gate.PREDICTIONS, Gate.ERROR),
}


def bisect(config: Config) -> Result:
    """Each commit that is tried runs against GOOD in a folder of its own, which resumes."""
    commits = Commits(config)
    good, bad = commits.first, commits.later[-1]
    settings = hashlib.sha256(to_yaml(config).encode()).hexdigest()
    out = Path(config.out or f"results/bisect-{good[:7]}-{bad[:7]}-{settings[:6]}").expanduser()
    found = _compare(commits, bad, out)
    fault = next((name for name in _FAULTS if _fails(found, name, config)), None)
    if fault is None:
        raise InputError(f"{_why_nothing(commits, found)} See {_report(out, bad)}.")
    # By their code, so that a commit like one already judged is not run.
    verdicts, witnesses = {commits.code(good): False, commits.code(bad): True}, [bad]

    def is_bad(commit: str) -> bool:
        if (code := commits.code(commit)) not in verdicts:
            verdicts[code] = _fails(_compare(commits, commit, out), fault, config)
            witnesses.extend([commit] * verdicts[code])
        return verdicts[code]

    _check_start(commits, is_bad, fault)
    lines: list[str] = []
    suspects, untried = _search(commits, is_bad, lines.append)
    if len(suspects) == 1:
        lines.append(f"This commit {fault} against GOOD, and its parent does not:")
    else:
        lines.append(
            f"One of these, which cannot be told apart, {fault} where its parent does not:"
        )
    lines += (f"  {commit} {printable(commits.mirror.subject(commit))}" for commit in suspects)
    if untried:
        lines.append(
            f"{untried} earlier commit(s) were not tried: one may have done the same and been "
            "reverted. `harness history` tries them all."
        )
    text = "\n".join([*lines, f"See {_report(out, witnesses[-1])}.\n"])
    return Result(text, Status.PASSED if len(suspects) == 1 else Status.INCOMPLETE, out)


def _search(
    commits: Commits, is_bad: Callable[[str], bool], note: Callable[[str], None]
) -> tuple[list[str], int]:
    """The suspects that are left, and how many commits before them were passed over."""
    suspects, skipped, tried = commits.later, set(), set()
    while untried := [commit for commit in suspects[:-1] if commit not in skipped]:
        commit = untried[len(untried) // 2]
        try:
            failed = is_bad(commit)
        except InputError as error:
            note(f"Skipped {commits.named(commit)}, which does not build or run: {error}")
            skipped.add(commit)
            continue
        note(f"{'Bad' if failed else 'Good'}: {commits.named(commit)}")
        tried.add(commit)
        place = suspects.index(commit) + 1
        suspects = suspects[:place] if failed else suspects[place:]
    return suspects, len(set(commits.later[: commits.later.index(suspects[0])]) - tried)


def _check_start(commits: Commits, is_bad: Callable[[str], bool], fault: str) -> None:
    """The search takes the parent of its first commit for good, and that need not be GOOD."""
    base = commits.mirror.merge_base(commits.first, commits.later[-1])
    for commit in dict.fromkeys((base, commits.line[0])):
        if commit != commits.first and is_bad(commit):
            what = "The merge base" if commit == base else "The start of BAD's own commits"
            raise InputError(
                f"{what}, {commits.named(commit)}, already {fault} against GOOD. So the "
                "difference comes from GOOD's side, and none of BAD's own commits is blamed. "
                f"Give {commit[:12]} as GOOD, and either side as BAD."
            )


def _why_nothing(commits: Commits, found: Comparison) -> str:
    if found.baseline_varies:
        return (
            f"GOOD differs from itself from one process to the next, on "
            f"{', '.join(found.baseline_varies)}, so other bits blame no commit. Nor is BAD "
            "clearly less accurate. Seed the model, or give a gate of speed."
        )
    return (
        f"{commits.named(commits.later[-1])} passes every gate, so there is nothing to find. "
        "For a slowdown, give gates.max_slowdown."
    )


def _fails(comparison: Comparison, fault: str, config: Config) -> bool:
    readings = gates.readings(comparison, config.gates)
    return any(readings[gate].failures for gate in _FAULTS[fault])


def _compare(commits: Commits, commit: str, out: Path) -> Comparison:
    report = _report(out, commit)
    run = commits.time(commits.first, commit, report.parent)
    summary = summarise(run)
    write_report(run, summary, report.parent)
    if not summary.complete or not summary.comparisons:
        raise InputError(f"The run of {commit[:12]} did not finish. See {report}.")
    if summary.never_ran:
        raise InputError(f"{summary.warnings[0]} See {report}.")
    return summary.comparisons["head"]


def _report(out: Path, commit: str) -> Path:
    return out / commit[:12] / "report.md"
