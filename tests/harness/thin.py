"""TabPFN and TabICL with few layers."""

SIZES = {
    "tabpfn": {"nlayers": 2, "dist_embed_num_blocks": 1, "feat_agg_num_blocks": 2},
    "tabicl": {"col_num_blocks": 1, "row_num_blocks": 2, "icl_num_blocks": 2},
}


def overrides(package):
    sizes = (f"model.architecture.{key}={value}" for key, value in SIZES[package].items())
    return [f"model={package}", "model.weights=seeded", "model.num_estimators=2", *sizes]
