#!/usr/bin/env python3
"""Runs a `tokentriage` command, or else one of Django's own."""

import sys

from tokentriage.cli import main

if __name__ == "__main__":
    arguments = sys.argv[1:]
    is_ours = not arguments or arguments[0] in main.commands or arguments[0].startswith("-")
    main(arguments if is_ours else ["manage", *arguments])
