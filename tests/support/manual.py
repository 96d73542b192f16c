"""The project's Markdown pages, parsed."""

from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "client/*.md", "docs/*.md")
    for path in ROOT.glob(pattern)
)


def parse_page(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def list_code_blocks(page, *languages):
    """Return the fenced blocks of `page` in `languages`, in order."""
    return [each for each in parse_page(page) if each.type == "fence" and each.info in languages]
