"""OpenML's cache, kept from its client, which deletes folders when one file is missing."""

import contextlib
import os
import tempfile
import time
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlparse
from xml.etree import ElementTree

from tqdm import tqdm

from harness import disk
from harness.assets.downloads import DownloadError, download_once
from harness.errors import InputError, tell
from harness.schema import Limits

_NAMESPACE = "{http://openml.org/openml}"
_CLIENT = "harness.upstream.openml_client.fetch_task"
_PAUSE_S = 3


class OpenMLCache:
    def __init__(self, server: str, root: Path | None = None) -> None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "openml"
        self.server = server
        self._arff = False
        self.root = root or Path(os.environ.get("OPENML_CACHE_DIR") or default).expanduser()
        self._folder = self.root.joinpath(*reversed(urlparse(server).netloc.split(".")))

    def missing(self, task: int) -> list[Path]:
        return [path for path in self._needed(task) if not _has_content(path)]

    def is_half_filled(self, task: int) -> bool:
        return 0 < len(self.missing(task)) < len(self._needed(task))

    def lacks(self, tasks: list[int]) -> Iterator[str]:
        if absent := [task for task in tasks if self.missing(task)]:
            yield f"{len(absent)} OpenML task(s), in {self.root}"
        for task in filter(self.is_half_filled, absent):
            yield f"task {task} is half-filled, without {', '.join(map(str, self.missing(task)))}"

    def sha256(self, task: int) -> str:
        return disk.files_sha256(self.root, self._needed(task))

    def fetch(self, tasks: list[int], limits: Limits) -> None:
        """A task that fails goes to the back of the line, which gives its fault time to pass."""
        waiting = deque(task for task in tasks if self.missing(task))
        for line in self.lacks(tasks):
            tell(f"Missing: {line}.")
        tries: Counter[int] = Counter()
        failures: dict[int, DownloadError] = {}
        unanswered = 0
        with tqdm(desc="Downloading OpenML tasks", total=len(waiting), disable=not waiting) as bar:
            while waiting and unanswered < limits.download_attempts:
                task = waiting.popleft()
                if tries[task]:
                    time.sleep(min(_PAUSE_S * tries[task], limits.download_stall_s))
                try:
                    self._fetch_one(task, limits.download_stall_s)
                    failures.pop(task, None)
                    unanswered = 0
                    bar.update()
                except DownloadError as error:
                    failures[task], unanswered = error, 0 if error.answered else unanswered + 1
                    tries[task] += 1
                    waiting += [task] * (tries[task] < limits.download_attempts)
        if failures:
            task, cause = failures.popitem()
            others = f" Nor can {', '.join(map(str, failures))}." if failures else ""
            raise InputError(
                f"OpenML task {task} cannot be had: {cause}.{others} The cache keeps all that has "
                "arrived. Try again, run `harness prefetch` on a connected node, or use "
                "suite=shapes, which needs no network."
            )

    @contextlib.contextmanager
    def private_copy(self, task: int) -> Iterator[Path]:
        """A cache of links, in which the client may write and delete as it likes."""
        with tempfile.TemporaryDirectory() as scratch:
            for path in self._needed(task):
                link = Path(scratch) / path.relative_to(self.root)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path.absolute())
            try:
                yield Path(scratch)
            except Exception as error:
                folders = " and ".join(sorted({str(path.parent) for path in self._needed(task)}))
                raise InputError(
                    f"its cached files cannot be read ({type(error).__name__}: {error}). "
                    f"Move {folders} away, and run `harness prefetch`."
                ) from error

    def _fetch_one(self, task: int, stall_s: float) -> None:
        with disk.scratch_in(self.root) as folder:
            fresh, scratch = OpenMLCache(self.server, folder), str(folder)
            try:
                download_once(
                    _CLIENT, [task, self.server, scratch, self._arff], fresh.root, stall_s
                )
            except DownloadError as error:
                # The client would fall back too, but only after waiting for half an hour.
                lacks_parquet = any(path.suffix == ".pq" for path in fresh.missing(task))
                if self._arff or not lacks_parquet:
                    raise
                tell(f"OpenML's Parquet host failed: {error}. Taking the ARFF files in its place.")
                self._arff = True
                download_once(_CLIENT, [task, self.server, scratch, True], fresh.root, stall_s)
            if lacking := fresh.missing(task):
                raise DownloadError(f"the server gave no {lacking[0].name}", answered=True)
            for path in fresh._needed(task):
                target = self.root / path.relative_to(fresh.root)
                if not _has_content(target):
                    disk.copy_file(path, target)

    def _needed(self, task: int) -> list[Path]:
        folder = self._folder / "tasks" / str(task)
        files = [folder / "task.xml", folder / "datasplits.arff"]
        dataset = _xml_text(files[0], "data_set_id")
        if dataset is None or not dataset.isdigit():
            return files
        folder = self._folder / "datasets" / dataset
        description, arff = folder / "description.xml", folder / "dataset.arff"
        parquet = folder / f"dataset_{dataset}.pq"
        only_arff = arff.exists() and not parquet.exists()
        table = parquet if _xml_text(description, "parquet_url") and not only_arff else arff
        return [*files, description, folder / "features.xml", table]


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _xml_text(path: Path, tag: str) -> str | None:
    try:
        return ElementTree.parse(path).findtext(f".//{_NAMESPACE}{tag}")
    except (OSError, ElementTree.ParseError):
        return None
