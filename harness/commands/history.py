"""`harness history`: follows a range of commits, each timed in turns with one pinned anchor."""

import itertools
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness.assets.git import commit_of
from harness.commands.commits import Commits
from harness.commands.results import Interrupted, Result
from harness.commands.run import CannotResume
from harness.errors import InputError, Status, redact, tell
from harness.reporting import wording, write_report
from harness.reporting.history import Drift, Row, Timeline, write_history
from harness.schema import Config
from harness.scores import history as scores
from harness.scores.history import Point
from harness.scores.summary import Summary, summarise
from harness.scores.timing import next_look
from harness.store.fingerprint import differences_but_for_the_code
from harness.store.folder import RunFolder
from harness.store.history import BUILDS, STEPS, Ledger, is_history, load_ledger, save_ledger
from harness.store.run import Run
from harness.store.schema import from_json, to_json


def history(config: Config, command: Sequence[str] = ()) -> Result:
    if not config.out:
        raise InputError("A history grows from run to run, so it needs a home. Give out=DIR.")
    out, commits = Path(config.out).expanduser(), Commits(config)
    if not is_history(out):
        RunFolder(out).check_usable()
        if RunFolder(out).has_experiment():
            raise InputError(f"{out} is a run's folder. Choose another out= for a history.")
    with RunFolder(out).writing():
        notes: list[str] = []
        walk = _Walk(commits, _ledger(out, commits, notes), out)

        def written() -> Result:
            timeline = walk.timeline(redact(list(command)), notes)
            status = Status.PASSED if timeline.complete else Status.INCOMPLETE
            tell(f"\nThe report is in {out}: report.md, report.html and history.png.")
            return Result(write_history(timeline, out), status, out)

        try:
            walk.follow(config.steps)
        except KeyboardInterrupt:
            tell("The same command goes on from here.")
            raise Interrupted(written()) from None
        return written()


def _ledger(out: Path, commits: Commits, notes: list[str]) -> Ledger:
    start = commits.line[0]
    if start != commits.first:
        notes.append(
            f"{commits.first[:12]} is on another branch, so this begins at the fork, {start[:12]}."
        )
    if commits.mirror.unreachable:
        notes.append("Warning: the remote could not be reached, so there may be newer commits.")
    ledger = load_ledger(out) or Ledger(start)
    if commit_of(commits.mirror.store, ledger.anchor) is None:
        notes.append(f"The anchor {ledger.anchor[:12]} is gone. {start[:12]} has taken its place.")
        ledger.anchor = start
    if ledger.experiment and (
        found := differences_but_for_the_code(ledger.experiment, commits.experiment(ledger.anchor))
    ):
        raise InputError(
            f"{out} is a history of other settings: {'; '.join(found)}. "
            "Restore them, or choose a new out=."
        )
    if (code := commits.code(ledger.anchor)) != ledger.anchor_code:
        ledger.anchor_code, ledger.points = code, {}
    return ledger


