"""The `tokentriage` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO

import click


def _database(*, migrate: bool = True) -> AbstractContextManager[object]:
    from tokentriage.commands.database import database

    return database(migrate=migrate)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="tokentriage")
def main() -> None:
    """A caching proxy for LLM APIs, with savings figures that survive an audit."""
    os.environ["DJANGO_SETTINGS_MODULE"] = "tokentriage.settings"


@main.command()
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", default=8080, type=click.IntRange(0, 65535), help="The port to listen on.")
@click.option("--workers", type=click.IntRange(1, 256), help="Web workers. By default, one for each core, up to four.")
@click.option("--celery/--no-celery", default=True, help="Run Celery's worker and beat too.")
def serve(host: str, port: int, workers: int | None, celery: bool) -> None:
    """Start all that is needed, migrate, and serve."""
    from tokentriage.commands.serve import run

    run(host, port, workers or min(os.cpu_count() or 1, 4), with_celery=celery)


@main.command()
@click.option("--port", default=8081, type=click.IntRange(0, 65535), help="The port to listen on.")
def demo(port: int) -> None:
    """Show the product on a month of generated traffic. No provider key is needed."""
    from tokentriage.commands.demo import run

    run(port)


@main.group()
def keys() -> None:
    """Proxy keys, which SDKs use in place of a provider's key."""


@keys.command("create")
@click.option("--project", default="default", help="The project's slug. It is created if need be.")
@click.option("--name", required=True, help="What the key is for.")
def create_key(project: str, name: str) -> None:
    """Print a new proxy key."""
    with _database():
        from tokentriage.commands import credentials

        click.echo(credentials.create_key(project, name))


@main.group()
def tokens() -> None:
    """Tokens for the REST API."""


@tokens.command("create")
@click.option("--role", required=True, type=click.Choice(["admin", "finance", "reviewer"]), help="What it may do.")
@click.option("--project", help="Limit it to the project with this slug.")
@click.option("--name", default="command line", help="What the token is for.")
def create_token(role: str, project: str | None, name: str) -> None:
    """Print a new REST API token."""
    with _database():
        from tokentriage.commands import credentials

        click.echo(credentials.create_token(role, project, name))


@main.group()
def users() -> None:
    """The people who sign in to the dashboard and the admin."""


@users.command()
@click.argument("name")
def recover(name: str) -> None:
    """Make NAME an active administrator for all projects, with a new password that it asks for."""
    password = click.prompt("New password", hide_input=True, confirmation_prompt=True)
    with _database():
        from tokentriage.commands import credentials

        credentials.recover(name, password)
        click.echo(f"{name} can now sign in, as an administrator for all projects.")


@main.group()
def prices() -> None:
    """Price snapshots."""


@prices.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--confirm", is_flag=True, help="Import rates that look implausible.")
@click.option("--replace-own", is_flag=True, help="Drop own rates that this file does not have.")
@click.option("--dry-run", is_flag=True, help="Only say what would change.")
def import_prices(file: BinaryIO, confirm: bool, replace_own: bool, dry_run: bool) -> None:
    """Import a LiteLLM price list, or a CSV of your rates and discounts, as the new current snapshot."""
    with _database():
        from tokentriage.commands import prices

        prices.import_prices(file, confirmed=confirm, replace_own=replace_own, dry_run=dry_run)


@prices.command()
@click.option("--model", help="Only this model's rows.")
@click.option("--dry-run", is_flag=True, help="Only say what would be added to spend.")
def backfill(model: str | None, dry_run: bool) -> None:
    """Price, under the current snapshot, the rows that had no price."""
    with _database():
        from tokentriage.commands import prices

        prices.backfill(model, dry_run=dry_run)


@main.command()
@click.argument("log", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a report with charts.")
@click.option("--ttl", default=3600, type=click.IntRange(1, 366 * 86400), help="Seconds that an entry is kept.")
@click.option("--scope", default="key", type=click.Choice(["key", "project"]), help="Who shares entries.")
@click.option(
    "--sampled", default="shadow", type=click.Choice(["shadow", "serve"]), help="For repeats that ask for a new draw."
)
@click.option("--share-across-users", is_flag=True, help="One end user's answer may go to another.")
@click.option("--semantic/--no-semantic", default=None, help="By default, it runs on up to 2,000 requests.")
@click.option("--prices", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Rates to use first.")
def simulate(
    log: tuple[Path, ...], ttl: int, scope: str, sampled: str, share_across_users: bool, **options: Any
) -> None:
    """Say what the cache would have done with a log of traffic. No server or provider key is needed.

    LOG is JSON Lines or a JSON array, gzipped or not: {"timestamp", "path", "request", "response"} with an optional
    "key", LiteLLM's standard logging payloads, or OpenAI batch input and output files.
    """
    from cache_app.rules.policy import Policy, SampledMode, Scope
    from tokentriage.commands.simulate import run

    policy = Policy(
        ttl_seconds=ttl, scope=Scope(scope), sampled=SampledMode(sampled), share_across_users=share_across_users
    )
    run(log, policy, **options)


@main.command()
@click.argument("statement", type=click.File("rb"))
def verify(statement: BinaryIO) -> None:
    """Recompute a downloaded JSON statement from the counts and rates inside it. No server is needed."""
    from tokentriage.commands.verify import run

    run(statement.read())


@main.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Write all data to a file. It holds prompts and the means to read stored credentials, so keep it private."""
    with _database():
        from tokentriage.commands.backup import back_up

        click.echo(f"{file} is written. Rows: {back_up(file):,}.")


@main.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Discard the data that this installation has.")
def restore(file: Path, replace: bool) -> None:
    """Load a backup, into the embedded Postgres or the one that TOKENTRIAGE_DATABASE_URL names."""
    with _database():
        from tokentriage.commands import backup

        click.echo(f"{file} is restored. Rows: {backup.restore(file, replace=replace):,}.")


@main.command()
def doctor() -> None:
    """Check the services, the upstreams and risky settings."""
    with _database():
        from tokentriage.commands.doctor import run

        run()


@main.command()
def worker() -> None:
    """Run Celery's worker alone, beside `serve --no-celery` on external servers."""
    from tokentriage.commands.serve import become_celery

    become_celery("worker")


@main.command()
def beat() -> None:
    """Run Celery's beat alone, beside `serve --no-celery` on external servers."""
    from tokentriage.commands.serve import become_celery

    become_celery("beat")


@main.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def manage(arguments: tuple[str, ...]) -> None:
    """Run one of Django's commands, such as changepassword or shell."""
    from django.core.management import execute_from_command_line

    with _database(migrate=arguments[:1] not in (("makemigrations",), ("migrate",), ("showmigrations",), ("check",))):
        execute_from_command_line(["tokentriage manage", *arguments])
