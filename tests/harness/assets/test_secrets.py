"""A token in a URL reaches git, and nothing that is shown or stored."""

import pytest

from harness.assets.git import git
from harness.errors import redact
from tests.harness.assets.loopback import Loopback
from tests.harness.repositories import Repository

TOKEN = "t0ps3cret"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:secret@example.org/x.git", "https://example.org/x.git"),
        ("from 'https://token@example.org/x': no", "from 'https://example.org/x': no"),
        ("https://me:p@ss/word@example.org/x", "https://example.org/x"),
        ("https://example.org/x.git?private_token=abc.", "https://example.org/x.git."),
        ("pkg @ git+https://me:secret@example.org/x@v1", "pkg @ git+https://example.org/x@v1"),
        ("ssh://git@example.org:22/x.git", "ssh://git@example.org:22/x.git"),
    ],
)
def test_redaction(text, shown):
    assert redact(text) == shown


def places_with_the_token(lab):
    files = [path for path in lab.folder.rglob("*") if path.name != "journal.jsonl"]
    stored = [
        p for p in files if TOKEN in p.name or (p.is_file() and TOKEN.encode() in p.read_bytes())
    ]
    return stored + ["output"] * (TOKEN in lab.output)


@pytest.mark.parametrize("credentials", [f"me:{TOKEN}", TOKEN])
def test_no_command_shows_or_stores_it(lab, credentials):
    lab.tables("a")
    repo = Repository(lab.folder / "repo")
    repo.commit({"sdm/__init__.py": "SHIFT = 1"})
    git(repo.path, "update-server-info")
    with Loopback() as server:
        store = repo.path / ".git"
        for file in filter(lambda path: path.is_file(), store.rglob("*")):
            server.files[f"/model.git/{file.relative_to(store)}"] = file.read_bytes()
        url = server.url.replace("//", f"//{credentials}@")
        proxy = f"variants.head.env.MY_VARIABLE={url}"
        for status, command, place, *words in [
            (2, "compare", "absent.git", "main~1", "main"),
            (2, "compare", "model.git", "main", "absent"),
            (2, "compare", "model.git", "main", "main", f"variants.head.repoo={url}"),
            (0, "compare", "model.git", "main~1", "main", "dry_run=true"),
            (1, "compare", "model.git", "main~1", "main", proxy),
            (0, "history", "model.git", "main~1..main", f"out={lab.folder / 'history'}"),
        ]:
            assert lab.on_refs(command, f"{url}/{place}", *words) == status, lab.output
            assert places_with_the_token(lab) == []
        assert lab.harness("compare", "--repo", url, "main", "x", "--cfg", "job") == 0
        assert (server.url in lab.stdout, TOKEN in lab.stdout) == (True, False)
