"""Sets the variants of two finished runs against each other, for `harness diff`."""

import dataclasses

from harness.errors import InputError
from harness.schema import WeightsKind
from harness.store.fingerprint import (
    field_differences,
    loaded_weights,
    metric_differences,
    setting_differences,
    with_shared_replicates,
)
from harness.store.folder import RunFolder
from harness.store.loading import load_run
from harness.store.records import DatasetResult, Predictions, prediction_key
from harness.store.run import Run

_SIDES = ("A", "B")


def pair_runs(folder_a: RunFolder, folder_b: RunFolder) -> list[Run]:
    """A run for each variant name in both, or for the two baselines if they share none."""
    a, b = load_run(folder_a), load_run(folder_b)
    for folder, run in ((folder_a, a), (folder_b, b)):
        if run.missing:
            raise InputError(f"{folder.path} lacks {', '.join(run.missing)}. Resume it first.")
    found = setting_differences(a.experiment, b.experiment)
    found += metric_differences([*a.results.values(), *b.results.values()])
    names_a, names_b = ({*run.results, *run.out_of_memory} for run in (a, b))
    if only_one := sorted(names_a ^ names_b):
        found.append(f"datasets: only one has {', '.join(only_one)}")
    loaded = [loaded_weights(run.results.values(), run.experiment.baseline) for run in (a, b)]
    if not found and a.experiment.weights.kind is WeightsKind.SEEDED and loaded[0] != loaded[1]:
        found.append("weights: the same seed gave other values")
    shared = [(name, name) for name in a.experiment.variants if name in b.experiment.variants]
    for name, _ in [] if found else shared:
        models = (run.experiment.model_of(name) for run in (a, b))
        weights = (run.experiment.weights_of(name) for run in (a, b))
        found += field_differences(f"variants.{name}.model", *models)
        found += field_differences(f"variants.{name}.weights", *weights)
        files = (run.experiment.variants[name].files_sha256 for run in (a, b))
        found += field_differences(f"variants.{name}.files_sha256", *files)
    if found:
        raise InputError(f"These runs cannot be compared. {'; '.join(found)}.")
    paired = []
    for names in shared or [(a.experiment.baseline, b.experiment.baseline)]:
        pairs = zip(a.replicates, b.replicates, strict=False)
        first, *further = (_paired(pair, names) for pair in pairs)
        # What one run has beyond those is set against the other's first replicate.
        count = 1 + len(further)
        rest = [*((x, b) for x in a.witnesses[count:]), *((a, x) for x in b.witnesses[count:])]
        untimed = [_paired(pair, names) for pair in rest]
        paired.append(dataclasses.replace(first, further=further, untimed=untimed))
    return paired


def _paired(runs: tuple[Run, Run], variants: tuple[str, str]) -> Run:
    arms = {f"{s}-{v}": (run, v) for s, run, v in zip(_SIDES, runs, variants, strict=True)}
    first, second = runs
    experiment = dataclasses.replace(
        first.experiment,
        model=first.experiment.model_of(variants[0]),
        weights=first.experiment.weights_of(variants[0]),
        variants={
            arm: dataclasses.replace(run.experiment.variants[v], model=None, weights=None)
            for arm, (run, v) in arms.items()
        },
        gates=second.experiment.gates,
    )
    experiment = with_shared_replicates(experiment, (run.experiment for run in runs))

    def short_of_memory(name: str) -> list[str]:
        ran_out = {
            arm: name in run.out_of_memory and v in (run.out_of_memory[name].out_of_memory or ())
            for arm, (run, v) in arms.items()
        }
        return [arm for arm in arms if ran_out[arm]]

    out_of_memory = {
        name: dataclasses.replace(each, rows=[], workers={}, graphs={}, out_of_memory=short)
        for name, each in (first.out_of_memory | second.out_of_memory).items()
        if (short := short_of_memory(name))
    }
    left_out = (first.out_of_memory.keys() | second.out_of_memory.keys()) - out_of_memory.keys()
    experiment.datasets = [d for d in experiment.datasets if d.name not in left_out]

    checks = [
        dataclasses.replace(check, variant=arm)
        for arm, (run, variant) in arms.items()
        for check in next(iter(run.way_checks), [])
        if check.variant == variant
    ]

    def result(name: str) -> DatasetResult:
        paired = dataclasses.replace(first.results[name], rows=[], workers={}, graphs={}, wall_s=0)
        paired.warnings = paired.warnings + second.results[name].warnings
        for arm, (run, variant) in arms.items():
            own = run.results[name]
            paired.rows += [dataclasses.replace(row, variant=arm) for row in own.rows_of(variant)]
            if worker := own.workers.get(variant):
                paired.workers[arm] = dataclasses.replace(worker, machine=own.machine)
                paired.graphs[arm] = own.graphs[variant]
        paired.way_checks, paired.out_of_memory = checks, None
        paired.unused_source = [
            arm for arm, (run, v) in arms.items() if v in (run.results[name].unused_source or ())
        ]
        if variants[0] != first.experiment.baseline:  # That was found of another variant.
            paired.baseline_repeats = paired.baseline_gap = paired.one_prediction = None
        paired.gaps = None
        return paired

    def predictions(name: str) -> Predictions | None:
        found = {}
        for arm, (run, variant) in arms.items():
            if (stored := run.predictions(name)) is None:
                return None
            for row in run.results[name].rows_of(variant):
                found[prediction_key(arm, row.split)] = stored[prediction_key(variant, row.split)]
        return found

    def has_both(name: str) -> bool:
        return all(name in r.results and r.results[name].rows_of(v) for r, v in arms.values())

    return Run(
        experiment,
        {d.name: result(d.name) for d in experiment.datasets if has_both(d.name)},
        predictions,
        pool=first.pool if first.pool is not None else second.pool,
        launches=[dataclasses.replace(x, command=None) for x in first.launches + second.launches],
        out_of_memory=out_of_memory,
        truth=first.truth,
        took_turns=False,
        warnings=[
            "The two runs did not take turns, so the intervals leave out drift between them."
        ],
    )
