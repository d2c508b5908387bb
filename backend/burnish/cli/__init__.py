"""The `burnish` command."""

from burnish.cli.entry_point import main

__all__ = ["main"]
