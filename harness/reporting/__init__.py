"""From a run and its summary to the files that people read."""

from pathlib import Path

from harness import disk
from harness.reporting import markdown, page, plots
from harness.scores.summary import Summary
from harness.store.profiles import Profile
from harness.store.run import Run
from harness.store.schema import to_json

_COLUMNS = [
    "variant", "dataset", "repeat", "fold", "metric", "metric_error", "time_train_s",
    "time_infer_s", "n_test", "prediction_sha256",
]  # fmt: skip


def write_report(run: Run, summary: Summary, folder: Path) -> None:
    disk.write_text(folder / "splits.csv", _splits_csv(run))
    disk.write_json(folder / "summary.json", to_json(summary))
    # First without its plots, so that no failure in drawing can leave an older verdict standing.
    disk.write_text(folder / "report.md", markdown.report(run, summary, ()))
    pictures = {name: plots.render(figure) for name, figure in plots.figures(run, summary)}
    for name in plots.NAMES:
        for suffix in ("png", "svg"):
            path = folder / ("" if name == "speedup" else "plots") / f"{name}.{suffix}"
            if name in pictures:
                disk.write_bytes(path, pictures[name][suffix])
            else:
                path.unlink(missing_ok=True)
    disk.write_text(folder / "report.md", markdown.report(run, summary, pictures))
    drawings = {name: picture["svg"] for name, picture in pictures.items()}
    disk.write_text(folder / "report.html", page.render(run, summary, drawings))


def write_profile(profile: Profile, folder: Path) -> str:
    text = markdown.of_profile(profile)
    disk.write_text(folder / "profile.md", f"{text}\n![Time by stage](profile.png)\n")
    disk.write_bytes(folder / "profile.png", plots.render_profile(profile))
    return text


def _splits_csv(run: Run) -> str:
    if not run.results:
        return ",".join(_COLUMNS) + "\n"
    splits = run.splits()
    # A spreadsheet would run a name that begins like a formula.
    splits["dataset"] = splits["dataset"].str.replace(r"^(?=['=+\-@\t\r])", "'", regex=True)
    return splits.to_csv(index=False)