class _Walk:
    def __init__(self, commits: Commits, ledger: Ledger, out: Path) -> None:
        self._commits, self._ledger, self._out = commits, ledger, out
        self._all = commits.line
        self._keys = {commit: commits.files_key(commit) for commit in self._all}
        # Only the first of a stretch of commits with the same files can have changed anything.
        self._firsts = [next(same) for _, same in itertools.groupby(self._all, self._keys.get)]
        self._broken: dict[str, str] = {}
        self._is_finished = False
        ledger.codes[commits.files_key(ledger.anchor)] = ledger.anchor_code
        self._points = {code: from_json(Point, fields) for code, fields in ledger.points.items()}
        self._points[ledger.anchor_code] = Point()
        save_ledger(ledger, out)

    def follow(self, samples: int | None) -> None:
        count = len(self._firsts)
        for place in np.linspace(count - 1, 0, min(1 + (samples or count), count))[::-1].round():
            self._measure(self._firsts[int(place)])
        while commit := self._next_to_narrow():
            self._measure(commit)
        for before, after in self._suspects():
            self._confirm(before, after)
        for before, after in self._suspected_drifts():
            self._confirm(before, after)
        self._is_finished = True

    def timeline(self, command: list[str], notes: list[str]) -> Timeline:
        mirror, rows = self._commits.mirror, {}
        for commit in self._all:
            rows[commit] = Row(
                commit, mirror.date(commit), mirror.subject(commit), self._point(commit)
            )
            rows[commit].problem = self._broken.get(commit)
        for before, after in self._suspects():
            rows[after].changes = self._changes(before, after)
            rows[after].after = self._between(before, after)
            rows[after].report = self._report(before, after)
        drifts = [
            Drift(
                rows[a], rows[b], self._all.index(b) - self._all.index(a), said, self._report(a, b)
            )
            for a, b in self._suspected_drifts()
            if (said := self._changes(a, b))
        ]
        complete = self._is_finished and rows[self._all[-1]].point is not None
        anchor, conditions = self._ledger.anchor, self._ledger.conditions
        return Timeline(anchor, conditions, list(rows.values()), complete, command, drifts, notes)

    def _code(self, commit: str) -> str:
        return self._ledger.codes.get(self._keys[commit], "")

    def _point(self, commit: str) -> Point | None:
        return self._points.get(self._code(commit))

    def _pair(self, before: str, after: str) -> str:
        return f"{self._code(before)[:12]}-{self._code(after)[:12]}"

    def _changes(self, before: str, after: str) -> list[str]:
        return self._ledger.steps.get(self._pair(before, after), [])

    def _report(self, before: str, after: str) -> str:
        return f"{STEPS}/{self._pair(before, after)}/report.md"

    def _between(self, before: str, after: str) -> list[str]:
        return self._firsts[self._firsts.index(before) + 1 : self._firsts.index(after)]

    def _known(self) -> dict[str, Point]:
        return {commit: point for commit in self._firsts if (point := self._point(commit))}

    def _suspects(self) -> list[tuple[str, str]]:
        known = self._known()
        pairs = itertools.pairwise(known)
        return [(a, b) for a, b in pairs if scores.may_differ(known[a], known[b])]

    def _suspected_drifts(self) -> list[tuple[str, str]]:
        """In each stretch with no step, the two builds that lie furthest apart, if clearly."""
        suspects = self._suspects()
        steps = {after for before, after in suspects if self._changes(before, after)}
        stretches: list[dict[str, Point]] = [{}]
        for commit, point in self._known().items():
            stretches += [{}] * (commit in steps)
            stretches[-1][commit] = point
        found = (scores.furthest_apart(each) for each in stretches)
        return [pair for pair in found if pair and pair not in suspects]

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
                folder = self._out / BUILDS / self._code(commit)[:12]
                run, summary = self._time(self._ledger.anchor, commit, folder)
                self._points[self._code(commit)] = point = scores.point_of(run, summary)
                self._ledger.points[self._code(commit)] = to_json(point)
                self._ledger.experiment = self._ledger.experiment or run.experiment
                said = f"{wording.what_ran(summary)} {' '.join(wording.clocks(summary))}"
                self._ledger.conditions |= {wording.conditions(summary): said}
        except InputError as error:
            tell(f"Skipped {self._commits.named(commit)}, which does not build or run: {error}")
            self._broken[commit] = str(error)
            if commit == self._firsts[-1] and not self._ledger.points:
                raise  # Nothing has run at all, so the fault is hardly the commits'.
        save_ledger(self._ledger, self._out)

    def _confirm(self, before: str, after: str) -> None:
        """Two ratios to the anchor may part by chance. A run of the two builds settles it."""
        if (pair := self._pair(before, after)) not in self._ledger.steps:
            tell(f"Checking {self._commits.named(after)} against {before[:12]}.")
            folder = self._out / STEPS / pair
            run, summary = self._time(before, after, folder)
            budget_s = self._commits.config.limits.replicates_s
            while scores.needs_more_data(summary, budget_s):
                more = next_look(summary.replicates.finished)
                tell(f"A large change is unclear, so this takes {more} replicates.")
                run, summary = self._time(before, after, folder, more)
            write_report(run, summary, folder)
            self._ledger.steps[pair] = list(scores.changes(summary.comparisons["head"]))
            save_ledger(self._ledger, self._out)

    def _time(
        self, before: str, after: str, folder: Path, replicates: int | None = None
    ) -> tuple[Run, Summary]:
        try:
            run = self._commits.time(before, after, folder, replicates)
        except CannotResume:  # It is of another anchor, or of commits that were rewritten.
            (kept := self._out / "replaced").mkdir(exist_ok=True)
            folder.rename(kept / f"{time.time_ns()}-{folder.name}")
            run = self._commits.time(before, after, folder, replicates)
        summary = summarise(run)
        if not summary.complete or not summary.comparisons or summary.never_ran:
            write_report(run, summary, folder)
            why = summary.warnings[0] if summary.never_ran else "Its run did not finish."
            raise InputError(f"{why} See {folder / 'report.md'}.")
        return run, summary
