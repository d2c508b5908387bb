"""How an engine or a renderer describes itself to the API, the command line and Blender. Light to import."""

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from burnish.catalog import ModelSpec
from burnish.errors import InputError
from burnish.validation import check_choice


@dataclass(frozen=True)
class Option:
    """One field of a settings type, as a command-line flag and a Blender property."""

    name: str  # of the field; the flag is --name, with hyphens
    label: str
    description: str  # the tooltip, and the flag's help
    value_type: type = str  # bool, int, float or str
    choices: Sequence[tuple[str, str, str]] = ()  # (value, label, description). Blender stores the index: only append
    value_range: tuple[float, float] | None = None  # of a slider in Blender
    metavar: str | None = None
    is_label_implied: bool = False  # a result's history names the chosen value without the label
    is_preference: bool = False  # describes the machine, so Blender keeps it in the preferences and not in the scene
    property_name: str = ""  # in Blender; by default, the plug-in's name, an underscore, and `name`
    property_type: type | None = None  # in Blender; by default, `value_type`

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"


@dataclass(frozen=True)
class PluginSpec:
    """Its module must import without torch, on Python 3.11.

    Callers fill in these fields of `settings_type` if it has them: `checkpoint`, and for a renderer `references` and
    `seed`. Every field needs a default.
    """

    name: str
    label: str
    description: str
    settings_type: type[msgspec.Struct]
    factory: str  # "module:callable", imported when a job needs it
    options: Sequence[Option] = ()
    model: ModelSpec | None = None  # a pretrained checkpoint to download
    describe_settings: Callable[[Any], object] | None = None  # overrides `describe_for_fingerprint`

    def has_field(self, name: str) -> bool:
        return name in self.settings_type.__struct_fields__

    def get_default(self, option: Option) -> Any:  # noqa: ANN401
        return getattr(self.settings_type(), option.name)

    def get_property_name(self, option: Option) -> str:
        return option.property_name or f"{self.name}_{option.name}"

    def make_settings(self, **values: object) -> Any:  # noqa: ANN401
        """From those `values` that the settings type has a field for."""
        return self.settings_type(**{name: value for name, value in values.items() if self.has_field(name)})

    def parse_settings(self, settings: object) -> Any:  # noqa: ANN401
        """settings: an instance of the settings type, its fields as a dict, or None for the defaults."""
        if isinstance(settings, self.settings_type):
            return settings
        if isinstance(settings, dict) and (unknown := [name for name in settings if not self.has_field(name)]):
            raise InputError(f"The settings of {self.name} have no field {unknown[0]!r}.")
        try:
            return msgspec.convert({} if settings is None else settings, self.settings_type)
        except msgspec.ValidationError as error:
            raise InputError(f"The settings of {self.name} are invalid: {error}.") from error

    def load_factory(self) -> Any:  # noqa: ANN401
        return pkgutil.resolve_name(self.factory)

    def describe_for_fingerprint(self, settings: msgspec.Struct) -> object:
        """JSON for a batch's manifest. Defaults are omitted, so that a new setting invalidates no finished batch."""
        if self.describe_settings:
            return self.describe_settings(settings)
        defaults = msgspec.to_builtins(self.settings_type())
        preferences = {option.name for option in self.options if option.is_preference}
        values = {
            name: value
            for name, value in msgspec.to_builtins(settings).items()
            if value != defaults[name] and name not in preferences
        }
        return [self.name, values] if values else self.name


@dataclass(frozen=True)
class RendererSpec(PluginSpec):
    bakes_per_texel: bool = False  # Bake shades each texel physically, instead of projecting this renderer's frames

    @property
    def uses_references(self) -> bool:
        """Whether it generates its own materials from the references, at its own resolution."""
        return self.has_field("references")


SpecType = TypeVar("SpecType", bound=PluginSpec)


class Registry(Generic[SpecType]):
    """Plug-ins in the order of their registration."""

    def __init__(self, kind: str) -> None:
        """kind: with its article, for error messages."""
        self._kind = kind
        self.specs: dict[str, SpecType] = {}

    def __iter__(self) -> Iterator[SpecType]:
        return iter(self.specs.values())

    def register(self, spec_name: str) -> None:
        """spec_name: "module:attribute". Blender stores the index of a plug-in, so only append."""
        spec = pkgutil.resolve_name(spec_name)
        self.specs[spec.name] = spec

    def get_spec(self, choice: object) -> SpecType:
        """choice: a name, or an instance of a settings type. Raises InputError for anything else."""
        for spec in self:
            if isinstance(choice, spec.settings_type):
                return spec
        check_choice(choice, list(self.specs), self._kind)
        return self.specs[str(choice)]
