"""The names that users' programs and files depend on. tests/data/compat/interface.json holds those of release 0.2."""

import argparse
import inspect
import json
import pkgutil
from pathlib import Path

import msgspec
import pytest
from safetensors.torch import load

from burnish.cli.parser import make_parser
from burnish.models.networks import Networks

RELEASED = json.loads((Path(__file__).parents[1] / "data/compat/interface.json").read_text())


def describe_commands():
    (subparsers,) = (action for action in make_parser()._actions if isinstance(action, argparse._SubParsersAction))
    return {
        name: {
            " ".join(action.option_strings) or f"positional {index}": [action.nargs, list(action.choices or [])]
            for index, action in enumerate(parser._actions)
        }
        for name, parser in subparsers.choices.items()
    }


def describe_parameters(name):
    return [
        [parameter.name, parameter.kind.name, repr(parameter.default)]
        for parameter in inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    ]


def describe_struct(name):
    struct_type = pkgutil.resolve_name(name)
    fields = [[field.name, field.encode_name] for field in msgspec.structs.fields(struct_type)]
    return {"tag": struct_type.__struct_config__.tag, "fields": fields}


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_command_keeps_its_flags_and_choices(command):
    actual = describe_commands()[command]
    for flag, (nargs, choices) in RELEASED["commands"][command].items():
        assert actual[flag][0] == nargs
        assert set(choices) <= set(actual[flag][1])


@pytest.mark.parametrize("name", RELEASED["functions"])
def test_function_keeps_its_parameters_and_defaults(name):
    expected = RELEASED["functions"][name]
    assert describe_parameters(name)[: len(expected)] == expected


@pytest.mark.parametrize("name", RELEASED["structs"])
def test_struct_keeps_its_wire_tag_and_field_order(name):
    actual = describe_struct(name)
    expected = RELEASED["structs"][name]
    assert actual["tag"] == expected["tag"]
    assert actual["fields"][: len(expected["fields"])] == expected["fields"]


def test_documented_names_can_be_imported():
    for name in RELEASED["names"]:
        assert pkgutil.resolve_name(name)


def test_saved_weights_keep_the_keys_of_format_1():
    assert load(Networks().to_bytes()).keys() >= set(RELEASED["weight_keys"])
