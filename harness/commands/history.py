"""`harness history`: follows a range of commits, each timed in turns with one pinned anchor."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness import disk
from harness.commands.commits import Commits
from harness.config import Config
from harness.errors import InputError, Status, redact, tell
from harness.report import wording, write_report
from harness.report.history import Row, Timeline, write_history
from harness.scores.history import Point, changes, may_differ, point_of
from harness.scores.summary import Summary, summarise
from harness.store.compatibility import field_differences
from harness.store.folder import RunFolder
from harness.store.history import FILE, Ledger
from harness.store.run import Run
from harness.store.schema import from_json, to_json

# These say what is run and how. The other keys may change from night to night.
_PINNED = (
    "suite",
    "datasets",
    "subset",
    "max_splits",
    "protocol",
    "model",
    "threads",
    "check_ways",
)


def history(config: Config, command: Sequence[str] = ()) -> Status:
    if not config.out:
        raise InputError("A history grows from run to run, so it needs a home. Give out=DIR.")
    out, commits = Path(config.out).expanduser(), Commits(config)
    if not (out / FILE).exists():
        RunFolder(out).check_usable()
        if RunFolder(out).has_experiment():
            raise InputError(f"{out} is a run's folder. Choose another out= for a history.")
    with RunFolder(out).writing():
        walk = _Walk(commits, _ledger(out, commits), out)
        try:
            walk.follow(config.steps)
        except KeyboardInterrupt:
            tell("Interrupted. The same command goes on from here.")
        timeline = walk.timeline(redact(list(command)))
        print(write_history(timeline, out), end="")
    tell(f"\nThe report is in {out}: report.md, report.html and history.png.")
    return Status.PASSED if timeline.complete else Status.INCOMPLETE


def _ledger(out: Path, commits: Commits) -> Ledger:
    fields = redact(dataclasses.asdict(commits.config))
    settings: dict[str, Any] = {key: fields[key] for key in _PINNED}
    for name in ("base", "head"):
        settings[name] = fields["variants"][name] | {"repo": None, "ref": None}
    if not (out / FILE).exists():
        return Ledger(commits.first, settings)
    try:
        ledger = from_json(Ledger, disk.read_json(out / FILE))
    except ValueError:
        raise InputError(
            f"{out / FILE} is damaged. Delete it: the runs beside it are kept."
        ) from None
    if not ledger.points:
        return Ledger(commits.first, settings)
    if found := list(field_differences("", ledger.settings, settings)):
        raise InputError(
            f"{out} is a history of other settings: {'; '.join(x[1:] for x in found)}. "
            "Restore them, or choose a new out=."
        )
    return ledger


class _Walk:
    def __init__(self, commits: Commits, ledger: Ledger, out: Path) -> None:
        self._commits, self._ledger, self._out = commits, ledger, out
        self._all = [commits.first, *commits.later]
        self._keys = {commit: commits.files_key(commit) for commit in self._all}
        # Only the first of a stretch of commits with the same files can have changed anything.
        self._firsts = [next(same) for _, same in itertools.groupby(self._all, self._keys.get)]
        self._broken: dict[str, str] = {}
        self._is_finished = False
        ledger.codes[commits.files_key(ledger.anchor)] = anchor = commits.code(ledger.anchor)
        self._points = {code: from_json(Point, fields) for code, fields in ledger.points.items()}
        self._points[anchor] = Point()
        self._save()

    def follow(self, samples: int | None) -> None:
        count = len(self._firsts)
        for place in np.linspace(count - 1, 0, min(1 + (samples or count), count))[::-1].round():
            self._measure(self._firsts[int(place)])
        while commit := self._next_to_narrow():
            self._measure(commit)
        for before, after in self._suspects():
            self._confirm(before, after)
        self._is_finished = True

    def timeline(self, command: list[str]) -> Timeline:
        mirror, rows = self._commits.mirror, {}
        for commit in self._all:
            rows[commit] = Row(
                commit, mirror.date(commit), mirror.subject(commit), self._point(commit)
            )
            rows[commit].problem = self._broken.get(commit)
        for before, after in self._suspects():
            rows[after].changes = self._ledger.steps.get(self._pair(before, after), [])
            rows[after].after = self._between(before, after)
            rows[after].report = f"steps/{self._pair(before, after)}/report.md"
        complete = self._is_finished and rows[self._all[-1]].point is not None
        ledger = self._ledger
        return Timeline(ledger.anchor, ledger.conditions, list(rows.values()), complete, command)

    def _code(self, commit: str) -> str:
        return self._ledger.codes.get(self._keys[commit], "")

    def _point(self, commit: str) -> Point | None:
        return self._points.get(self._code(commit))

    def _pair(self, before: str, after: str) -> str:
        return f"{self._code(before)[:12]}-{self._code(after)[:12]}"

    def _between(self, before: str, after: str) -> list[str]:
        return self._firsts[self._firsts.index(before) + 1 : self._firsts.index(after)]

    def _suspects(self) -> list[tuple[str, str]]:
        known = [(commit, point) for commit in self._firsts if (point := self._point(commit))]
        pairs = itertools.pairwise(known)
        return [(a, b) for (a, before), (b, after) in pairs if may_differ(before, after)]

    def _next_to_narrow(self) -> str | None:
        for pair in self._suspects():
            if untried := [commit for commit in self._between(*pair) if commit not in self._broken]:
                return untried[len(untried) // 2]
        return None

    def _measure(self, commit: str) -> None:
        try:
            if not self._code(commit):
                self._ledger.codes[self._keys[commit]] = self._commits.code(commit)
            if not self._point(commit):
                tell(f"Timing {self._commits.named(commit)}.")
                folder = self._out / "builds" / self._code(commit)[:12]
                run, summary = self._time(self._ledger.anchor, commit, folder)
                self._points[self._code(commit)] = point = point_of(
                    run, summary.comparisons["head"]
                )
                self._ledger.points[self._code(commit)] = to_json(point)
                said = f"{wording.what_ran(summary)} {' '.join(wording.clocks(summary))}"
                self._ledger.conditions |= {wording.conditions(summary): said}
        except InputError as error:
            tell(f"Skipped {self._commits.named(commit)}, which does not build or run: {error}")
            self._broken[commit] = str(error)
            if commit == self._firsts[-1] and not self._ledger.points:
                raise  # Nothing has run at all, so the fault is hardly the commits'.
        self._save()

    def _confirm(self, before: str, after: str) -> None:
        """Two ratios to the anchor may part by chance. A run of the two builds settles it."""
        if (pair := self._pair(before, after)) not in self._ledger.steps:
            tell(f"Checking {self._commits.named(after)} against {before[:12]}.")
            run, summary = self._time(before, after, self._out / "steps" / pair)
            write_report(run, summary, self._out / "steps" / pair)
            self._ledger.steps[pair] = list(changes(summary.comparisons["head"]))
            self._save()

    def _time(self, before: str, after: str, folder: Path) -> tuple[Run, Summary]:
        run = self._commits.time(before, after, folder)
        summary = summarise(run)
        if not summary.complete or not summary.comparisons:
            write_report(run, summary, folder)
            raise InputError(f"Its run did not finish. See {folder / 'report.md'}.")
        return run, summary

    def _save(self) -> None:
        disk.write_json(self._out / FILE, to_json(self._ledger))
