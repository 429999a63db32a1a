"""Counts the input layouts that real tables and their synthetic twins show across their splits.

A layout that repeats is what a graph needs, so twins with fewer would flatter the cache.
"""

import argparse

import torch
from autogluon.features import AutoMLPipelineFeatureGenerator

from harness import suites
from harness.config.compose import compose
from harness.dataset import TARGET, Dataset
from harness.schema import Config
from harness.upstream import sdm


def count_layouts(dataset: Dataset, config: Config) -> int:
    table, splits = dataset.load(config.cache())
    features, layouts = table.drop(columns=TARGET), set()
    for train, test in splits:
        generator = AutoMLPipelineFeatureGenerator(verbosity=0)
        frames = (
            generator.fit_transform(features.iloc[train]),
            generator.transform(features.iloc[test]),
        )
        stypes = sdm.infer_stypes(frames[0])
        tables = [sdm.to_table(frame, stypes, torch.device("cpu")) for frame in frames]
        sizes = [(t.numerical.shape, [*map(len, t.categorical.categories)]) for t in tables]
        layouts.add(repr((tables[0].columns["categorical"], sizes)))
    return len(layouts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", help="real tables, under their TabArena names")
    real = compose(["suite=files", f"suite.manifest={parser.parse_args().manifest}"])
    twins = compose(["suite=shapes"])
    print("| table | splits | real | twin |\n|---|---|---|---|")
    for dataset in suites.prepare(real, suites.select(real)):
        twins.datasets = [dataset.name]
        (twin,) = suites.prepare(twins, suites.select(twins))
        counts = count_layouts(dataset, real), count_layouts(twin, twins)
        print(f"| {dataset.name} | {len(dataset.splits)} | {counts[0]} | {counts[1]} |")


if __name__ == "__main__":
    main()
