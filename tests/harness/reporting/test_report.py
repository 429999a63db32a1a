import json
import shutil
from html.parser import HTMLParser

import pandas as pd
import pytest

from harness.cli import main
from harness.reporting import markdown
from tests.conftest import ROOT
from tests.harness.made_up_run import made_up_run

HERE = ROOT / "tests" / "harness"
FORMAT_1, FORMAT_2, FORMAT_3 = (HERE / "store" / f"format-{number}" for number in (1, 2, 3))
"""Two tables of a run on an H100, with the splits.csv and summary.json of that format's release."""
HOSTILE = [
    "<script>alert(1)</script>",
    "=cmd|' /C calc'!A0",
    "../../up",
    r"$\frac{$ [x](y) 表",
    "_A\nB",
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts += [text] if text.strip() else []


def test_the_page_is_self_contained_and_names_stay_text(tmp_path):
    run = made_up_run(tmp_path / "deep" / "run", HOSTILE, candidates=3).path
    assert main(["report", str(run)]) == 0
    page, drawn = Page(run / "report.html"), {"speedup", "size", "splits", "layouts"}
    assert page.texts[0].startswith("Passed: identical predictions; ")
    assert "script" not in page.tags
    assert set(HOSTILE) <= set(page.texts)
    assert [link[:19] for link in page.links] == ["data:image/svg+xml;"] * len(drawn)
    for suffix in ("png", "svg"):
        assert {path.stem for path in run.rglob(f"*.{suffix}")} == drawn
    for drawing in run.rglob("*.svg"):
        assert "Made-up card, made-up data, seeded weights" in drawing.read_text()
    assert "'=cmd|' /C calc'!A0" in set(pd.read_csv(run / "splits.csv").dataset)
    text = (run / "report.md").read_text()
    assert "<script>" not in text
    assert text.count("Elo") == 1
    table = text.partition("by dataset</summary>")[2].strip().splitlines()[: 2 + len(HOSTILE)]
    assert len({line.replace(r"\|", "").count("|") for line in table}) == 1
    assert [
        path for path in tmp_path.rglob("*") if path.is_file() and run not in path.parents
    ] == []


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("wine_quality", "wine_quality"),
        ("_a_ *b* #1", r"\_a\_ \*b\* \#1"),
        ("@me http://x", "@\u2060me http\\://x"),
    ],
)
def test_markdown_escapes(text, escaped):
    assert markdown.escape(text) == escaped


def test_elo_is_added_once_its_pool_is_there(lab):
    folder = made_up_run(lab.out, ["a", "b"])
    hidden = shutil.move(folder.file("references", "a"), lab.folder)
    assert lab.harness("report", lab.out) == 0
    assert lab.summary()["variants"]["eager"]["elo"] is None
    assert "Elo" not in lab.stdout
    shutil.move(hidden, folder.file("references", "a"))
    assert lab.harness("report", lab.out) == 0
    summary = lab.summary()
    assert summary["variants"]["eager"]["elo"] == summary["variants"]["graph"]["elo"] != 1000
    assert lab.report().count("Elo") == 1 and "Elo is equal in all variants." in lab.stdout
    assert summary["pool"]["methods"]["Random forest"]["elo"] == 1000


def test_graphs_that_take_no_memory_of_their_own_are_counted(lab):
    shutil.copytree(ROOT / "results" / "real-tables", lab.out)
    (path,) = (lab.out / "datasets").glob("diabetes-*.json")
    stored = json.loads(path.read_text())
    kept = [x for x in stored["graphs"]["graph_fused"]["layouts"] if x["state"] == "kept"]
    for layout in kept:
        layout["pool_bytes"] = 0
    path.write_text(json.dumps(stored))
    assert lab.harness("report", lab.out) == 0
    lines = (lab.out / "report.md").read_text().splitlines()
    assert any(x.startswith("| diabetes ") and f" {len(kept)} kept" in x for x in lines)


@pytest.mark.parametrize(
    ("committed", "rows", "way"),
    [
        (ROOT / "results" / "real-tables", 4 * 483, "fitted_recipe"),
        (ROOT / "results" / "tabarena-shapes", 2 * 816, "fitted_recipe"),
        (FORMAT_1, 3 * 18, "stateless"),
        (FORMAT_2, 3 * 18, "fitted_recipe"),
        (FORMAT_3, 4 * 18, "fitted_recipe"),
    ],
)
def test_a_committed_run_opens_whole_and_gives_its_own_figures(lab, committed, rows, way):
    shutil.copytree(committed, lab.out)
    assert lab.harness("report", lab.out) == 0
    assert len(lab.load().splits()) == rows
    assert (lab.out / "splits.csv").read_text() == (committed / "splits.csv").read_text()
    assert f"Timed as {way}: " in lab.stdout
    assert set(lab.summary()) >= set(lab.summary(committed))
    for name, comparison in lab.summary(committed)["comparisons"].items():
        rebuilt = lab.summary()["comparisons"][name]
        assert rebuilt["identical"] == comparison["identical"]
        assert rebuilt["speedups"] == pytest.approx(comparison["speedups"])


def leaves(value, place=()):
    if not isinstance(value, dict | list) or not value:
        yield place, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(item, (*place, key))


# A size's first call was taken for noise in format 3's release.
NOW_CLEAR = {
    ("comparisons", "graph_fused", figure, "verdict"): ("no clear change", "faster")
    for figure in ("geometric_mean", "summed")
}


@pytest.mark.parametrize(("folder", "expected"), [(FORMAT_2, {}), (FORMAT_3, NOW_CLEAR)])
def test_every_released_key_of_the_summary_keeps_its_value(lab, folder, expected):
    shutil.copytree(folder, lab.out)
    assert lab.harness("report", lab.out) == 0
    released, now = dict(leaves(lab.summary(folder))), dict(leaves(lab.summary()))
    # Intervals are worked out anew from the stored figures, by the current method.
    anew = {"format_version", "elo_interval", "low", "high", "least", "most", "within"}
    kept = [key for key in released if anew.isdisjoint(key)]
    pairs = {key: (released[key], now.get(key, "gone")) for key in kept}
    changed = {k: (a, b) for k, (a, b) in pairs.items() if a != b and a != pytest.approx(b)}
    assert changed == expected


def test_one_whole_report(lab):
    shutil.copytree(FORMAT_1, lab.out, ignore=shutil.ignore_patterns("references"))
    assert lab.harness("report", lab.out) == 0
    assert lab.report() == (HERE / "reporting" / "expected_report.md").read_text()
