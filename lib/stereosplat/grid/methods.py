"""The methods that a profile compares: our initializations, and the entries of its key `methods`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from stereosplat.errors import InputError
from stereosplat.grid.validation import validate_value
from stereosplat.initialization import registry
from stereosplat.io.method_origins import BUILT_IN, EXTERNAL, EXTERNAL_POINTS, format_method_label
from stereosplat.pipeline.settings import RECIPES, SETTING_NAMES, Settings
from stereosplat.run_directory import EVALUATION_SETTINGS, get_default_method_name, validate_name

if TYPE_CHECKING:
    from stereosplat.pipeline.external import ExternalRun
    from stereosplat.pipeline.run import Run
    from stereosplat.scene import Scene
    from stereosplat.store import Store

type MethodEntries = Sequence[dict[str, Any]]  # the value of the profile's key `methods`

_ORIGINS = {"built-in": BUILT_IN, "points": EXTERNAL_POINTS, "function": EXTERNAL_POINTS}
_EXAMPLE = '[{name: mine, model: "models/{scene}.ply"}]'

_Source = Annotated[str, Field(min_length=1, pattern="^[^\x00]*$")]


class _MethodEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    name: str
    model: _Source | None = None
    renders: _Source | None = None
    init: _Source | None = None


_ENTRIES = TypeAdapter(list[_MethodEntry])


@dataclass(frozen=True)
class Method:
    """A named way to obtain a scene's renders.

    Attributes:
        name: Its value in the column `start`.
        kind: We train from a built-in initialization, a file of points or a function. We only evaluate the others.
        source: The initialization's specification, or the path of the model or the renders.
        error: Why its entry in the profile cannot be used. This fails its runs, and no others.
    """

    name: str
    kind: Literal["built-in", "points", "function", "model", "renders"]
    source: str
    error: str | None = None

    @classmethod
    def from_built_in(cls, name: str) -> Method:
        return cls(name, "built-in", name)

    @property
    def origin(self) -> str:
        return _ORIGINS.get(self.kind, EXTERNAL)

    @property
    def is_built_in(self) -> bool:
        return self.origin == BUILT_IN

    @property
    def is_external(self) -> bool:
        """Whether another tool trained it."""
        return self.origin == EXTERNAL

    @property
    def label(self) -> str:
        return format_method_label(self.name, self.origin)

    def get_run_name(self, settings: Settings) -> str:
        """Return the name that a run directory and a study record. A built-in one includes the recipe."""
        return get_default_method_name(self.name, settings.recipe) if self.is_built_in else self.name

    def get_applicable_values(self, settings: Settings) -> dict[str, Any]:
        """Return the settings as plain values, with None for those that cannot affect this method."""
        if not self.is_external:
            return settings.get_applicable_values(self.source)
        values = _select_evaluation_settings(settings).get_applicable_values("sfm")
        return dict.fromkeys(SETTING_NAMES) | {name: values[name] for name in EVALUATION_SETTINGS}

    def normalize_settings(self, settings: Settings) -> Settings:
        """Return a canonical copy, equal for all settings that give the same results."""
        return _select_evaluation_settings(settings) if self.is_external else settings.normalize(self.source)

    def list_input_paths(self) -> list[Path]:
        """Return the user's files and directories that its results depend on. They need not exist."""
        if self.kind == "renders":
            return [Path(self.source)]
        if self.kind == "model":
            from stereosplat.pipeline.external import list_external_inputs  # imports torch

            return list_external_inputs(Path(self.source))
        return registry.get_method(self.source).list_files()

    def find_input_error(self) -> str | None:
        """Return `error`, or a message if the source is missing. This reads no data and executes no user code."""
        path = Path(self.source)
        if self.error or self.is_built_in:
            return self.error
        if self.kind == "function":
            return None if self.list_input_paths() else f"The module of {self.source} does not exist. Correct `init`."
        if not path.exists():
            return f"{path} does not exist. Create it, or correct the method {self.name} in `methods`."
        if path.is_dir() != (self.kind == "renders"):
            found = "a directory" if path.is_dir() else "a file"
            return f"{path} is {found}. In `methods`, `renders` takes a directory, and `model` and `init` a file."
        return None

    def find_unavailability_reason(self, settings: Settings) -> str | None:
        """Return why this machine must skip the method, which is not an error."""
        from stereosplat.pipeline.initialization import get_unavailability_reason  # imports torch

        return get_unavailability_reason(self.source, settings) if self.is_built_in else None

    def open_run(self, scene: Scene, settings: Settings, store: Store, capture: str) -> Run | ExternalRun:
        """Return the run, which computes nothing yet. Raises InputError for the message of `find_input_error`."""
        from stereosplat.pipeline.external import ExternalRun  # imports torch
        from stereosplat.pipeline.run import Run

        if message := self.find_input_error():
            raise InputError(message)
        if self.is_external:
            return ExternalRun(scene, self.source, self.name, settings, store, capture)
        return Run(scene, self.source, settings, store, capture, name=self.get_run_name(settings))


