"""The real model, through tabarena's runner, from real sources."""

import os
from pathlib import Path

import pandas as pd
import pytest
import sdm
import sdm.models.kumo.tabular.model as kumo
import torch

from harness.engine import Weights
from harness.models.kumo import SPEC
from harness.models.kumo.engine import KumoEngine
from harness.models.sdm import Settings
from harness.upstream import hub
from harness.upstream.networks import weights_sha256
from harness.upstream.sdm import infer_stypes, network
from tests.harness.assets.loopback import Loopback
from tests.harness.repositories import Repository

REPOSITORY, REVISION = SPEC.checkpoints.repository, SPEC.checkpoints.revision
MODEL_FILE = "sdm/models/kumo/tabular/model.py"
THIN = {"num_embedding_layers": 1, "num_icl_layers": 2}
PATCH = """
_forward = _KumoTabular.forward
def _changed(self, x, y, categorical_mask, *, cache=None, **options):
    out = _forward(self, x, y, categorical_mask, cache=cache, **options)
    {}
_KumoTabular.forward = _changed
"""


@pytest.fixture
def small_run(lab):
    return [
        "suite=files",
        f"suite.manifest={lab.manifest}",
        "suite.repeats=1",
        "datasets=[a]",
        "model.num_estimators=2",
        "threads=1",
        f"out={lab.out}",
    ]


@pytest.fixture
def thin_source(lab):
    """A repository of the real package with a network of few layers, and its model's text."""
    repo = Repository(lab.folder / "repo", Path(sdm.__file__).parent)
    source = (repo.path / MODEL_FILE).read_text() + f'MODEL_KWARGS["small"].update({THIN})\n'
    repo.commit({MODEL_FILE: source})
    return repo, source


@pytest.fixture
def release_wheels(monkeypatch):
    wheels = Path(os.environ.get("HARNESS_TEST_WHEELS", "absent"))
    if not wheels.is_dir():
        pytest.skip("the releases' wheels are absent: `make test` fetches them")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheels))


def checkpoint(task, path):
    model = KumoEngine.build(task, Settings(), Weights("seeded", 3), torch.device("cpu"))
    path.parent.mkdir(parents=True, exist_ok=True)
    # Under the names of the published files, which every release loads.
    weights = network(model, task).state_dict().items()
    torch.save({k.replace(".query_scaling.", ".sdpa.query_scaling."): v for k, v in weights}, path)
    return weights_sha256(model)


@pytest.mark.slow
def test_two_releases_come_out_identical_on_weights_from_the_hubs_cache(lab, release_wheels):
    snapshot, reference = (
        hub.cache_folder(REPOSITORY) / "snapshots" / ("a" * 40),
        hub.cache_folder(REPOSITORY) / "refs" / REVISION,
    )
    hashes = {
        "classification": checkpoint("classification", snapshot / "small" / "classifier.pt"),
        "regression": checkpoint("regression", snapshot / "small" / "regressor.pt"),
    }
    reference.parent.mkdir()
    reference.write_text(snapshot.name)
    demo = [
        "suite=demo",
        "datasets=[iris,wine]",
        "max_splits=1",
        "threads=1",
        "model.num_estimators=2",
        f"out={lab.out}",
    ]
    assert lab.harness("run", "experiment=releases", *demo, "references=false") == 0
    assert lab.harness("references", lab.out) == 0
    summary = lab.summary()
    assert (summary["comparisons"]["v0_4_0"]["identical"], summary["weights"]["kind"]) == (
        2,
        "pretrained",
    )
    assert summary["variants"]["v0_2_1"]["elo"] == summary["variants"]["v0_4_0"]["elo"] is not None
    assert len(summary["pool"]["methods"]) == 3
    assert summary["time"]["runner_overhead_s"] > 0
    assert hashes["classification"] in (lab.out / "report.html").read_text()
    assert pd.read_csv(lab.out / "splits.csv").prediction_sha256.nunique() == 2


@pytest.mark.slow
def test_old_releases_give_the_newest_ones_bits_on_few_valued_numbers(lab, release_wheels):
    rows = pd.RangeIndex(240)  # From 151 training rows, such a column counts as categorical.
    table = pd.DataFrame({"flag": rows % 2, "grade": rows % 3 * 2.5, "y": rows % 7 / 7})
    table.to_csv(lab.folder / "0.csv", index=False)
    old = ["+variants.old.release=0.2.0", "+variants.old.graph=full", "+variants.old.fused=true"]
    suite = ["suite=files", f"suite.manifest={lab.manifest}", "datasets=[a]", "max_splits=1"]
    model = ["model.weights=seeded", "model.num_estimators=1", "threads=1", "check_ways=false"]
    rest = ["candidates=[old]", "references=false", f"out={lab.out}"]
    assert lab.harness("run", *suite, *model, *old, *rest) == 0
    assert lab.summary()["comparisons"]["old"]["identical"] == 1
    assert set(infer_stypes(table[["flag", "grade"]]).values()) == {"categorical"}


