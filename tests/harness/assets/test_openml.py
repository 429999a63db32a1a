"""The `tabarena` suite through the real OpenML client and the real result store."""

import hashlib
import itertools
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from harness import disk, suites
from harness.assets import downloads
from harness.assets.downloads import DownloadError
from harness.assets.official_pool import pool_file
from harness.assets.openml_cache import OpenMLCache
from harness.config.compose import compose
from harness.errors import InputError
from harness.schema import Config, Limits
from tests.harness.assets.loopback import Loopback
from tests.harness.conftest import FAKE

XMLNS = 'xmlns:oml="http://openml.org/openml"'
ROWS = 30
DIABETES, CREDIT_G = 363629, 363626  # In TabArena, so that the suite takes them for official.


def serve_task(server, task):
    rows = "".join(f"{i / 7},{'xy'[i // 3 % 2]}\n" for i in range(ROWS))
    table = f"@relation t\n@attribute a numeric\n@attribute class {{x,y}}\n@data\n{rows}"
    columns = "".join(f"@attribute {name} numeric\n" for name in ("rowid", "repeat", "fold"))
    splits = f"@relation s\n@attribute type {{TRAIN,TEST}}\n{columns}@data\n" + "".join(
        f"{'TEST' if row % 3 == fold else 'TRAIN'},{row},{repeat},{fold}\n"
        for repeat in range(10)
        for fold in range(3)
        for row in reversed(range(ROWS))
    )
    labels = "".join(f"<oml:nominal_value>{label}</oml:nominal_value>" for label in "xy")
    features = "".join(
        f"<oml:feature><oml:index>{i}</oml:index><oml:name>{name}</oml:name>"
        f"<oml:data_type>{kind}</oml:data_type>{values}</oml:feature>"
        for i, (name, kind, values) in enumerate([
            ("a", "numeric", ""),
            ("class", "nominal", labels),
        ])
    )  # fmt: skip
    files = {
        f"/api/task/{task}": f"""<oml:task {XMLNS}><oml:task_id>{task}</oml:task_id>
            <oml:task_type_id>1</oml:task_type_id><oml:task_type>Classification</oml:task_type>
            <oml:input name="source_data"><oml:data_set><oml:data_set_id>7</oml:data_set_id>
            <oml:target_feature>class</oml:target_feature></oml:data_set></oml:input>
            <oml:input name="estimation_procedure"><oml:estimation_procedure><oml:id>1</oml:id>
            <oml:type>crossvalidation</oml:type>
            <oml:data_splits_url>{server.url}/splits</oml:data_splits_url>
            <oml:parameter name="number_repeats">10</oml:parameter>
            <oml:parameter name="number_folds">3</oml:parameter>
            </oml:estimation_procedure></oml:input></oml:task>""",
        "/api/data/7": f"""<oml:data_set_description {XMLNS}><oml:id>7</oml:id>
            <oml:name>t</oml:name><oml:version>1</oml:version><oml:format>ARFF</oml:format>
            <oml:url>{server.url}/table</oml:url>
            <oml:md5_checksum>{hashlib.md5(table.encode()).hexdigest()}</oml:md5_checksum>
            </oml:data_set_description>""",
        "/api/data/features/7": f"<oml:data_features {XMLNS}>{features}</oml:data_features>",
        "/table": table,
        "/splits": splits,
    }
    server.files.update({path: text.encode() for path, text in files.items()})


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("harness.assets.openml_cache._PAUSE_S", 0)
    with Loopback() as server:
        serve_task(server, 5), serve_task(server, DIABETES)
        yield server


def cached_files():
    root = Path(os.environ["OPENML_CACHE_DIR"])
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def command(lab, verb, server, *overrides):
    fixed = [f"suite.server='{server.url}/api'", "candidates=[]", "max_splits=4", f"out={lab.out}"]
    return lab.harness(verb, *FAKE, *fixed, *overrides)


@pytest.fixture
def clock(server, monkeypatch):
    """Time passes only while the server keeps a client waiting."""
    looks = itertools.count()
    monkeypatch.setattr(
        "harness.assets.downloads.time",
        SimpleNamespace(monotonic=lambda: server.is_stalling() * next(looks), sleep=time.sleep),
    )


