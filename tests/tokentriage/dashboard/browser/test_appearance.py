"""Every full page passes axe-core, fits its screen, and says that it is a demo."""

import pytest
from playwright.sync_api import expect

from tests.support.browsing import PHONE

PAGES = ["./", "./?connect", "upstreams", "opportunities", "evidence", "review", "statements", "prices", "prices/2?search=gpt-4o-mini", "prices/1", "prices/backfill", "rules", "admin/"]  # fmt: skip
LISTS = ["requests?status=miss&tag=alerts", "entries?project=billing"]


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["light laptop", "dark phone"])
def test_no_page_has_a_serious_flaw(signed_in, screen):
    admin = signed_in("admin", **screen)
    flaws = {}

    def look():
        expect(admin.page.get_by_text("This is a demo.")).to_be_visible()
        flaws[admin.page.url] = admin.flaws()

    for path in PAGES + LISTS:
        page = admin.open(path)
        look()
        if path in LISTS:
            with page.expect_navigation():
                page.locator("tbody a").first.click()
            look()
    assert not {url: found for url, found in flaws.items() if found}