@pytest.mark.slow
def test_a_slowed_branch_and_a_changed_prediction_are_each_caught(lab, small_run, thin_source):
    repo, source = thin_source
    slow = (  # Each prediction puts the runner's clock forward.
        "import time, tabarena.utils.time_utils as t; t.late = getattr(t, 'late', 0) + 9; "
        "t.Timer.__init__.__defaults__ = (lambda: time.time() + t.late, True); return out"
    )
    repo.branch("slow", {MODEL_FILE: source + PATCH.format(slow)})
    repo.branch("off", {MODEL_FILE: source + PATCH.format("return out * 1.0001")})
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(kumo.MODEL_KWARGS, "small", kumo.MODEL_KWARGS["small"] | THIN)
        checkpoint("regression", lab.folder / "weights" / "regressor.pt")
    third = [f"+variants.off.repo={repo.path}", "+variants.off.ref=off", "candidates=[head,off]"]
    options = [
        f"model.weights={lab.folder / 'weights'}",
        "references=false",
        "gates.max_slowdown=0.5",
        "check_ways=false",
    ]
    assert (
        lab.harness("compare", "--repo", repo.path, "main", "slow", *small_run, *third, *options)
        == 1
    )
    slowed, changed = lab.summary()["comparisons"].values()
    assert slowed["identical"] == 3
    # The gate, not the verdict: a busy machine can widen three splits' interval past any delay.
    assert "slower on the geometric mean" in slowed["gate_failures"][0]
    assert changed["gate_failures"][0] == "predictions differ on 3 of 3 splits"
    assert 0 < changed["differences"][0]["max_abs"] < 1e-2


@pytest.mark.slow
def test_a_branch_that_spoils_a_way_that_is_not_timed_fails(lab, small_run, thin_source):
    repo, source = thin_source
    spoil = (
        "_ = cache and cache.is_recording and cache['icl_block.layer0'].value.zero_(); return out"
    )
    repo.branch("zeroed", {MODEL_FILE: source + PATCH.format(spoil)})
    options = ["model.weights=seeded", "references=false", "max_splits=1"]
    assert lab.harness("compare", "--repo", repo.path, "main", "zeroed", *small_run, *options) == 1
    assert lab.stdout.startswith("## FAILED: predictions differ; ")
    assert "Failed: kv_cache predictions differ on 6 of 6 small tables." in lab.stdout
    assert "1 of 1 split identical; stateless, untimed, on 6 of 6 small tables" in lab.stdout


@pytest.mark.slow
def test_a_branch_that_the_adapter_does_not_fit(lab, small_run):
    repo = Repository(lab.folder / "repo")
    (repo.path / "sdm" / "models.py").touch()
    options = ["candidates=[]", "model.weights=seeded"]
    assert (
        lab.harness("compare", "--repo", repo.path, "WORKTREE", "main", *small_run, *options) == 2
    )
    assert ("adapter does not fit" in lab.output, "KumoTabular" in lab.output) == (True, True)


def test_a_source_that_asks_for_another_revision_gets_the_runs_files(
    tmp_path, monkeypatch, thin_networks
):
    expected = checkpoint("regression", path := tmp_path / "regressor.pt")
    asked, download = [], kumo.download_checkpoint

    def other_revision(*args, **kwargs):
        asked.append(kwargs["revision"])
        return download(*args, **{**kwargs, "revision": "v1.0.7"})

    monkeypatch.setattr(kumo, "download_checkpoint", other_revision)
    weights = Weights("pretrained", files={"regression": path})
    model = KumoEngine.build("regression", Settings(), weights, torch.device("cpu"))
    assert (asked, weights_sha256(model)) == ([REVISION], expected)


def test_weights_are_downloaded_or_missed_loudly(lab, monkeypatch):
    with Loopback() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        once = "limits.download_attempts=1"
        assert lab.run("model.weights=pretrained", once) == 2
        assert ("404" in lab.output, "model.weights=seeded" in lab.output) == (True, True)
        assert lab.run("model.weights=auto", "datasets=[a]", once) == 0
        assert ("Using SEEDED weights" in lab.output, "seeded weights" in lab.stdout) == (
            True,
            True,
        )
        assert "1 dataset, " in lab.stdout
        assert lab.harness("prefetch", "suite=demo", once) == 0
        assert "Weights: ready (seeded)" in lab.stdout
        for name in ("classifier", "regressor"):
            path = f"/{REPOSITORY}/resolve/v9/small/{name}.pt"
            server.files[path] = name.encode()
            server.extra_headers[path] = {"ETag": f'"{name}"', "X-Repo-Commit": "b" * 40}
        assert (
            lab.harness("prefetch", "suite=demo", "model.weights=pretrained", "model.revision=v9")
            == 0
        )
        assert "Weights: ready (pretrained)" in lab.stdout
    assert hub.cached(REPOSITORY, "v9", "small/regressor.pt").read_bytes() == b"regressor"


@pytest.mark.slow
def test_requests_to_two_branches_get_the_identity_check(lab, small_run, thin_source):
    repo, source = thin_source
    repo.branch("changed", {MODEL_FILE: source + PATCH.format("return out * 1.01")})
    words = [*small_run, "model.weights=seeded", "latency.rows=[2]", "latency.requests=3"]
    assert lab.harness("latency", "--repo", repo.path, "main", "changed", *words) == 1
    assert "0 of 3 requests identical" in lab.stdout and "| a, 2 rows | head" in lab.stdout
