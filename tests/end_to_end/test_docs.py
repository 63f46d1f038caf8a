"""The manual's examples run, and print what it shows. In that, three dots stand for any text."""

import doctest
import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from servers import Minio

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE

plt.switch_backend("agg")


def name_of(page):
    return str(page.relative_to(ROOT))


def with_sorted_indexes(text):
    """xarray's releases print a Dataset's indexes in different orders."""
    return re.sub(
        r"(?m)(^  \* .*\n)+", lambda lines: "".join(sorted(lines[0].splitlines(True))), text
    )


@pytest.fixture
def bucket(tmp_path, need, monkeypatch):
    need(shutil.which("minio"), "the S3 tests need MinIO")
    with Minio(tmp_path / "s3") as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.options["endpoint_url"])
        # fsspec would otherwise reuse a client of another endpoint.
        monkeypatch.setattr("s3fs.S3FileSystem.cachable", False)
        yield


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=name_of
)
def test_examples_run_and_print_what_is_shown(page, cli, request, capsys):
    examples = EXAMPLE.findall(page.read_text())
    whole = "".join(code for code, _ in examples)
    if "fracdask-demo" in whole:
        assert cli("demo")[0] == 0
    if "s3://" in whole:
        request.getfixturevalue("bucket")
    for folder in set(re.findall(r"(haxby|airway|pbmc68k)/", whole)):
        Path(folder).symlink_to(request.getfixturevalue("data") / folder)

    names = {"__name__": "__main__"}
    for code, shown in examples:
        exec(code, names)
        printed = with_sorted_indexes(capsys.readouterr().out)
        assert doctest.OutputChecker().check_output(shown, printed, LOOSELY), printed
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
