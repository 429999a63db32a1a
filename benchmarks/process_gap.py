"""Looks for the cause of the steady gap between processes of the same code.

Workers of the baseline take turns on one split. They differ in address randomisation and in
malloc's settings, and all are timed first on any of the slot's cores, then on one and the same.
"""

import argparse
import contextlib
import ctypes
import dataclasses
import itertools
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from harness.config.compose import compose
from harness.engine import Setup
from harness.plan import make_plan
from harness.running.devices import Device, choose_devices
from harness.running.jobs import turn_order
from harness.running.process import Worker, call_together, start_together

LIMIT_S = 900
FACTORS = ["addresses", "malloc"]
PERSONALITIES = {"random": 0, "fixed": 0x0040000}  # ADDR_NO_RANDOMIZE, which children inherit.
KEEPS_MEMORY = "glibc.malloc.trim_threshold=1073741824:glibc.malloc.mmap_threshold=33554432"
MALLOCS = {"default": {}, "tuned": {"GLIBC_TUNABLES": f"{KEEPS_MEMORY}:glibc.malloc.hugetlb=1"}}


@contextlib.contextmanager
def started(setup: Setup, device: Device, each: int) -> Iterator[dict[Worker, dict[str, str]]]:
    workers = {}
    with contextlib.ExitStack() as stack:
        logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for _, addresses, malloc in itertools.product(range(each), PERSONALITIES, MALLOCS):
            if ctypes.CDLL(None).personality(PERSONALITIES[addresses]) < 0:
                raise SystemExit("This container does not let address randomisation be turned off.")
            worker = Worker(dataclasses.replace(setup, env=MALLOCS[malloc]), device, logs)
            stack.callback(worker.stop)
            workers[worker] = {"addresses": addresses, "malloc": malloc}
        start_together(list(workers), len(device.cores), LIMIT_S)
        yield workers


def take_turns(workers: dict[Worker, dict[str, str]], rounds: int) -> Iterator[dict[str, Any]]:
    for number in range(rounds):
        for turn, worker in enumerate(turn_order([*workers], number * 5)):
            seconds = worker.call("run_split", 0, limit_s=LIMIT_S)[0]["time_infer_s"]
            place = {"round": number, "turn": turn, "process": worker.pid}
            yield {**workers[worker], **place, "seconds": seconds}


def spreads(turns: pd.DataFrame) -> pd.Series:
    """Standard deviations in percent: of a process's turns, and between processes beyond that."""
    logs, alike = 100 * turns["seconds"].map(math.log), [turns[k] for k in ("round", *FACTORS)]
    groups = logs.groupby(alike)
    gaps = (logs - groups.transform("mean")) / (1 - 1 / groups.transform("size")) ** 0.5
    by_process = gaps.groupby(turns["process"])
    within = by_process.var().mean()
    between = max((by_process.mean() ** 2 - within / by_process.size()).mean(), 0)
    return pd.Series({"within": within**0.5, "between": between**0.5})


def summarise(turns: pd.DataFrame) -> None:
    print("Median prediction, ms")
    print((1000 * turns.pivot_table("seconds", FACTORS, "cores", aggfunc="median")).round(1))
    print("Standard deviation among processes of one kind, %")
    print(turns.groupby("cores")[[*turns]].apply(spreads).round(1))
    usual = turns.groupby(["cores", "round", *FACTORS])["seconds"].transform("median")
    by_turn = (turns["seconds"] / usual).groupby(turns["turn"]).mean()
    print(f"By place in the order of turns: {by_turn.min():.3f}x to {by_turn.max():.3f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for `harness run`; its first dataset")
    parser.add_argument("--each", type=int, default=3, help="processes of each of the four kinds")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--csv", type=Path, help="where to save every turn")
    options = parser.parse_args()
    if min(options.each, options.rounds) < 2:
        parser.error("a spread needs --each and --rounds of 2 or more")
    config = compose([*options.overrides, "candidates=[]"])
    device = choose_devices(config.gpus, 1)[0]
    plan, rows = make_plan(config, device.gpu is not None), []
    with started(plan.setups[0], device, options.each) as workers:
        call_together([*workers], "open", plan.experiment.datasets[0], limit_s=LIMIT_S)
        call_together([*workers], "run_split", 0, limit_s=LIMIT_S)
        for name, cores in {"any": device.cores, "one": device.cores[-1:]}.items():
            for worker in workers:
                os.sched_setaffinity(worker.pid, cores)
            rows += [{"cores": name, **turn} for turn in take_turns(workers, options.rounds)]
        card = next(iter(workers)).description.device
    turns = pd.DataFrame(rows)
    if options.csv:
        turns.to_csv(options.csv, index=False)
    print(f"{card}, {plan.experiment.data} data, {plan.experiment.weights.kind} weights")
    summarise(turns)


if __name__ == "__main__":
    main()