@pytest.mark.slow
def test_prefetch_outlasts_faults_and_the_run_then_needs_no_network(lab, server, clock):
    server.faults.update({"/api/task/5": ["fail"], "/table": ["cut"], "/splits": ["cut silently"]})
    assert command(lab, "prefetch", server, "suite.tasks=[5]", "limits.download_attempts=4") == 0
    assert not any(server.faults.values())
    server.requests.clear()
    before = cached_files()
    assert command(lab, "run", server, "suite.tasks=[5]") == 0
    assert (server.requests, cached_files()) == ([], before)
    assert lab.summary()["finished"] == {"datasets": 1, "splits": 4}

    next(path for path in before if path.name == "features.xml").unlink()
    half = cached_files()
    assert command(lab, "run", server, "suite.tasks=[5]", "dry_run=true") == 0
    assert ("half-filled" in lab.stdout, "features.xml" in lab.stdout) == (True, True)
    server.faults["/table"] = ["stall"]
    limits = ["limits.download_attempts=1", "limits.download_stall_s=2"]
    assert command(lab, "run", server, "suite.tasks=[5]", *limits) == 2
    for said in ("half-filled", "nothing arrived for 2 s", "suite=shapes"):
        assert said in lab.output
    assert cached_files() == half


@pytest.mark.slow
def test_a_hanging_parquet_host_and_a_passing_failure_end_nothing(server, clock, capsys):
    parquet = "/bucket/dataset_7.pq"
    offer = f"<oml:parquet_url>{server.url}{parquet}</oml:parquet_url><oml:url>"
    server.files["/api/data/7"] = server.files["/api/data/7"].replace(b"<oml:url>", offer.encode())
    server.faults.update({"/api/task/5": ["fail"], parquet: ["stall"] * 9})
    cache = OpenMLCache(f"{server.url}/api")
    cache.fetch([5, DIABETES], Limits(download_stall_s=2, download_attempts=2))
    assert cache.missing(5) == cache.missing(DIABETES) == []
    tasks = [path for path in server.requests if "task" in path]
    assert (tasks[0], tasks[-1]) == ("/api/task/5", "/api/task/5")
    assert server.requests.count(parquet) == 1
    assert server.requests.count("/splits") == 2
    assert "Taking the ARFF files" in capsys.readouterr().err


def test_a_server_that_is_out_of_reach_is_not_asked_for_every_task(monkeypatch):
    asked = []

    def unreachable(function, arguments, *_):
        asked.append(arguments[0])
        raise DownloadError("refused")

    monkeypatch.setattr("harness.assets.openml_cache.download_once", unreachable)
    with pytest.raises(InputError, match="refused"):
        OpenMLCache("http://127.0.0.1/api").fetch(list(range(51)), Limits())
    assert asked == [0, 1, 2]


def test_a_real_cached_task(lab, real_data):
    cache = Path(os.environ["OPENML_CACHE_DIR"]) / "org" / "openml" / "www"
    shutil.copytree(real_data / "openml-cache" / "org" / "openml" / "test", cache)
    before = cached_files()
    assert lab.harness("run", *FAKE, "suite.tasks=[1882]", "candidates=[]", f"out={lab.out}") == 0
    assert lab.summary()["finished"] == {"datasets": 1, "splits": 100}
    assert cached_files() == before


