"""What walks a repository's history: `harness bisect`, and `compare A..B`."""

import copy
import dataclasses
import hashlib
from pathlib import Path

from harness.assets.git import Mirror
from harness.assets.sources import Source, find_source
from harness.commands.report import write_reports
from harness.commands.run import opened
from harness.compose import check, to_yaml
from harness.config import MAX_VARIANTS, Config
from harness.errors import InputError, Status, tell
from harness.report.wording import printable
from harness.scores import gates
from harness.scores.comparison import Comparison

# A search follows the first of these that BAD fails.
_FAULTS = {
    "is slower": gates.of_speed,
    "takes more memory": gates.of_memory,
    "changes the predictions": gates.of_predictions,
}


def over_range(config: Config) -> Config:
    """With a candidate for each commit up to `head`'s that holds code of its own."""
    mirror, base, commits = _history(config)
    if len(commits) >= MAX_VARIANTS:
        raise InputError(
            f"This range has {len(commits)} commits, over the limit of {MAX_VARIANTS - 1}. "
            "Give a shorter one, or use `harness bisect`."
        )
    seen, chosen = [_source(config, base)], {}
    for number, commit in enumerate(commits, 1):
        source = _source(config, commit)
        if not config.allow_same_code and any(map(source.has_files_of, seen)):
            tell(f"Skipping {_named(mirror, commit)}: an earlier commit holds the same code.")
            continue
        seen.append(source)
        chosen[f"c{number}-{commit[:7]}"] = dataclasses.replace(config.variants["head"], ref=commit)
    if not chosen:
        return config  # Which the plan refuses, as it does any two refs of the same code.
    ranged = dataclasses.replace(config, variants=config.variants | chosen, candidates=[*chosen])
    check(ranged)
    return ranged


def bisect(config: Config) -> Status:
    """Each commit that is tried runs against GOOD in a folder of its own, which resumes."""
    mirror, good, commits = _history(config)
    settings = hashlib.sha256(to_yaml(config).encode()).hexdigest()
    out = Path(config.out or f"results/bisect-{good[:7]}-{commits[-1][:7]}-{settings[:6]}")
    bad = _compare(config, good, commits[-1], out)
    fault = next((name for name, gate in _FAULTS.items() if any(gate(bad, config.gates))), None)
    if fault is None:
        raise InputError(
            f"{_named(mirror, commits[-1])} passes every gate, so there is nothing to find. "
            f"For a slowdown, give gates.max_slowdown. See {_report(out, commits[-1])}."
        )
    # The code of the latest good commit and of the earliest bad one.
    known = {False: _source(config, good), True: _source(config, commits[-1])}
    suspects, skipped, witness = commits, set(), commits[-1]
    while untried := [commit for commit in suspects[:-1] if commit not in skipped]:
        commit = untried[len(untried) // 2]
        try:
            source = _source(config, commit)
            failed = next((side for side, code in known.items() if source.has_files_of(code)), None)
            if failed is None:
                failed = any(_FAULTS[fault](_compare(config, good, commit, out), config.gates))
                witness = commit if failed else witness
        except InputError as error:
            print(f"Skipped {_named(mirror, commit)}, which does not build or run: {error}")
            skipped.add(commit)
            continue
        print(f"{'Bad' if failed else 'Good'}: {_named(mirror, commit)}")
        known[failed], place = source, suspects.index(commit) + 1
        suspects = suspects[:place] if failed else suspects[place:]
    which = "is" if len(suspects) == 1 else "is one of these, which cannot be told apart"
    print(f"The first commit that {fault} {which}:")
    for commit in suspects:
        print(f"  {commit} {printable(mirror.subject(commit))}")
    print(f"See {_report(out, witness)}.")
    return Status.PASSED if len(suspects) == 1 else Status.INCOMPLETE


def _history(config: Config) -> tuple[Mirror, str, list[str]]:
    base, head = config.variants["base"], config.variants["head"]
    if not (base.repo and base.ref and head.ref):
        raise InputError("A working tree has no place in the history. Commit it, and give the ref.")
    if (config.baseline, config.candidates) != ("base", ["head"]):
        raise InputError("The commits are the variants here. Leave out baseline= and candidates=.")
    mirror = Mirror(base.repo, config.cache())
    return mirror, str(mirror.resolve(base.ref)), mirror.between(base.ref, head.ref)


def _source(config: Config, commit: str) -> Source:
    source = find_source(dataclasses.replace(config.variants["head"], ref=commit), config.cache())
    assert source is not None
    return source


def _compare(config: Config, good: str, commit: str, out: Path) -> Comparison:
    config = copy.deepcopy(config)
    config.variants["base"].ref, config.variants["head"].ref = good, commit
    config.out = str(_report(out, commit).parent)
    with opened(config) as (folder, measure):
        measure()
        summary = write_reports(folder)
    if not summary.complete:
        raise InputError(f"The run of {commit[:12]} did not finish. See {_report(out, commit)}.")
    return summary.comparisons["head"]


def _report(out: Path, commit: str) -> Path:
    return out / commit[:12] / "report.md"


def _named(mirror: Mirror, commit: str) -> str:
    return f"{commit[:12]} ({printable(mirror.subject(commit))})"
