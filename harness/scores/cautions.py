"""What a reader must know before trusting a run's figures."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from harness.plurals import counted
from harness.scores.identity import Difference
from harness.scores.standing import Pool, unrated
from harness.store.fingerprint import field_differences, loaded_packages, loaded_weights
from harness.store.run import Run


@dataclass(frozen=True)
class Hardware:
    device: str
    cpu: str
    driver: str | None
    torch: str | None


def hardware(run: Run, variant: str | None = None) -> list[Hardware]:
    found = []
    for result in run.all_results:
        for worker in [result.workers[variant]] if variant else result.workers.values():
            machine = worker.machine or result.machine
            found.append(Hardware(worker.device, machine.cpu, machine.driver, worker.torch))
    return list(dict.fromkeys(found))


def _is_mixed(run: Run) -> bool:
    """Between variants. A model may leave the machine's card idle, or have its own torch."""
    kinds = hardware(run)
    is_meant = any(each.environment for each in run.experiment.variants.values())
    cards = {kind.device for kind in kinds if kind.device != "CPU"}
    releases = set() if is_meant else {kind.torch for kind in kinds if kind.torch}
    return max(len(cards), len(releases), len({(kind.cpu, kind.driver) for kind in kinds})) > 1


def warnings(run: Run) -> list[str]:
    found = [*run.warnings, *(w for result in run.all_results for w in result.warnings)]
    kinds = hardware(run)
    if any(len(hardware(run, name)) > 1 for name in run.experiment.variants) or _is_mixed(run):
        named = "; ".join(", ".join(filter(None, dataclasses.astuple(kind))) for kind in kinds)
        found.append(f"Hardware differs between results, so times may not compare: {named}.")
    if skipped := run.experiment.skipped:
        found.append(f"Skipped, as the model is not set up for their kind: {', '.join(skipped)}.")
    for name, variant in run.experiment.variants.items():
        if variant.source.unreachable:
            found.append(f"{name}'s remote could not be reached, so its ref may have moved on.")
    if run.results:
        for candidate in run.experiment.candidates:
            found += _unequal_conditions(run, candidate)
        for name, variant in run.experiment.variants.items():
            found += _left_out(run, name, bool(variant.fused))
        if run.predictions(next(iter(run.results))) is None:
            found.append(
                "This copy holds no predictions, so identity rests on their recorded hashes."
            )
    return list(dict.fromkeys([*found, *_same_code(run)]))


def _same_code(run: Run) -> Iterator[str]:
    """Only where hashes show it. A commit merely names the code, and two may hold the same."""
    hashed = {}
    for name, variant in run.experiment.variants.items():
        is_outside = run.experiment.model_of(name).is_outside
        if variant.outside_sha256 if is_outside else variant.source.code_sha256:
            source = dataclasses.replace(variant.source, commit=None)
            imported = loaded_packages(run.results.values(), name)
            hashed[name] = {"code": dataclasses.replace(variant, source=source), "with": imported}
    for a, b in itertools.combinations(hashed, 2):
        if not any(field_differences("", hashed[a], hashed[b])):
            yield f"{a} and {b} run the same code, so any gap between them is noise."


def of_evidence(run: Run, never_ran: list[str], one_prediction: list[str]) -> Iterator[str]:
    for name in never_ran:
        yield (
            f"{name}'s engine used nothing of {run.experiment.variants[name].source.package}. "
            "Give a model that is built on it, or the right model.package."
        )
    if one_prediction and run.experiment.candidates and not run.experiment.ranks_models:
        yield (
            f"{run.experiment.baseline} gives every row one prediction on "
            f"{', '.join(one_prediction)}, so equal bits show nothing there."
        )


def of_pool(pool: Pool, run: Run) -> Iterator[str]:
    if pool.methods and pool.protocol != run.experiment.protocol:
        yield (
            f"This run's protocol is {run.experiment.protocol} and the pool's is {pool.protocol}, "
            "so its Elo and its times are not what the pool's protocol would give."
        )
    if pool.other_metric:
        yield (
            f"Elo leaves out {', '.join(pool.other_metric)}, where the pool's metric is not this "
            "run's. A pool file can name its own in a column `metric`."
        )
    if pool.left_out:
        lacking = counted(len(pool.left_out), "method")
        yield f"The pool leaves out {lacking} with missing splits, such as {pool.left_out[0]}."
    if run.pool is not None and (names := unrated(run)):
        yield (
            f"Elo leaves out {', '.join(names)}, where a metric_error is negative. "
            "An engine must give the distance from a perfect score, such as 1 - ROC AUC."
        )


def of_differences(found: dict[str, list[Difference]], where: str = "") -> Iterator[str]:
    """For those that no comparison lists."""
    for name, changes in found.items():
        if changes:
            tables = ", ".join(dict.fromkeys(change.dataset for change in changes))
            splits = counted(len(changes), "split")
            yield f"{name}'s predictions differ on {splits}{where}: {tables}."


def _left_out(run: Run, name: str, is_fused: bool) -> Iterator[str]:
    records = [each for result in run.all_results for each in result.graphs[name].fusion or ()]
    left_out: dict[str, dict[str, None]] = {}
    for record in records:
        if record.reason:
            left_out.setdefault(record.reason, {}).update(dict.fromkeys(record.modules))
    for reason, (first, *others) in left_out.items():
        more = f" and {counted(len(others), 'other module')}" if others else ""
        yield f"{name} runs the model's own code in {first}{more}: {reason}."
    if is_fused and run.experiment.on_gpu and all(record.reason for record in records):
        yield f"{name} ran no fused kernel."


def _unequal_conditions(run: Run, name: str) -> Iterator[str]:
    experiment, results = run.experiment, run.results.values()
    baseline = experiment.baseline
    clocks = {experiment.model_of(name).inference, experiment.model.inference}
    if len(clocks - {None}) > 1 and not experiment.ranks_models:
        yield f"{name} and {baseline} count other work as fitting: compare their fit plus predict."
    if not experiment.must_match(name):
        return
    if loaded_weights(results, name) != loaded_weights(results, baseline):
        yield f"{name} holds other weight values than {baseline}."
    own, theirs = (
        [row.estimator_batch_size for result in results for row in result.rows_of(variant)]
        for variant in (name, baseline)
    )
    if own != theirs:
        yield (
            "The variants chose different estimator batch sizes, which changes the bits. "
            "model.estimator_batch_size sets one for all."
        )
    if experiment.gates.max_memory_increase is not None and not any(
        row.peak_memory_bytes for result in results for row in result.rows
    ):
        yield "gates.max_memory_increase checked nothing: this run measured no peak memory."
