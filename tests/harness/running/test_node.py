"""The node's cores and driver, a worker's start, and what Slurm is asked for."""

import gc
import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from harness.config.compose import compose
from harness.processes import import_quickly, spare_homes
from harness.running import cores
from harness.running.devices import choose_devices
from harness.running.provenance import new_launch


@pytest.fixture
def two_sockets(lab, monkeypatch):
    """112 cores with their second threads numbered after them, and four GPUs on each socket."""
    files = {
        f"devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 112},{n % 112 + 112}\n"
        for n in range(224)
    }
    for gpu in range(8):
        near = "0-55,112-167\n" if gpu % 2 else "56-111,168-223\n"
        files[f"bus/pci/devices/0000:{gpu}a:00.0/local_cpulist"] = near
    for name, text in files.items():
        (lab.folder / name).parent.mkdir(parents=True)
        (lab.folder / name).write_text(text)
    monkeypatch.setattr(cores, "SYSTEM", lab.folder)
    lab.gpus(8)
    return lambda threads: monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(threads))


@pytest.mark.parametrize(("gpus", "each"), [(None, 14), ([0, 2], 28), ([0, 1, 2], 28)])
def test_each_gpu_gets_whole_cores_of_its_own_on_its_own_socket(two_sockets, gpus, each):
    two_sockets(range(224))
    devices = choose_devices(gpus, 1)
    for device in devices:
        physical = {thread % 112 for thread in device.cores}
        assert (len(physical), len(device.cores)) == (each, 2 * each)
        assert {core < 56 for core in physical} == {int(device.gpu) % 2 == 1}
    assert len({thread for d in devices for thread in d.cores}) == 2 * each * len(devices)


def test_a_job_confined_to_one_socket_still_shares_no_core(two_sockets):
    two_sockets([*range(8), *range(112, 120)])
    assert sorted(d.cores for d in choose_devices(None, 1)) == [(n, n + 112) for n in range(8)]


def test_a_failing_nvidia_smi_is_an_error_in_its_own_words(lab):
    lab.gpus(1)
    words = "Failed to initialize NVML: Driver/library version mismatch"
    (lab.folder / "bin" / "nvidia-smi").write_text(f"#!/bin/sh\necho {words}; exit 18\n")
    assert (lab.harness("benchmark"), words in lab.output, "demo" in lab.output) == (2, True, False)
    assert lab.run("gpus=[]", "candidates=[]", "datasets=[a]") == 0


@pytest.mark.parametrize(
    ("overrides", "asked"),
    [([], "--gpus-per-node=1"), (["+slurm.sbatch.gres=gpu:1"], "--gres=gpu:1")],
)
def test_slurm_is_asked_for_its_gpu_in_one_way_and_never_retries_a_timeout(
    monkeypatch, overrides, asked
):
    from harness.running import slurm  # A node that runs the GPU tests may lack submitit.

    monkeypatch.setattr("shutil.which", lambda name: name)
    executor = slurm._executor(slurm.DatasetJob(None, [], compose(overrides), "launch"))
    script = executor._make_submission_file_text("true", "uid").splitlines()
    assert [line for line in script if line.startswith("#SBATCH --g")] == [f"#SBATCH {asked}"]
    assert executor.max_num_timeout == 0


@pytest.mark.parametrize("key", ["mem_per_cpu", "mem-per-gpu"])
def test_slurm_is_asked_for_memory_in_one_way(monkeypatch, key):
    from harness.running import slurm

    monkeypatch.setattr("shutil.which", lambda name: name)
    executor = slurm._executor(
        slurm.DatasetJob(None, [], compose([f"+slurm.sbatch.{key}=4G"]), "x")
    )
    script = executor._make_submission_file_text("true", "uid").splitlines()
    assert [x for x in script if "--mem" in x] == [f"#SBATCH --{key.replace('_', '-')}=4G"]


def test_openmls_client_imports_where_the_home_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file" / "home"))
    for name in ("XDG_CONFIG_HOME", "OPENML_CACHE_DIR"):
        monkeypatch.delenv(name)
    environment = os.environ | spare_homes(tmp_path)
    assert subprocess.call([sys.executable, "-c", "import openml"], env=environment) == 0


def test_a_copy_without_its_history_is_told_its_commit(monkeypatch):
    monkeypatch.setenv("HARNESS_COMMIT", "abc123")
    assert new_launch().harness_commit == "abc123"


def test_garbage_collection_rests_during_a_large_import_alone(tmp_path, monkeypatch):
    (tmp_path / "looks.py").write_text("import gc\nraise ImportError(gc.isenabled())")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="False"):
        import_quickly("looks")
    assert gc.isenabled()


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [(30, 30), ("1:30", 2), ("2:00:00", 120), ("1-12", 2160), ("1-0:30", 1470)],
)
def test_submitit_knows_a_time_limit_that_is_given_to_sbatch(monkeypatch, limit, minutes):
    """It takes a job that ends long before its own limit for pre-empted, and requeues it."""
    from harness.running import slurm

    monkeypatch.setattr("shutil.which", lambda name: name)
    config = compose([f"+slurm.sbatch.time='{limit}'"])
    executor = slurm._executor(slurm.DatasetJob(None, [], config, "launch"))
    script = executor._make_submission_file_text("true", "uid").splitlines()
    assert [line for line in script if "--time=" in line] == [f"#SBATCH --time={minutes}"]
    assert executor.parameters["time"] == minutes


def test_a_jobs_result_may_show_up_late(monkeypatch, tmp_path):
    from harness.running import slurm

    job, work, dataset = Mock(), Mock(), Mock(splits=[0])
    job.paths.result_pickle = tmp_path / "absent"
    work.job.has_done.side_effect = [False, False, True]
    monkeypatch.setattr(slurm, "_POLL_S", 0)
    monkeypatch.setattr(slurm, "_ended", list)
    monkeypatch.setattr(slurm, "_executor", lambda _: Mock(map_array=lambda *_: [job]))
    done = []
    assert slurm._submit_and_wait(work, [dataset], lambda each, _: done.append(each)) == []
    assert done == [dataset]


def test_an_old_driver_is_named_before_any_download(lab, monkeypatch):
    lab.gpus(1)
    tool = lab.folder / "bin" / "nvidia-smi"
    tool.write_text(tool.read_text().replace("580.1", "570.86"))
    monkeypatch.setattr("harness.running.devices._COMPATIBILITY", lab.folder / "absent")
    monkeypatch.setattr("importlib.metadata.requires", lambda _: ["nvidia-cudnn-cu13==9.19"])
    monkeypatch.setattr("harness.commands.run.make_plan", lambda *_: pytest.fail("it went on"))
    assert lab.harness("run") == 2
    assert "needs driver 580 or later, and this node has 570.86. Update" in lab.output
