"""What the demo's people did during its month: the set-up, a change of prices, labelling and budgets."""

from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

import msgspec
from django.conf import settings
from django.contrib.auth.models import User

from cache_app.models import Project, ProxyKey, Rule, Upstream
from cache_app.models.rules import USUAL_CALIBRATION
from cache_app.rules.template import Template
from evidence_app.calibration import licensing, review
from evidence_app.calibration.windows import Subject
from evidence_app.models import Repricing
from evidence_app.opportunities import analysis
from evidence_app.opportunities.replay import Event, Text
from evidence_app.opportunities.template_search import templates_in
from evidence_app.repricing import activation
from pricing_app.models import Activation
from pricing_app.snapshots import snapshot_store
from pricing_app.snapshots.snapshot_import import draft_of
from tokentriage.demo import help_centre
from tokentriage.demo.traffic import DAYS, Request, answer_to
from tokentriage.models import Membership, Role

_LABELLER = "generated for the demo"
_AGREED_RATES = b"provider,model,input_per_mtok,output_per_mtok\nopenai,gpt-4o,2.00,8.00\n"


def set_up(requests: list[Request]) -> dict[tuple[str, str], str]:
    """Creates the users, projects, rules and keys. Returns each key's secret, by project and name."""
    Activation.objects.update(activated_at=datetime.now(UTC) - timedelta(days=DAYS + 1))
    for role in Role:
        Membership.objects.create(user=User.objects.create_user(f"demo-{role}"), role=role)
    Upstream.objects.create(name="in-house", base_url=settings.ENVIRONMENT.openai_base_url)
    projects = {slug: Project.objects.create(slug=slug) for slug in sorted({request.project for request in requests})}
    daily = partial(Rule.objects.create, ttl_seconds=86400)
    calibrated = partial(daily, calibration=USUAL_CALIBRATION)
    calibrated(name="Support bot", project=projects["support"], model="gpt-*", scope="project", semantic="licensed")
    calibrated(name="Billing assistant", project=projects["billing"], semantic="serve")
    daily(name="Product descriptions", project=projects["catalogue"], model="gpt-4.1", exact="shadow", semantic="off")
    Rule.objects.create(name="Marketing", project=projects["marketing"], semantic="off")
    names = sorted({(request.project, request.key) for request in requests})
    secrets = {(slug, name): ProxyKey(project=projects[slug], name=name).issue() for slug, name in names}
    widget = ProxyKey.objects.get(name=help_centre.WIDGET)
    template = asdict(_template_of([request for request in requests if request.key == widget.name][:40]))
    calibrated(name="Help widget", key=widget, project=widget.project, semantic="licensed", **template)
    return secrets


def _template_of(requests: list[Request]) -> Template:
    """Finds it as Opportunities does. The agent's is left there for the visitor to try."""
    texts = [Text(request.path, b"", (), msgspec.json.encode(request.body), "", 0) for request in requests]
    return next(templates_in([Event(0, 0, 0, text.body, None, text=text) for text in texts]))[0]


def set_budgets() -> None:
    """Sets budgets. It runs after the traffic, because a budget counts a request on the day that it is really sent."""
    Project.objects.filter(slug="catalogue").update(budget_usd=5, budget_period="month")
    ProxyKey.objects.filter(name="nightly job").update(budget_usd=Decimal("0.5"), budget_period="day")


def find_opportunities() -> None:
    """Analyses the traffic now. The background task may have seen half of it, and be pausing."""
    for project_id, state in analysis.outdated():
        analysis.analyse(project_id, state)


def change_prices(at: float) -> None:
    activation.request(draft_of(_AGREED_RATES).save("agreed-rates.csv", "the demo"), "the demo")
    activation.finish_all()
    moment = datetime.fromtimestamp(at, UTC)
    Activation.objects.filter(snapshot_id=snapshot_store.current().snapshot_id).update(activated_at=moment)
    Repricing.objects.update(activated_at=moment)


def label(slug: str, leave: int = 0) -> None:
    """Labels pairs until there is a licence, or until it is about `leave` labels away."""
    rule = Rule.objects.get(project__slug=slug)
    subject = Subject(rule, rule.home_project_id or 0)
    while pair := review.next_pair(subject, _LABELLER):
        review.label(pair, answer_to(pair.question) == answer_to(pair.cached_question), _LABELLER)
        labelled = subject.window()
        test = labelled and labelled.result.in_progress
        if not labelled or not test or labelled.result.licensed or (test.labels_to_go or 0) <= leave:
            break
    licensing.recalibrate(subject)
