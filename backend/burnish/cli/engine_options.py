"""The flags that the registered engines declare."""

import argparse
from typing import Any

import msgspec

from burnish.engines.registry import ENGINES
from burnish.errors import InputError


def add_engine_options(command: argparse.ArgumentParser) -> None:
    """Each flag's value is None unless it is given."""
    for spec in ENGINES:
        group = command.add_argument_group(f"with --engine {spec.name}")
        for option in spec.options:
            keywords: dict[str, Any] = {"action": "store_true", "default": None}
            description = option.description
            if option.value_type is not bool:
                choices = [value for value, _, _ in option.choices] or None
                keywords = {"type": option.value_type, "choices": choices, "metavar": option.metavar}
                if (default := spec.get_default(option)) is not None:
                    description += f" (default: {default})"
            group.add_argument(option.flag, help=description.replace("%", "%%"), **keywords)


def parse_engine_settings(options: argparse.Namespace) -> msgspec.Struct:
    """Raises InputError for a flag of another engine than `options.engine`."""
    values = {}
    for spec in ENGINES:
        for option in spec.options:
            if (value := getattr(options, option.name)) is not None:
                if spec.name != options.engine:
                    raise InputError(f"{option.flag} goes with --engine {spec.name}.")
                values[option.name] = value
    return ENGINES.get_spec(options.engine).make_settings(**values)
