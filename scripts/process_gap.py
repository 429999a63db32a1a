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

from harness.compose import compose
from harness.engines.protocol import Setup
from harness.plan import make_plan
from harness.running.devices import Device, choose_devices
from harness.running.jobs import turn_order
from harness.running.process import Worker, call_together

LIMIT_S = 900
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
        for worker in workers:
            worker.await_start(LIMIT_S)
        yield workers


def take_turns(workers: dict[Worker, dict[str, str]], rounds: int) -> Iterator[dict[str, Any]]:
    for number in range(rounds):
        for turn, worker in enumerate(turn_order([*workers], number * 5)):
            seconds = worker.call("run_split", 0, limit_s=LIMIT_S)[0]["time_infer_s"]
            core = int(Path(f"/proc/{worker.pid}/stat").read_text().split()[38])
            place = {"round": number, "turn": turn, "process": worker.pid, "core": core}
            yield {**workers[worker], **place, "seconds": seconds}


def spreads(turns: pd.DataFrame) -> pd.Series:
    """Standard deviations in percent: of a process's turns, and between processes beyond that."""
    times = turns.pivot(index="round", columns="process", values="seconds").map(math.log)
    times = times.sub(times.mean(axis=1), axis=0)
    within = times.var().mean() * times.shape[1] / (times.shape[1] - 1)
    between = max(times.mean().var() - within / len(times), 0)
    found = {"within": 100 * within**0.5, "between": 100 * between**0.5}
    return pd.Series({"median ms": 1000 * turns["seconds"].median(), **found})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for `harness run`; its first dataset")
    parser.add_argument("--each", type=int, default=4, help="processes of each of the four kinds")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--csv", type=Path, help="where to save every turn")
    options = parser.parse_args()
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
    for factors in (["cores"], ["cores", "addresses"], ["cores", "malloc"]):
        print(turns.groupby(factors)[["round", "process", "seconds"]].apply(spreads).round(1))


if __name__ == "__main__":
    main()
