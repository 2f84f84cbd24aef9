"""A new installation: its administrator, its empty pages, and its first requests."""

import itertools
import re
import subprocess
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from tests.support import replies
from tests.support.clouds import conversation
from tests.support.environment import eventually
from tests.support.product import question, status

PASSWORD = "a long enough phrase"
MARKUP = '<img src="/x" onerror="document.title=1"><b>bold</b>'


@pytest.fixture(scope="module")
def installation(chromium, tmp_path_factory, template):
    """With an administrator, made through the printed link."""
    with template.product(tmp_path_factory.mktemp("first-run"), EMBEDDER="minilm") as product:
        product.set_up_link = re.search(r"Create the admin (\S+)", product.start().log)[1]
        with chromium.new_page() as page:
            page.goto(product.set_up_link)
            page.get_by_label("Username").fill("owner")
            for field in page.get_by_label("Password").all():
                field.fill(PASSWORD)
            page.get_by_role("button", name="Create and sign in").click()
            expect(page.get_by_role("heading", level=1)).to_have_text("Send a first request")
        yield product
    assert "Traceback" not in product.log, product.log


def log_in(person, password=PASSWORD, name="owner"):
    person.page.get_by_label("Username").fill(name)
    person.page.get_by_label("Password").fill(password)
    person.press("Sign in")


@pytest.fixture
def owner(visitor, installation):
    person = visitor(installation)
    person.open()
    log_in(person)
    return person


def test_logging_in_leads_to_the_page_asked_for_and_logging_out_ends_it(visitor, installation):
    person = visitor(installation)
    assert person.status_of(installation.set_up_link) == 404
    page = person.open("prices")
    log_in(person, "not the password")
    expect(page.get_by_role("alert")).to_contain_text("correct username and password")
    assert person.flaws() == []
    log_in(person)
    expect(page.get_by_role("heading", level=1)).to_have_text("Prices")
    page.locator(".account summary").click()
    person.press("Sign out")
    assert person.status_of("prices") == 302


def test_empty_pages_say_what_comes_next(owner, installation):
    expect(owner.page.locator("pre")).to_contain_text([f"{installation.url}/v1", installation.url, "curl"])
    assert owner.flaws() == []
    for path in ("requests", "upstreams", "opportunities", "evidence", "review", "statements", "entries"):
        expect(owner.open(path).locator(".empty")).to_be_visible()


def test_a_shadow_rule_is_turned_on_and_an_entry_is_purged(owner, installation, provider):
    tenant = installation.tenant()
    tenant.rule(name="Trial", exact="shadow", semantic="off")
    assert [status(tenant.send()) for _ in range(2)] == ["miss", "would_hit"]
    tenant.stats(2)
    page = owner.open(f"./?project={tenant.project}")
    expect(owner.card("savings")).to_contain_text("Not measured: the cache is in shadow")

    owner.open("rules")
    # 1,200 tokens at $0.15 a million and 350 at $0.60.
    expect(page.locator("main")).to_contain_text("would have answered 1 from the cache, and saved $0.00039")
    owner.press("Start serving")
    eventually(lambda: status(tenant.send()) == "hit")

    owner.open(f"entries?project={tenant.project}")
    owner.press("Purge all that match")
    expect(page.get_by_role("status")).to_have_text("Purged 1 entry.")
    assert status(tenant.send()) == "miss"


def test_markup_in_prompts_answers_and_tags_stays_text(owner, installation, provider):
    tenant = installation.with_embedder().tenant()
    rule = tenant.rule(semantic="shadow", calibration={"target": 0.95, "confidence": 0.95})
    provider.will(replies.chat(MARKUP))
    first = tenant.send(question(f"What does {MARKUP} do?"), headers={"x-tt-tags": "<b>tag</b>"})
    openings = iter(["Please, what", "So what", "And what", "Now what", "Well, what", "But what"] * 50)

    def has_a_pair():
        provider.will(replies.chat(MARKUP))
        installation.row(tenant.send(question(f"{next(openings)} does {MARKUP} do?")))
        return owner.status_of(f"api/v1/review/next?rule={rule['id']}") == 200

    eventually(has_a_pair)
    row = installation.row(first)["id"]
    for path, texts in {
        f"review/{rule['id']}/{tenant.project}/semantic": dict.fromkeys(("#question", "#cached-question", "#answer"), MARKUP),
        f"entries/{row}": {"pre": "<b>bold</b>"},
        f"requests/{row}": {".details": "<b>tag</b>"},
        f"./?project={tenant.project}": {"[data-fragment*=tag]": "<b>tag</b>"},
    }.items():  # fmt: skip
        page = owner.open(path)
        for place, text in texts.items():
            expect(page.locator(place)).to_contain_text(text)
            expect(page.locator(place).locator("img, b")).to_have_count(0)
    assert "script-src 'self';" in page.request.get("review").headers["content-security-policy"]


