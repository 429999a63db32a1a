"""TabPFN and TabICL in the harness, and graph modes for any model that holds a torch module."""

import pytest

from tests.harness import thin
from tests.harness.models.test_other_models import on_own_tables


@pytest.mark.slow
@pytest.mark.parametrize("package", thin.SIZES)
def test_its_variants_give_the_same_bits(lab, package):
    lab.tables("a")
    assert on_own_tables(lab, *thin.overrides(package), "candidates=[graph_fused]") == 0
    assert "3 of 3 splits identical" in lab.stdout and "seeded weights" in lab.stdout
    assert lab.summary()["one_prediction"] == []
    assert lab.load().results["a"].workers["eager"].weights_sha256["regression"]


@pytest.mark.parametrize("package", thin.SIZES)
def test_a_dry_run_names_its_variants_and_its_missing_weights(lab, package):
    assert on_own_tables(lab, f"model={package}", "dry_run=true") == 0
    assert "Variants: eager, graph_full, graph_fused" in lab.stdout
    assert f"the pretrained weights of {package}" in lab.stdout


@pytest.mark.slow
def test_an_estimator_may_ask_for_graphs_only_if_it_holds_a_module(lab):
    lab.tables("a")
    asked = ["model=sklearn", "baseline=eager", "candidates=[graph_full]"]
    assert on_own_tables(lab, *asked, "model.regressor=sklearn.linear_model.Ridge") == 2
    assert "holds no torch module" in lab.output
    assert on_own_tables(lab, *asked, f"model.regressor={__name__}.Network") == 0
    assert "3 of 3 splits identical" in lab.stdout


class Network:
    def fit(self, features, target):
        import torch

        torch.manual_seed(0)
        self.layer_ = torch.nn.Linear(features.shape[1], 1).requires_grad_(False)

    def predict(self, features):
        return self.layer_(self.layer_.weight.new_tensor(features.to_numpy()))[:, 0].numpy()


@pytest.mark.slow
def test_tabpfn_loads_its_published_file_from_the_hubs_cache(lab):
    import torch
    from tabpfn.checkpoint import save_as_safetensors

    from harness.models.tabpfn import SPEC
    from harness.models.tabpfn.engine import TabPFNEngine
    from harness.upstream import hub

    TabPFNEngine.write_seeded(seeded := lab.folder / "w.ckpt", "", thin.SIZES["tabpfn"], 0)
    save_as_safetensors(torch.load(seeded), saved := lab.folder / "w.safetensors")
    home, commit = hub.cache_folder(SPEC.checkpoints.repository), "a" * 40
    for folder in ("blobs", "refs", f"snapshots/{commit}"):
        (home / folder).mkdir(parents=True)
    (home / "refs" / "main").write_text(commit)
    blob = saved.rename(home / "blobs" / ("b" * 64))  # With neither a suffix nor a version.
    (home / "snapshots" / commit / SPEC.checkpoints.files["regression"]).symlink_to(blob)
    lab.tables("a")
    assert on_own_tables(lab, "model=tabpfn", "model.num_estimators=1", "candidates=[]") == 0
    assert "pretrained weights" in lab.stdout