def parse_methods(entries: MethodEntries) -> dict[str, Method]:
    """Return a method per entry, by name. Relative paths are resolved against the working directory.

    Entries whose name is repeated or is one of ours become one method with an `error`, so that the others still run.

    Raises:
        InputError: An entry is malformed.
    """
    methods = [_parse_entry(entry, Path.cwd()) for entry in _validate_entries(entries)]
    built_in_names = [get_default_method_name(name, recipe) for name in registry.METHODS for recipe in RECIPES]
    name_counts = Counter(name.casefold() for name in [*built_in_names, *(method.name for method in methods)])
    methods_by_name = {}
    for method in methods:
        if name_counts[method.name.casefold()] > 1:
            is_ours = method.name.casefold() in built_in_names
            owner = "a built-in method" if is_ours else "another entry"
            error = f"The name {method.name} is used twice: by an entry of `methods`, and by {owner}. Rename one."
            method = replace(method, name=f"{method.name}, duplicate" if is_ours else method.name, error=error)
        methods_by_name[method.name] = method
    return methods_by_name


def resolve_entries(entries: MethodEntries, directory: Path) -> list[dict[str, str]]:
    """Return validated entries that mean in any process what `entries` mean in the working directory `directory`."""
    methods = [_parse_entry(entry, directory) for entry in _validate_entries(entries)]
    return [{"name": method.name, method.kind if method.is_external else "init": method.source} for method in methods]


def _validate_entries(entries: MethodEntries) -> list[_MethodEntry]:
    return validate_value(_ENTRIES, entries, "methods", _EXAMPLE)


def _parse_entry(entry: _MethodEntry, directory: Path) -> Method:
    name = validate_name("method", entry.name)
    sources = entry.model_dump(exclude={"name"}, exclude_none=True)
    if len(sources) != 1:
        raise InputError(
            f"The method {name} has {' and '.join(sources) or 'no source'}; expected one of model, renders and init. "
            f"Example: `methods: {_EXAMPLE}`."
        )
    [(key, source)] = sources.items()
    try:
        if key != "init":
            return Method(name, "model" if entry.model else "renders", str(directory / Path(source).expanduser()))
        initialization = registry.get_method(source)
        absolute_source = registry.make_absolute(source, directory)
    except (InputError, RuntimeError) as error:  # the latter is from the home directory of an unknown user
        raise InputError(f"The {key} of the method {name} is invalid. {error}") from None
    if not initialization.is_user_supplied:
        raise InputError(f"The init of the method {name} is the built-in {source}. List {source} in `starts` instead.")
    return Method(name, "points" if registry.FILE_SOURCE in initialization.sources else "function", absolute_source)


def _select_evaluation_settings(settings: Settings) -> Settings:
    return Settings(**{name: getattr(settings, name) for name in EVALUATION_SETTINGS})
