"""The manual's links and cited paths exist."""

import re

import pytest

from tests.docs.manual import MANUAL_PAGES, ROOT, Page

PAGES = [*MANUAL_PAGES, Page(ROOT / "CHANGELOG.md"), Page(ROOT / "models/README.md")]
REPOSITORY_PATH = re.compile(
    r"(?<![\w/.-])((benchmarks|churnviz|docs|examples|pages|tests)/[\w/.-]*|[\w/]+\.py\b)"
)


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_to_existing_files_and_headings(page):
    for target in page.link_targets:
        name, _, anchor = target.partition("#")
        path = page.path.parent / name if name else page.path
        assert target.startswith("https://") or path.exists(), target
        assert target.startswith("https://") or not anchor or anchor in Page(path).anchors, target


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=str)
def test_cited_paths_exist(page):
    code = "\n".join([*page.code_spans, *page.get_code_blocks("sh")])
    paths = {match[1] for match in REPOSITORY_PATH.finditer(code)}
    if page.path.name == "architecture.md":  # Elsewhere, `data/` is not the package.
        paths |= {span for span in page.code_spans if span.endswith("/")} - {"runs/"}
    assert not {
        p for p in paths if not (ROOT / p).exists() and not (ROOT / "churnviz" / p).exists()
    }


def test_readme_links_to_every_page():
    readme, *pages = MANUAL_PAGES
    assert set(map(str, pages)) <= set(readme.link_targets)


def test_pages_that_the_source_cites_exist():
    sources = [*ROOT.glob("churnviz/**/*.py"), *ROOT.glob("benchmarks/*.py")]
    cited = {name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert cited and cited <= set(map(str, MANUAL_PAGES))
