"""Writes the reference's tables of commands and variables from the code: `python -m tests.docs.reference`."""

import re
from pathlib import Path

import click

from tests.docs.manual import ROOT
from tokentriage.cli import main
from tokentriage.runtime.environment import Environment

PAGE = ROOT / "docs" / "reference.md"


def _commands(group, prefix=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from _commands(command, f"{prefix}{name} ")
            continue
        arguments = [given.name.upper() for given in command.params if isinstance(given, click.Argument)]
        options = [_option(given) for given in command.params if isinstance(given, click.Option)]
        usage = " ".join([prefix + name, *arguments])
        yield f"`{usage}`", "<br>".join([" ".join(command.help.split("\n\n")[0].split()), *options])


def _option(option):
    notes = [option.help]
    if isinstance(option.type, click.Choice):
        notes.append(f"One of {', '.join(option.type.choices)}.")
    if option.required:
        notes.append("Required.")
    elif type(option.default) in (str, int):
        notes.append(f"Default: `{option.default}`.")
    return f"`{' / '.join(option.opts + option.secondary_opts)}`: {' '.join(filter(None, notes))}"


def _variables():
    for name, field in Environment.variables().items():
        is_shown = field.default and not isinstance(field.default, Path)  # A folder's default depends on the user.
        yield f"`{name}`", f"`{field.default}`" if is_shown else "", field.metadata["doc"]


def _table(headings, rows):
    lines = [f"| {' | '.join(cells)} |\n" for cells in (headings, *rows)]
    return "".join([lines[0], "|---" * len(headings) + "|\n", *lines[1:]])


def up_to_date():
    tables = {
        "commands": _table(("Command", "Does"), _commands(main)),
        "variables": _table(("Variable", "Default", "Meaning"), _variables()),
    }
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n\n{tables[found[1]]}\n<!-- end -->",
        PAGE.read_text(),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(up_to_date())
