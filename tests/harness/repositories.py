import shutil

from harness.assets.git import git


class Repository:
    """A git repository that builds as structured-data-models does."""

    PROJECT = (
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        '[tool.hatch.build.targets.wheel]\npackages = ["sdm"]\n'
        '[project]\nname = "structured-data-models"\nversion = "0.3.0"\n'
    )

    def __init__(self, path, package=None):
        self.path = path
        (path / "sdm").mkdir(parents=True)
        (path / "sdm" / "__init__.py").touch()
        if package:
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(package, path / "sdm", ignore=ignore, dirs_exist_ok=True)
        git(path, "init", "-q", "-b", "main")
        git(path, "config", "user.name", "test")
        git(path, "config", "user.email", "test@example.org")
        self.commit({"pyproject.toml": self.PROJECT})

    def commit(self, files, subject="change"):
        for name, text in files.items():
            (self.path / name).write_text(text)
        git(self.path, "add", "-A")
        git(self.path, "commit", "-q", "-m", subject)
        return git(self.path, "rev-parse", "HEAD")

    def branch(self, name, files):
        git(self.path, "checkout", "-q", "-b", name)
        commit = self.commit(files)
        git(self.path, "checkout", "-q", "main")
        return commit
