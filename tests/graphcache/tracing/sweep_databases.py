"""All of torch's operator and module samples, in child processes that a crash cannot take far."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from tests.graphcache.tracing.databases import FAULTS, check_entry, entries

OUTCOMES = ("replayed", "replayed in parts", "declined", "eager refuses", "eager varies", *FAULTS)
MIN_REPLAYED = 0.85
LONG = re.compile(
    "max_pool|logspace|unique|masked.norm|svd|Transformer|attention|nn.(RNN|LSTM|GRU)"
)


def serve(device, limit):
    """Checks the entries that standard input names, and answers each with a line."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Some libraries print.
    torch.set_num_threads(1)
    known = entries()
    for name in map(str.strip, sys.stdin):
        rows = []
        # On the CPU, a plain graph only calls the function again.
        for guarded in (True, False) if device == "cuda" else (True,):
            counts = check_entry(name, known[name], device, guarded, limit)
            rows += [("guarded" if guarded else "plain", *key, n) for key, n in counts.items()]
        torch.ones(1, device=device).item()  # A device-side assert shows here at the latest.
        print(json.dumps(rows), file=answers, flush=True)


def work(names, device, limit, results, log):
    command = [sys.executable, "-m", __spec__.name, "--serve", "--device", device]
    command += ["--limit", str(limit)] if limit else []
    child = None
    for name in names:
        child = child or subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        print(name, file=child.stdin, flush=True)
        if line := child.stdout.readline():
            results[name] = json.loads(line)
        else:
            results[name], child = [("guarded", "crash", f"exit {child.wait()}", 1)], None
        if log:
            with log.open("a") as file:
                print(json.dumps([device, name, results[name]]), file=file)
        for kind, outcome, detail, _ in [row for row in results[name] if row[1] in FAULTS][:3]:
            print(f"{outcome.upper()}: {name}, {kind}, {detail}", flush=True)
    if child:
        child.communicate()


def report(device, results, verbose):
    totals, reasons = defaultdict(Counter), Counter()
    for name, rows in results.items():
        for kind, outcome, detail, count in rows:
            totals[f"{name.split()[0]}s, {kind}"][outcome] += count
            reasons[kind, detail, name if verbose else ""] += count * (outcome == "declined")
    card = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    print(f"\n{card}, torch {torch.__version__}, {len(results)} entries")
    print(f"| | {' | '.join(OUTCOMES)} | share replayed |\n|{'---|' * (len(OUTCOMES) + 2)}")
    shares = {}
    for row, counts in sorted(totals.items()):
        replayed = counts["replayed"] + counts["replayed in parts"]
        shares[row] = replayed / max(replayed + counts["declined"], 1)
        cells = " | ".join(f"{counts[each]:,}" for each in OUTCOMES)
        print(f"| {row} | {cells} | {shares[row]:.1%} |")
    for (kind, reason, name), count in (+reasons).most_common(70 if verbose else 10):
        print(f"{count:>7,} {kind}: {reason} {name}", flush=True)
    faults = sum(counts[fault] for counts in totals.values() for fault in FAULTS)
    return not faults and shares.get("operators, guarded", 1) >= MIN_REPLAYED


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the entries whose names hold one of these")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="by default each that there is")
    parser.add_argument("--limit", type=int, help="samples of each entry; by default all")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count(), 16))
    parser.add_argument("--verbose", action="store_true", help="name the entries that are declined")
    parser.add_argument(
        "--log", type=Path, help="keeps each result, and resumes from those it holds"
    )
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"
    if options.serve:
        return serve(options.device, options.limit)
    # The CPU's `lstsq` reads uninitialised memory, which glibc so fills alike in every child.
    os.environ.update(MALLOC_PERTURB_="165", GLIBC_TUNABLES="glibc.malloc.tcache_count=0")
    chosen = [n for n in entries() if not options.names or any(x in n for x in options.names)]
    passed = True
    for device in (
        [options.device] if options.device else ["cpu", "cuda"][: 1 + torch.cuda.is_available()]
    ):
        logged = (
            options.log.read_text().splitlines() if options.log and options.log.exists() else []
        )
        results = {name: rows for on, name, rows in map(json.loads, logged) if on == device}
        # Those with the most samples go first.
        waiting = sorted(set(chosen) - set(results), key=lambda n: (not LONG.search(n), n))
        names = iter(waiting)
        with ThreadPoolExecutor(options.jobs) as pool:
            jobs = [
                pool.submit(work, names, device, options.limit, results, options.log)
                for _ in range(options.jobs)
            ]
        for job in jobs:
            job.result()
        passed &= report(device, results, options.verbose)
    return not passed


if __name__ == "__main__":
    sys.exit(main())