def test_a_cached_parquet_task_keeps_its_row_order_and_is_parsed_once(server, monkeypatch):
    cache = Path(os.environ["OPENML_CACHE_DIR"]) / "org" / "openml" / "www"
    offer = f"<oml:parquet_url>{server.url}/bucket/dataset_7.pq</oml:parquet_url><oml:url>".encode()
    table = pd.DataFrame({"a": range(ROWS), "class": pd.Categorical([*"xy"] * (ROWS // 2))})
    for name, content in {
        "tasks/5/task.xml": server.files["/api/task/5"],
        "tasks/5/datasplits.arff": server.files["/splits"],
        "datasets/7/description.xml": server.files["/api/data/7"].replace(b"<oml:url>", offer),
        "datasets/7/features.xml": server.files["/api/data/features/7"],
        "datasets/7/dataset_7.pq": table.to_parquet(),
    }.items():
        disk.write_bytes(cache / name, content)
    config = compose(["suite.tasks=[5]"])
    (dataset,) = suites.prepare(config, suites.select(config))
    loaded, rows = dataset.load(config.cache())
    assert (list(loaded.x0), list(rows[0][0][:3])) == (list(range(ROWS)), [29, 28, 26])
    assert (len(rows), server.requests) == (30, [])
    monkeypatch.setattr("harness.upstream.openml_client.load_task", None)
    assert suites.prepare(config, suites.select(config)) == [dataset]
    (cache / "tasks/5/datasplits.arff").write_text("torn")
    with pytest.raises(InputError, match="cannot be read"):
        suites.prepare(config, suites.select(config))


@pytest.mark.parametrize(
    ("is_active", "looks", "said"),
    [(True, 100, None), (False, 100, "nothing arrived"), (True, 9999, "busy but wrote nothing")],
)
def test_a_client_may_work_for_long_without_writing_but_not_for_ever(
    tmp_path, monkeypatch, is_active, looks, said
):
    now = []
    seconds = SimpleNamespace(monotonic=now.__len__, sleep=now.append)
    monkeypatch.setattr(downloads, "time", seconds)
    monkeypatch.setattr(downloads, "_activity", lambda _: is_active and len(now))
    child = SimpleNamespace(pid=0, poll=lambda: None if len(now) < looks else 0)
    failure = downloads._watch(child, tmp_path, tmp_path, stall_s=20)
    assert failure is None if said is None else said in failure


def test_a_reply_that_stays_in_memory_shows_as_activity(lab):
    ours, theirs = socket.socketpair()
    code = "import socket; s = socket.socket(fileno=0)\nwhile s.recv(1): s.send(b'.')"
    with subprocess.Popen([sys.executable, "-c", code], stdin=theirs) as client, ours, theirs:
        seen = []
        for _ in range(4):
            ours.send(b"."), ours.recv(1)
            lab.wait_for(lambda: psutil.Process(client.pid).status() == psutil.STATUS_SLEEPING)
            seen.append(downloads._activity(client.pid))
        assert len({*seen, downloads._activity(client.pid)}) == 4


FILL_STORE = """
import pandas as pd
from tabarena.contexts import TabArenaContext
context = TabArenaContext(backend="native")
for rank, method in enumerate(context.methods):
    name = "RF (default)" if method == "RandomForest" else method
    results = pd.DataFrame({"fold": range(2 if method == "TabM" else 30)})
    results = results.merge(pd.DataFrame({"dataset": ["diabetes", "credit-g"]}), how="cross")
    results = results.assign(method=name, metric_error=(rank + results.fold * 7) % 40 / 40)
    results = results.assign(metric="rmse")  # The fake engine's.
    for path in context.method_metadata(method=method).path_results_files():
        path.parent.mkdir(parents=True, exist_ok=True)
        results.assign(time_train_s=1.0, time_infer_s=1.0).to_parquet(path)

# One download was cut. The store's own downloader then finds the whole file on loopback.
import sys
from tests.harness.assets.loopback import Loopback
from harness.upstream import result_store
from tabarena.models._artifacts.downloader_public_r2 import MethodDownloaderPublicR2
cut = context.method_metadata(method="TabM")
with Loopback() as server:
    type(cut).method_downloader = lambda self: MethodDownloaderPublicR2(self, server.url)
    for path in cut.path_results_files():
        server.files[f"/{cut.method_downloader().local_to_key(path)}"] = path.read_bytes()
        path.write_bytes(path.read_bytes()[:500])
    result_store.export(sys.argv[1])
    assert server.requests
"""


@pytest.mark.slow
def test_official_elo_is_added_later_from_tabarenas_store(lab, server, monkeypatch):
    timed_before_asking = []

    def unreachable(*_):
        timed_before_asking.append(len(lab.journal()))
        raise DownloadError("no network")

    serve_task(server, CREDIT_G)
    own_cache, both = lab.folder / "own cache", "datasets=[diabetes,credit-g]"
    with monkeypatch.context() as patch:
        patch.setattr("harness.assets.official_pool.download", unreachable)
        assert command(lab, "run", server, both, f"cache_dir={own_cache}") == 0
    assert timed_before_asking[0] == 0
    still_offline = shutil.copytree(lab.out, lab.folder / "still offline")
    assert lab.summary()["variants"]["eager"]["elo"] is None
    assert lab.summary()["variants"]["eager"]["median_infer_s_per_1k"] > 0
    subprocess.run([sys.executable, "-c", FILL_STORE, lab.folder / "healed.csv"], check=True)
    assert lab.harness("report", lab.out) == 0
    summary = lab.summary()
    assert summary["variants"]["eager"]["elo"] > 0
    assert summary["pool"]["methods"]["RF (default)"]["elo"] == 1000
    assert "TabM" in summary["pool"]["methods"]
    assert (lab.folder / "healed.csv").read_text() == (lab.out / "pool.csv").read_text()
    assert (summary["pool"]["version"], len(summary["pool"]["methods"])) == ("tabarena 0.1.0", 42)

    pool_file(Config().cache()).rename(pool_file(own_cache))
    monkeypatch.setattr("harness.assets.official_pool.download", unreachable)
    assert lab.harness("report", still_offline) == 0
    assert (still_offline / "summary.json").read_text() == (lab.out / "summary.json").read_text()
