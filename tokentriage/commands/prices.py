"""`prices import` and `prices backfill`: each says what it would change, and then does it."""

import sys
from pathlib import Path
from typing import Any, BinaryIO

import click

from evidence_app.ledger.selection import Selection
from evidence_app.repricing import previews, unpriced
from pricing_app.core.money import as_read, display, read_exact_json
from pricing_app.importers import PriceFileError
from pricing_app.importers.detect import MAX_FILE_BYTES
from pricing_app.snapshots.snapshot_import import Draft, ImplausibleRatesError
from tokentriage.actions import prices
from tokentriage.auth import audit
from tokentriage.auth.audit import COMMAND_LINE
from tokentriage.templatetags.figures import exact_usd, rate, signed_usd, terms, usd, words

_MAX_MODELS_SHOWN, _MAX_RATES_SHOWN = 20, 6
_DRY_RUN = "This was a dry run. Nothing was changed."


def import_prices(file: BinaryIO, *, confirmed: bool, replace_own: bool, dry_run: bool = False) -> None:
    draft, confirmed = _read(file.read(MAX_FILE_BYTES + 1), confirmed=confirmed, replace_own=replace_own)
    _show_preview(draft, in_full=dry_run)
    for warning in prices.unmatched_providers(draft.given):
        click.echo(warning, err=True)
    if dry_run:
        click.echo(_DRY_RUN)
        return
    file_name = Path(str(getattr(file, "name", ""))).name
    snapshot = prices.import_prices(draft, file_name, COMMAND_LINE, confirmed=confirmed, replace_own=replace_own)
    if not (requested := prices.activate_and_wait(snapshot, COMMAND_LINE)):
        click.echo(f"{snapshot.name} is current, and already has these prices.")
        return
    click.echo(f"{snapshot.name} is current. Models in the file: {len(draft.given):,}.")
    if not draft.given[0].own and (carried := sum(bool(card.carried_from) for card in draft.cards)):
        click.echo(f"Models that have left the list and keep their last price: {carried:,}.")
    explanation = read_exact_json(bytes(requested.explanation or b""))
    if explanation["models"]:
        click.echo(f"Spend is unchanged. Savings, on the {explanation['summary']}:")
    _show_savings(explanation)
    if priceable := sum(model["priceable_rows"] for model in unpriced.unpriced_models(Selection())):
        click.echo(f"Rows that had no price and now could: {priceable:,}. 'tokentriage prices backfill' prices them.")


def backfill(model: str | None, *, dry_run: bool) -> None:
    preview = as_read(previews.of_backfill(model))
    for line in preview["charges"]:
        each = (
            f"{exact_usd(line['usd_per_mtok'])} a million"
            if "usd_per_mtok" in line
            else exact_usd(line["usd_per_call"])
        )
        counted = f"{line['count']:,} {words(line['item'])}"
        click.echo(f"  {line['provider']}/{line['model']}: {counted} at {each}: {display(line['usd'])}")
    click.echo(f"Calls to price: {preview['rows']:,}. They add {display(preview['added_spend']['usd'])} to spend.")
    if dry_run:
        click.echo(_DRY_RUN)
        return
    audit.record(COMMAND_LINE, "priced", f"unpriced rows of {model or 'all models'}")
    click.echo(f"Rows priced: {unpriced.backfill(model):,}")


def _read(content: bytes, *, confirmed: bool, replace_own: bool) -> tuple[Draft, bool]:
    try:
        return prices.read_prices(content, confirmed=confirmed, replace_own=replace_own), confirmed
    except ImplausibleRatesError as error:
        if sys.stdin.isatty() and click.confirm(f"{error}\nImport them anyway?"):
            return _read(content, confirmed=True, replace_own=replace_own)
        raise click.ClickException(f"{error}\nNothing was imported. If they are right, add --confirm.") from error
    except PriceFileError as error:
        raise click.ClickException(f"{error}\nNothing was imported.") from error


def _show_preview(draft: Draft, *, in_full: bool) -> None:
    changed, effect = prices.preview(draft.current, draft.prices)
    effect = as_read(effect)
    click.echo("Rates, for a million tokens:" if changed else "No rate changes.")
    for change in changed if in_full else changed[:_MAX_MODELS_SHOWN]:
        shown = change.rates if in_full else change.rates[:_MAX_RATES_SHOWN]
        moves = [f"{words(one.rate)} {rate(one.before, one.unit)} → {rate(one.after, one.unit)}" for one in shown]
        moves += ["…"] * (len(shown) < len(change.rates))
        note = f" ({note})" if (note := terms(change.card)) else ""
        click.echo(f"  {change.card.provider}/{change.card.model}{note}: {'; '.join(moves)}")
    if len(changed) > _MAX_MODELS_SHOWN and not in_full:
        click.echo(f"  And {len(changed) - _MAX_MODELS_SHOWN:,} more. --dry-run lists them all.")
    for cost in (effect["cost"], *effect["cost_later"]):
        if cost["models"]:
            click.echo(f"Calls would have cost, on the {cost['summary']}:")
        for line in cost["models"]:
            move = f"{usd(line['before']['usd'])} to {usd(line['after']['usd'])} ({signed_usd(line['change']['usd'])})"
            click.echo(f"  {line['model']}: {move}; calls: {line['calls']:,}")
    if effect["savings"] and effect["savings"]["models"]:
        click.echo(f"Savings of the last {previews.DAYS} days:")
        _show_savings(effect["savings"])


def _show_savings(explanation: dict[str, Any]) -> None:
    for model in explanation["models"]:
        licensed, shadow = (
            " to ".join(display(model[name][side]["usd"]) for side in ("before", "after"))
            for name in ("savings", "shadow_savings")
        )
        click.echo(f"  {model['model']}: licensed {licensed}; shadow {shadow}")
