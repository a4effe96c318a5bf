from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, anchors, links


def targets(page):
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            yield (page.parent / unquote(link.path)).resolve() if link.path else page, unquote(link.fragment)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, heading in targets(page):
        assert path.exists()
        assert not heading or heading in anchors(path), path


def test_every_page_is_linked_from_another():
    linked = {path for page in PAGES for path, _ in targets(page) if path != page}
    assert set(PAGES[1:]) <= linked
