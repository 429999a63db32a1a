"""What the commands return."""

import functools
import html
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from harness.errors import InputError, Status
from harness.reporting import markdown, page, plots
from harness.scores.summary import Summary
from harness.store import run as store
from harness.store.records import prediction_key
from harness.store.schema import to_json


@dataclass(repr=False)
class Result:
    text: str
    """What the command line prints."""
    status: Status = Status.PASSED
    """The command line's exit status."""
    folder: Path | None = None

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str | None:
        return self.text if self.text.startswith("#") else None


class Results(Result):
    """Of a sweep, or of `diff`. Its status is the worst of theirs."""

    def __init__(self, parts: list[Result]) -> None:
        super().__init__("\n".join(each.text for each in parts), max(x.status for x in parts))
        self.parts = parts

    def __getitem__(self, position: int) -> Result:
        return self.parts[position]

    def __len__(self) -> int:
        return len(self.parts)


class Interrupted(KeyboardInterrupt):
    def __init__(self, result: Result) -> None:
        self.result = result
        """Of what had finished."""


class Run(Result):
    def __init__(self, run: store.Run, summary: Summary, folder: Path | None) -> None:
        super().__init__(markdown.headline(run, summary), summary.status, folder)
        self._run, self._summary = run, summary

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """As in summary.json."""
        return to_json(self._summary)

    @functools.cached_property
    def splits(self) -> pd.DataFrame:
        """As in splits.csv."""
        return self._run.splits()

    def predictions(self, variant: str, dataset: str) -> pd.DataFrame:
        """`split`, `row` and `truth`, then a column for each class, or `prediction`."""
        run = self._run
        for name, names in ((variant, run.experiment.variants), (dataset, run.results)):
            if name not in names:
                raise InputError(f"This run has no result of {name!r}. It has {', '.join(names)}.")
        if (stored := run.predictions(dataset)) is None:
            raise InputError("This copy of the run holds no predictions. Load the whole folder.")
        truth, parts = run.truth(dataset) or {}, []
        classes = sorted(set(truth["target"].tolist())) if truth else []
        for split in (row.split for row in run.results[dataset].rows_of(variant)):
            values = pd.DataFrame(stored[prediction_key(variant, split)])
            columns = {len(classes): classes, 1: ["prediction"]}.get(
                values.shape[1], values.columns
            )
            rows = truth.get(split)
            known = {"split": split, "row": rows, "truth": truth["target"][rows] if truth else None}
            parts.append(
                pd.concat(
                    [pd.DataFrame(known, values.index), values.set_axis(columns, axis=1)], axis=1
                )
            )
        return pd.concat(parts, ignore_index=True)

    def _repr_html_(self) -> str:
        drawn = {
            name: plots.render(x)["svg"] for name, x in plots.figures(self._run, self._summary)
        }
        whole = html.escape(page.render(self._run, self._summary, drawn))
        return f'<iframe sandbox srcdoc="{whole}" style="width:100%;height:40em;border:0"></iframe>'