def test_a_reviewer_is_limited_to_a_project_and_an_operator_makes_them_an_administrator(owner, visitor, installation):
    slug, page = installation.tenant().project, owner.open("admin/auth/user/add/")
    page.locator("#id_username").fill("rita")
    for field in page.locator("[type=password]").all():
        field.fill(PASSWORD)
    page.get_by_label("Role:").first.select_option("reviewer")
    expect(page.get_by_label("Projects:").first.locator(":checked")).to_have_text("All projects")
    page.get_by_label("Projects:").first.select_option(label=["All projects", slug])
    owner.press("Save")
    expect(page.get_by_label("Projects:").first.locator(":checked")).to_have_text(slug)

    rita = visitor(installation)
    rita.open()
    log_in(rita, name="rita")
    assert [project["slug"] for project in rita.page.request.get("api/v1/projects").json()["results"]] == [slug]

    command, typed = [*installation.program, "users", "recover", "rita"], b"another long phrase\n" * 2
    # In a session of its own it has no terminal, and so reads the password from its input.
    subprocess.run(command, env=installation.environment, input=typed, check=True, start_new_session=True)
    rita.open()
    log_in(rita, "another long phrase", "rita")
    assert rita.status_of("admin/auth/user/") == 200


def test_an_upstream_added_with_a_fallback_shows_its_failures(owner, installation, provider):
    def add(name, **fields):
        page = owner.open("admin/cache_app/upstream/add/")
        page.get_by_label("Format").select_option(label="Amazon Bedrock")
        for label, value in ({"Name:": name, "Base URL": provider.url, "API key:": "AKID:secret"} | fields).items():
            page.get_by_label(label, exact=label.endswith(":")).fill(value)
        owner.press("Save")
        return page

    expect(add("west").get_by_text("A signature needs the region")).to_be_visible()
    add("west", Region="us-west-2")
    add("east", Region="us-east-1", Fallbacks="west", Models='{"support": "us.amazon.nova-pro-v1:0"}')
    tenant = installation.tenant()
    tenant.send(conversation("One"), "/u/east/model/support/converse")
    provider.will({"message": "Slow down."}, status=429)
    moved = tenant.send(conversation("Two"), "/u/east/model/support/converse")
    installation.row(tenant.send(path="/v1/vector_stores"))

    page = owner.open(f"upstreams?project={tenant.project}")
    expect(page.get_by_role("row", name=re.compile("^east"))).to_contain_text("50.0%")
    expect(page.get_by_role("row", name="vector_stores")).to_contain_text(tenant.project)
    assert owner.flaws() == []
    page = owner.open(f"requests/{moved.headers['x-tt-request-id']}")
    expect(page.get_by_text("It went to west after east failed.")).to_be_visible()
    expect(page.get_by_text("east: status 429")).to_be_visible()
    expect(owner.open("./?connect").get_by_text("/u/west").first).to_be_visible()


def test_a_contract_is_refused_then_previewed_activated_looked_up_and_rolled_back(owner, installation):
    tenant = installation.tenant()
    tenant.send(question("Before the contract?"))
    tenant.stats(requests=1)
    page = owner.open("prices")
    page.get_by_label("Percent off list").fill("110")
    page.get_by_label("First day").fill("2027-01-01")
    owner.press("Preview the contract")
    expect(page.get_by_role("alert")).to_contain_text("from 0 to 100")
    page.get_by_label("Percent off list").fill("10")
    owner.press("Preview the contract")
    expect(page.get_by_role("region", name="Effect on cost")).to_contain_text("gpt-4o-mini")
    first = page.get_by_role("region", name="Rates that differ").locator("tbody tr").first
    expect(first).to_contain_text(re.compile(r"10% off list, from 2027-01-01.*input \$0.15 → \$0.135"))
    assert not owner.flaws()

    def cost(text):
        return installation.row(tenant.send(question(text)))["cost"]["usd"]

    assert cost("While it is only previewed?") == Decimal("0.00039")
    owner.press("Activate")
    numbers = itertools.count()
    eventually(lambda: cost(f"Under the contract, {next(numbers)}?") == Decimal("0.000351"))
    owner.open("prices")
    page.get_by_label("Model or deployment").fill("gpt-4o-mini")
    owner.press("Look up")
    expect(page.get_by_role("region", name="Rates in force")).to_contain_text("$0.135")
    assert not owner.flaws()
    owner.follow("Roll back…")
    owner.press("Activate")
    expect(owner.open("prices").get_by_text("Every call is priced at list.")).to_be_visible()
