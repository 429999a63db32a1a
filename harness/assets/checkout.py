"""Makes a scratch checkout to build from, with the history, tags and submodules."""

import contextlib
import shutil
from pathlib import Path

from harness.assets.git import GitError, commit_of, git
from harness.errors import InputError, tell

_NOT_SOURCE = (".git", ".venv", "venv", "build", "dist", "__pycache__")
_SUBMODULE_MODE = "160000 "


def check_out(store: Path, commit: str, target: Path, package: str, url: str | None = None) -> None:
    """`store` is a repository that has the commit, and `url` the remote that it mirrors."""
    try:
        _borrow(store, target, is_mirror=url is not None)
        git(target, "checkout", "-q", "--detach", commit)
        _add_large_files(target, url)
        _add_submodules(store, target, package, url)
    except GitError as error:
        hint = ""
        if _settings(store, r"\.promisor$"):
            hint = " It is a partial clone, which needs its remote: connect, or use a full clone."
        raise InputError(f"Cannot check out {commit[:12]} of {store}: {error}.{hint}") from None


def tree_files(tree: Path, package: str) -> list[Path]:
    """Tracked and untracked files, those of submodules too, without any that git ignores."""
    try:
        names = git(tree, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    except GitError:
        names = ""
    if not names:
        files = (path for path in tree.rglob("*") if path.is_file())
        return [path for path in files if set(_NOT_SOURCE).isdisjoint(path.relative_to(tree).parts)]
    found = {tree / name for name in names.split("\0") if (tree / name).is_file()}
    for name in _submodules(tree):
        if (tree / name / ".git").exists():
            found.update(tree_files(tree / name, package))
        else:
            _go_without(name, package, "it is not checked out. Run `git submodule update --init`")
    return sorted(found)


def copy_tree(tree: Path, files: list[Path], target: Path) -> Path:
    """Returns where the tree lies in the copy, which keeps its place in its repository."""
    place = target
    with contextlib.suppress(GitError):
        if (head := commit_of(tree, "HEAD")) and git(tree, "ls-files"):
            _borrow(tree, target)
            git(target, "reset", "-q", head)
            place = target / git(tree, "rev-parse", "--show-prefix")
    for path in files:
        copy = place / path.relative_to(tree)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    return place


def _borrow(store: Path, target: Path, is_mirror: bool = False) -> None:
    """A new repository on the store's objects. `git clone` cannot share shallow or partial ones."""
    common = _git_folder(store)
    kind = git(store, "rev-parse", "--show-object-format")
    git(target.parent, "init", "-q", f"--object-format={kind}", str(target))
    own = target / ".git"
    (own / "objects/info/alternates").write_text(f"{common / 'objects'}\n")
    if (common / "shallow").exists():
        shutil.copy(common / "shallow", own)
    tags = git(store, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (own / "packed-refs").write_text(tags and f"{tags}\n", errors="surrogateescape")
    # What a partial clone lacks is then fetched into this repository, and not into the user's.
    remotes = _settings(store, r"^remote\..*\.(url|promisor|partialclonefilter)$")
    remotes = {} if is_mirror else {"remote.origin.url": str(common.parent)} | remotes
    for key, value in remotes.items():
        git(target, "config", key, value)


def _origin(url: str | None) -> tuple[str, ...]:
    """For one command. A URL may hold a token, so it goes into no file."""
    return ("-c", f"remote.origin.url={url}") if url else ()


def _add_large_files(target: Path, url: str | None) -> None:
    """A pointer that is left matters only if it gets into the build, which is checked."""
    if git(target, "ls-files", ":(attr:filter=lfs)"):
        with contextlib.suppress(GitError):
            git(target, "lfs", "install", "--local", "--skip-repo")
            git(target, *_origin(url), "lfs", "pull")


def _add_submodules(store: Path, target: Path, package: str, url: str | None) -> None:
    paths = _settings(target, r"^submodule\..*\.path$", "--file", ".gitmodules")
    sections = {path: key.removesuffix(".path") for key, path in paths.items()}
    for path, commit in _submodules(target).items():
        name = sections.get(path, path).removeprefix("submodule.")
        try:
            if commit_of(at_hand := _git_folder(store) / "modules" / name, commit):
                check_out(at_hand, commit, target / path, package)
            else:  # Building runs this source's code anyway, so its file URLs are no further risk.
                update = "submodule", "update", "-q", "--init", "--recursive", "--", path
                git(target, *_origin(url), "-c", "protocol.file.allow=always", *update)
        except GitError as error:
            _go_without(path, package, f"{error}. Fetch it in your clone, or connect")


def _go_without(submodule: str, package: str, why: str) -> None:
    message = f"The submodule {submodule} cannot be had: {why}."
    if package.partition(".")[0] in Path(submodule).parts:
        raise InputError(message)
    tell(f"{message} It lies outside the package, so the build goes on without it.")


def _submodules(tree: Path) -> dict[str, str]:
    """Each one's commit, by path."""
    entries = git(tree, "ls-files", "-z", "--stage").split("\0")
    found = (entry.split("\t", 1) for entry in entries if entry.startswith(_SUBMODULE_MODE))
    return {path: about.split()[1] for about, path in found}


def _git_folder(store: Path) -> Path:
    return (store / git(store, "rev-parse", "--git-common-dir")).resolve()


def _settings(folder: Path, pattern: str, *source: str) -> dict[str, str]:
    try:
        found = git(folder, "config", *source or ("--local",), "-z", "--get-regexp", pattern)
    except GitError:
        return {}
    return dict(entry.split("\n", 1) for entry in found.split("\0") if "\n" in entry)
