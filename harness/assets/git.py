"""Finds commits. A user's repository is only ever read."""

import fcntl
import hashlib
import os
import re
import subprocess
from pathlib import Path

from harness import disk
from harness.errors import InputError, redact, tell
from harness.processes import last_line

_TIME_LIMIT_S = 600
_PATIENCE = ("-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=20")
_REF_KINDS = ("heads", "tags", "remotes")


class GitError(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


def git(folder: Path, *arguments: str) -> str:
    # Hooks set GIT_DIR and its like, which would turn these commands on the user's repository.
    local = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: value for name, value in os.environ.items() if name not in local}
    environment |= {
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_LFS_SKIP_SMUDGE": "1",
    }
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *arguments],
            capture_output=True,
            env=environment,
            stdin=subprocess.DEVNULL,
            timeout=_TIME_LIMIT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(f"git did not run: {error}") from None
    if done.returncode:
        message = done.stderr.decode(errors="replace")
        raise GitError(last_line(message.partition("\n\n")[0]))
    return os.fsdecode(done.stdout).strip("\n")


def commit_of(folder: Path, ref: str) -> str | None:
    try:
        return git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except GitError:
        return None


class Mirror:
    """A local repository, or the cache's own bare copy of the commits wanted from a remote one."""

    def __init__(self, repo: str, cache: Path) -> None:
        path = Path(repo).expanduser()
        self._local = path.resolve() if path.is_dir() else None
        if self._local is None and ":" not in repo:
            raise InputError(f"The repository {repo!r} is neither a folder nor a URL.")
        self._repo, _, self.subfolder = repo.partition("#subdirectory=")
        if self._local is not None:
            try:
                self._repo, self.subfolder = (
                    str(self._local),
                    git(path, "rev-parse", "--show-prefix"),
                )
            except GitError as error:
                raise InputError(f"{self._local} is no usable git repository: {error}") from None
        self._folder = cache / "git" / disk.slug(redact(self._repo))
        self.store = self._local or self._folder
        """Where the resolved commits are."""
        self.url = None if self._local else self._repo
        self.unreachable = False
        """Whether some ref is as it was last fetched."""

    def resolve(self, ref: str, online: bool = True) -> str | None:
        """The commit that `ref` names now. None if, without `online`, that is not known."""
        if "..." in ref:
            tips = [self.resolve(each or "HEAD", online) for each in ref.split("...", 1)]
            return self.merge_base(str(tips[0]), str(tips[1])) if all(tips) else None
        if ref.startswith(("-", "+", "~", "^")) or ":" in ref or "*" in ref or ".." in ref:
            raise InputError(f"{ref!r} is no ref. Give a branch, tag, commit or refs/pull/N/head.")
        name = re.split("[~^]", ref)[0]
        if self._local is not None:
            self._require_one_meaning(name, self._local_meanings(self._local, name))
            return self._resolve_locally(self._local, ref)
        if (tip := self._resolve_remotely(name, online)) is None:
            return None
        if (commit := commit_of(self._folder, tip + ref.removeprefix(name))) is None:
            raise InputError(f"Unknown ref {ref!r} in {self._repo}: {name} has no such ancestor.")
        return commit

    def between(self, first: str, last: str) -> list[str]:
        """The commits after `first` up to `last`, oldest first. A merge counts as one step."""
        return git(
            self.store, "rev-list", "--first-parent", "--reverse", f"{first}..{last}"
        ).split()

    def merge_base(self, first: str, second: str) -> str:
        try:
            return git(self.store, "merge-base", first, second)
        except GitError:
            raise InputError(
                f"{first[:12]} and {second[:12]} share no commit. Fetch the whole history."
            ) from None

    def date(self, commit: str) -> str:
        return git(self.store, "log", "-1", "--format=%cs", commit)

    def files(self, commit: str) -> dict[str, str]:
        """Each one's mode and hash, by path."""
        entries = git(self.store, "ls-tree", "-rz", "--full-tree", commit).split("\0")
        return {path: about for about, _, path in (each.partition("\t") for each in entries)}

    def subject(self, commit: str) -> str:
        return git(self.store, "log", "-1", "--format=%s", commit)

    def _resolve_remotely(self, ref: str, online: bool) -> str | None:
        remembered = f"refs/harness/{hashlib.sha256(ref.encode()).hexdigest()}"
        known = commit_of(self._folder, remembered)
        if not online or (known and known.startswith(ref) and len(ref) >= 7):
            return known
        try:
            if len(ref) != 40 and not ref.startswith("refs/"):
                self._require_one_meaning(ref, self._remote_meanings(ref))
            self._fetch(f"+{ref}:{remembered}")
        except GitError as error:
            if "couldn't find remote ref" in str(error) or "not our ref" in str(error):
                return self._resolve_abbreviation(ref, remembered)
            if known is None:
                raise InputError(f"Cannot fetch {ref!r} from {self._repo}: {error}") from None
            self.unreachable = True
            tell(
                f"Cannot reach {self._repo}; {ref} was {known[:12]} when last fetched. Using that."
            )
        return commit_of(self._folder, remembered)

    def _require_one_meaning(self, name: str, meanings: dict[str, str]) -> None:
        if len(set(meanings.values())) > 1:
            raise InputError(
                f"The ref {name!r} is ambiguous in {self._repo}. Give {' or '.join(meanings)}."
            )

    def _local_meanings(self, folder: Path, name: str) -> dict[str, str]:
        full = [f"refs/{kind}/{name}" for kind in _REF_KINDS]
        if re.fullmatch("[0-9a-f]{4,39}", name):
            full += git(folder, "rev-parse", f"--disambiguate={name}").split()
        return {each: commit for each in full if (commit := commit_of(folder, each))}

    def _remote_meanings(self, name: str) -> dict[str, str]:
        full = [f"refs/heads/{name}", f"refs/tags/{name}", f"refs/tags/{name}^{{}}"]
        listed = git(Path.cwd(), *_PATIENCE, "ls-remote", "--", self._repo, *full)
        commits = {ref: commit for commit, ref in map(str.split, listed.splitlines())}
        return {ref.removesuffix("^{}"): commits[ref] for ref in full if ref in commits}

    def _resolve_locally(self, folder: Path, ref: str) -> str:
        commit = commit_of(folder, ref) or commit_of(folder, f"origin/{ref}")
        if commit is None:
            raise InputError(
                f"Unknown ref {ref!r} in {folder}. Check its spelling or fetch it; for a pull "
                "request that your clone lacks, give the repository's URL."
            )
        return commit

    def _resolve_abbreviation(self, ref: str, remembered: str) -> str:
        try:
            self._fetch("+refs/heads/*:refs/remotes/all/*")
        except GitError as error:
            raise InputError(f"Cannot fetch from {self._repo}: {error}") from None
        commit = commit_of(self._folder, ref)
        if commit is None or not commit.startswith(ref):
            raise InputError(f"Unknown ref {ref!r} in {self._repo}. Check its spelling.")
        git(self._folder, "update-ref", remembered, commit)
        return commit

    def _fetch(self, refspec: str) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / "harness.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            git(self._folder, "init", "-q", "--bare")
            source, _, target = refspec[1:].partition(":")
            if len(source) == 40 and commit_of(self._folder, source):
                git(self._folder, "update-ref", target, source)
                return
            git(
                self._folder,
                *_PATIENCE,
                "fetch",
                "-q",
                "--update-shallow",
                "--no-write-fetch-head",  # It would hold the URL.
                "--",
                self._repo,
                refspec,
            )
