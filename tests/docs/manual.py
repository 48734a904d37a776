"""Extracts code blocks, code spans, links and headings from Markdown pages."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.relative_to(ROOT).as_posix()

    @cached_property
    def tokens(self):
        blocks = MarkdownIt().enable("table").parse(self.path.read_text())
        return [token for block in blocks for token in (block, *(block.children or ()))]

    @property
    def code_spans(self):
        return [token.content for token in self.tokens if token.type == "code_inline"]

    @property
    def link_targets(self):
        return [t.attrs[key] for t in self.tokens for key in ("href", "src") if key in t.attrs]

    @property
    def anchors(self):
        """The fragment that GitHub gives each heading."""
        return {
            re.sub(r"[^\w -]", "", self.tokens[index + 1].content.lower()).replace(" ", "-")
            for index, token in enumerate(self.tokens)
            if token.type == "heading_open"
        }

    def get_code_blocks(self, *languages):
        return [t.content for t in self.tokens if t.type == "fence" and t.info in languages]


MANUAL_PAGES = [Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
RELEASED_PAGES = [Page(path) for path in sorted(ROOT.glob("tests/released/docs-*.md"))]
"""The code that each release's manual showed. It must keep working."""
ALL_PAGES = MANUAL_PAGES + RELEASED_PAGES
