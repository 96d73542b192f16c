import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.manual import PAGES, ROOT, parse_page


def list_link_targets(page):
    inline = (child for token in parse_page(page) for child in token.children or ())
    addresses = (urlsplit(each.attrGet("href") or each.attrGet("src") or "") for each in inline)
    return [url for url in addresses if not url.scheme and (url.path or url.fragment)]


def list_anchors(page):
    """Return the anchors that GitHub derives from the headings of `page`."""
    parsed = parse_page(page)
    titles = (parsed[n + 1].content for n, each in enumerate(parsed) if each.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


def resolve_link(page, url):
    return ((ROOT / page).parent / (unquote(url.path) or Path(page).name)).resolve()


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_resolves(page):
    def is_valid_link(url):
        path = resolve_link(page, url)
        return path.exists() and (not url.fragment or url.fragment in list_anchors(path))

    assert [url.geturl() for url in list_link_targets(page) if not is_valid_link(url)] == []


def test_the_readme_links_to_every_page():
    linked = {resolve_link("README.md", url) for url in list_link_targets("README.md")}
    assert {ROOT / page for page in PAGES if page.startswith("docs/")} - linked == set()
