"""What the commands that walk a repository's history share: its commits, and timing two."""

import copy
import dataclasses
import hashlib
import re
from pathlib import Path

from harness.assets.git import Mirror, commit_of
from harness.assets.sources import content_sha256
from harness.commands.run import devices_for, opened, uses_gpu
from harness.config.compose import check
from harness.errors import InputError, tell
from harness.plan import make_plan
from harness.plan.code import code_of
from harness.reporting.wording import printable
from harness.schema import MAX_VARIANTS, Config
from harness.store.experiment import Experiment
from harness.store.folder import RunFolder
from harness.store.loading import load_run
from harness.store.run import Run

# Outside any package, these cannot change what is built.
_DOCUMENTATION = re.compile(r"\.github/.*|(docs?/.*|[^/]*)\.(md|rst)|docs?/.*\.(png|svg|jpg|gif)")


class Commits:
    """Those from the variant `base` up to `head`, along first parents."""

    def __init__(self, config: Config, online: bool = True) -> None:
        base, head = config.variants["base"], config.variants["head"]
        if not (base.repo and base.ref and head.ref):
            raise InputError(
                "A working tree has no place in the history. Commit it, and give the ref."
            )
        if (config.baseline, config.candidates) != ("base", ["head"]):
            raise InputError(
                "The commits are the variants here. Leave out baseline= and candidates=."
            )
        self.config, self.mirror = config, Mirror(base.repo, config.cache())
        self.first, last = (self.mirror.resolve(ref, online) or "" for ref in (base.ref, head.ref))
        self.later = self.mirror.between(self.first, last) if self.first and last else []
        """Oldest first. Empty only if, without `online`, a remote's refs are not known."""
        if self.first and last and not self.later:
            raise InputError(
                f"{head.ref} has no commit that {base.ref} lacks. Give the older one first."
            )
        self._codes: dict[str, str] = {}

    @property
    def line(self) -> list[str]:
        """Each is the parent of the next. It begins at the fork if `first` is off to one side."""
        start = commit_of(self.mirror.store, f"{self.later[0]}^")
        return [*filter(None, [start]), *self.later]

    def named(self, commit: str) -> str:
        return f"{commit[:12]} ({printable(self.mirror.subject(commit))})"

    def files_key(self, commit: str) -> str:
        """Equal for commits that differ in documentation alone. It needs no build."""
        files = self.mirror.files(commit).items()
        kept = [each for each in files if not _DOCUMENTATION.fullmatch(each[0])]
        return hashlib.sha256(repr(kept).encode(errors="surrogateescape")).hexdigest()

    def code(self, commit: str) -> str:
        """Equal for commits that build to the same package."""
        if (key := self.files_key(commit)) not in self._codes:
            variant = dataclasses.replace(self.config.variants["head"], ref=commit)
            source = code_of(self.config, variant).source
            assert source is not None
            self._codes[key] = content_sha256(source)
        return self._codes[key]

    def experiment(self, commit: str) -> Experiment:
        """What a run of this commit against itself would be now."""
        config = self._config_of(commit, commit)
        config.allow_same_code = True
        return make_plan(config, uses_gpu(devices_for(config), config)).experiment

    def time(self, before: str, after: str, out: Path, replicates: int | None = None) -> Run:
        """In turns, into a run folder that resumes."""
        config = self._config_of(before, after)
        config.out, config.replicates = str(out), replicates or config.replicates
        with opened(config) as (folder, measure):
            measure()
        return load_run(RunFolder(folder.path))

    def _config_of(self, before: str, after: str) -> Config:
        config = copy.deepcopy(self.config)
        config.variants["base"].ref, config.variants["head"].ref = before, after
        return config


def over_range(config: Config) -> Config:
    """With a candidate for each commit up to `head`'s that holds code of its own."""
    commits = Commits(config, online=not config.dry_run)
    if not commits.later:
        tell("The range's commits are not known yet: `harness prefetch` fetches them.")
        return config
    if len(commits.later) >= MAX_VARIANTS:
        raise InputError(
            f"This range has {len(commits.later)} commits, over the limit of {MAX_VARIANTS - 1}. "
            "Give a shorter one, or use `harness history` or `harness bisect`."
        )
    code = commits.files_key if config.dry_run else commits.code
    seen, chosen = {code(commits.first)}, {}
    for number, commit in enumerate(commits.later, 1):
        if code(commit) in seen and not config.allow_same_code:
            tell(f"Skipping {commits.named(commit)}: an earlier commit holds the same code.")
            continue
        seen.add(code(commit))
        chosen[f"c{number}-{commit[:7]}"] = dataclasses.replace(config.variants["head"], ref=commit)
    if not chosen:
        return config  # Which the plan refuses, as it does any two refs of the same code.
    ranged = dataclasses.replace(config, variants=config.variants | chosen, candidates=[*chosen])
    check(ranged)
    return ranged
