"""Building a study bundle from stimulus sources and a design."""

import itertools
import logging
import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from tqdm import tqdm

from stereosplat.errors import InputError
from stereosplat.io.images import Uint8Image, encode_png, read_image
from stereosplat.io.metric_columns import METRIC_SPECS
from stereosplat.io.outputs import OutputDirectory
from stereosplat.io.web_libraries import fetch_spark_files, fetch_three_files
from stereosplat.parallel import map_in_threads
from stereosplat.store import compute_cache_key
from stereosplat.study import patterns, validation
from stereosplat.study.bundle import (
    BUNDLE_FILENAME,
    DATABASE_FILENAME,
    FILES_DIRECTORY,
    Bundle,
    ModelEncoding,
    Stimulus,
    StudyItem,
    compute_sha256,
)
from stereosplat.study.database import has_participants, lock_study_directory
from stereosplat.study.design import StudyDesign
from stereosplat.study.manifest import read_manifest
from stereosplat.study.runs import read_runs
from stereosplat.study.schedule import compute_default_break_count
from stereosplat.study.selection import select_views
from stereosplat.study.sources import ModelEncoder, Panel, StimulusSource

# A study's key names its directory and identifies it on a rebuild, so it does not change with the bundle's format.
_KEY_VERSION = 1
_KEY_FIELDS = "scene", "view", "option", "stereo", "mono", "scores", "stride", "scale"
_LEGACY_BREAK_COUNT = 3  # the default until bundle format 3, whatever the number of trials

_ModelFiles = dict[tuple[str, str], tuple[str, ModelEncoding]]  # file name and encoding, by scene and option

log = logging.getLogger(__name__)


def read_sources(paths: list[Path]) -> list[StimulusSource]:
    """Read stimulus sources from run directories, ancestors of run directories, and CSV manifests."""
    sources = read_runs([path for path in paths if path.is_dir()])
    sources += [source for path in paths if not path.is_dir() for source in read_manifest(path)]
    return validation.drop_outdated_binocular_scores(sources)


@dataclass(frozen=True)
class StudyPlan:
    """A validated study that is not yet written.

    Attributes:
        design: The resolved design.
        views: For each view to show, one source per option.
        has_default_breaks: Whether `design.breaks` was derived from the number of trials.
    """

    design: StudyDesign
    views: list[list[StimulusSource]]
    has_default_breaks: bool = False

    @classmethod
    def from_sources(cls, sources: list[StimulusSource], design: StudyDesign) -> Self:
        """Select the views to show. Raises InputError if their options are incomplete or not comparable."""
        design, views = select_views(sources, design)
        validation.validate_blinding(design)
        for view in views:
            validation.validate_view(view, design)
        has_default_breaks = design.breaks is None
        if has_default_breaks:
            design = design.model_copy(update={"breaks": compute_default_break_count(design, len(views))})
        views = [[_drop_unused_data(source, design) for source in view] for view in views]
        return cls(design, views, has_default_breaks)

    @property
    def sources(self) -> list[StimulusSource]:
        return [source for view in self.views for source in view]

    @property
    def key(self) -> str:
        """A hash of the design, the sources' metadata and the contents of their images and models."""
        sources = [
            {name: getattr(source, name) for name in _KEY_FIELDS}
            | {"panel": source.panel.model_dump()}
            | ({"is_external": True} if source.is_external else {})
            | ({"model": source.model} if source.model else {})
            for source in self.sources
        ]
        # These settings are part of the key only where they apply, so that earlier studies keep their keys.
        is_used = {"free": self.design.shows_models, "ratings": self.design.ratings, "scales": self.design.ratings}
        settings = self.design.model_dump(exclude=set(itertools.filterfalse(is_used.get, is_used)))
        return compute_cache_key([_KEY_VERSION, settings, sources])

    @property
    def legacy_key(self) -> str:
        """The key that the same settings and sources had until bundle format 3."""
        if not self.has_default_breaks:
            return self.key
        return replace(self, design=self.design.model_copy(update={"breaks": _LEGACY_BREAK_COUNT})).key

    def write_bundle(self, directory: Path, encoder: ModelEncoder | None = None) -> Bundle:
        """Write the bundle to `directory`, unless an intact bundle with the same key is already there.

        A bundle with the legacy key is also kept if it has participants, so that all get the same breaks. Only the
        `free` condition needs `encoder`.

        Raises:
            InputError: If `directory` holds a different study that has participants, or is being served.
        """
        if bundle := self._find_reusable_bundle(directory):
            return bundle
        image_paths = [path for source in self.sources for path in (*source.stereo, source.mono) if path]
        output = OutputDirectory(
            directory,
            "study build",
            [FILES_DIRECTORY, BUNDLE_FILENAME],
            inputs=[path for path in image_paths if path.resolve().is_relative_to(directory.resolve())],
            exclusive=True,
            read_legacy_files=_list_bundle_files,
        )
        output.check()
        directory.mkdir(parents=True, exist_ok=True)
        with lock_study_directory(directory):
            if has_participants(directory):
                raise InputError(f"{directory} holds a study that has participants. Build into a new directory.")
            with output.replace_files() as staging_directory:
                bundle = self._write_files(_BundleFileWriter(staging_directory / FILES_DIRECTORY), encoder)
                (staging_directory / BUNDLE_FILENAME).write_text(bundle.model_dump_json(indent=1), encoding="utf-8")
                (directory / DATABASE_FILENAME).unlink(missing_ok=True)  # empty, and bound to the previous study.json
        return bundle

    def _find_reusable_bundle(self, directory: Path) -> Bundle | None:
        if not (directory / BUNDLE_FILENAME).exists():
            return None
        bundle = Bundle.from_directory(directory)
        has_same_key = bundle.key == self.key
        if has_same_key or bundle.key == self.legacy_key:
            with suppress(InputError):  # a corrupt bundle is rebuilt
                bundle.verify_files(directory)
                is_current = has_same_key and bundle.binocular_version == validation.get_binocular_version(self.sources)
                if is_current or has_participants(directory):
                    return bundle
        return None

    def _write_files(self, writer: _BundleFileWriter, encoder: ModelEncoder | None) -> Bundle:
        if self.design.shows_models and not encoder:
            raise TypeError("The condition free needs `encoder`; pass export.study_encoder.STUDY_ENCODER.")
        encoder = encoder if self.design.shows_models else None
        for name, path in (fetch_three_files() | (fetch_spark_files() if encoder else {})).items():
            writer.write_file(name, path.read_bytes())
        models = _write_models(self.sources, self.design, encoder, writer) if encoder else {}
        items = map_in_threads(lambda view: _write_item(view, self.design, models, writer), self.views)
        return Bundle(
            key=self.key,
            design=self.design,
            items=list(tqdm(items, "Encoding stimuli", len(self.views), delay=2, leave=False)),
            practice=_write_practice_item(writer, encoder),
            check_panel=patterns.SCREENING_PANEL,
            arrows=_write_arrow_pairs(writer),
            stereograms=_write_stereograms(writer),
            files=dict(sorted(writer.digests.items())),
            binocular_version=validation.get_binocular_version(self.sources),
        )


@dataclass(frozen=True)
class _BundleFileWriter:
    """Writes files into `directory` and collects their SHA-256 digests by name."""

    directory: Path
    digests: dict[str, str] = field(default_factory=dict)

    def write_file(self, name: str, content: bytes) -> None:
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        self.digests[name] = compute_sha256(content)

    def write_image(self, image: Uint8Image) -> str:
        """Encode `image` as a PNG without metadata, and return its content-addressed file name."""
        return self.write_hashed_file(encode_png(image), ".png")

    def write_hashed_file(self, content: bytes, suffix: str) -> str:
        name = f"{compute_sha256(content)[:32]}{suffix}"
        self.write_file(name, content)
        return name


def _list_bundle_files(directory: Path) -> list[str] | None:
    if not (directory / BUNDLE_FILENAME).exists():
        return None
    return [BUNDLE_FILENAME, *(f"{FILES_DIRECTORY}/{name}" for name in Bundle.from_directory(directory).files)]


def _drop_unused_data(source: StimulusSource, design: StudyDesign) -> StimulusSource:
    """Drop the images and models that no condition shows, and the metrics that are unknown or not finite."""
    known_names = {*METRIC_SPECS, design.rank_by}
    return replace(
        source,
        stereo=source.stereo if design.shows_stereo_pairs else (),
        # A study of models alone keeps the on-axis images for its previews.
        mono=source.mono if design.shows_on_axis_images or design.shows_models else None,
        model=source.model if design.shows_models else None,
        scores={name: value for name, value in source.scores.items() if name in known_names and math.isfinite(value)},
    )


def _write_models(
    sources: list[StimulusSource], design: StudyDesign, encoder: ModelEncoder, writer: _BundleFileWriter
) -> _ModelFiles:
    """Prune and encode each option of each scene, with the same budget and, within a scene, the same cameras."""
    source_models = {(source.scene, source.option): source.model for source in sources if source.model}
    files = {}
    for (scene, option), model in tqdm(source_models.items(), "Encoding models", delay=2, leave=False):
        cameras = max((other.training_cameras for key, other in source_models.items() if key[0] == scene), key=len)
        content, record = encoder.encode_model(model.path, cameras, design.free.max_gaussians, design.free.sh_degree)
        encoding = ModelEncoding.model_validate(record, extra="ignore")
        files[scene, option] = writer.write_hashed_file(content, ".spz"), encoding
    return files


def _write_item(
    sources: list[StimulusSource], design: StudyDesign, models: _ModelFiles, writer: _BundleFileWriter
) -> StudyItem:
    first = sources[0]
    stimuli = {source.option: _write_stimulus(source, first.panel, models, writer) for source in sources}
    for (option_a, a), (option_b, b) in itertools.combinations(stimuli.items(), 2):
        if any(a.get_file_name(condition) == b.get_file_name(condition) for condition in design.conditions):
            log.warning(
                "View %s of %s has identical stimuli for %s and %s.", first.view, first.scene, option_a, option_b
            )
    return StudyItem(
        scene=first.scene,
        view=first.view,
        panel=first.panel,
        layout="side by side" if validation.fits_monitor(first.panel, "side by side", design) else "toggled",
        options=stimuli,
        stride=first.stride if len({source.stride for source in sources}) == 1 else None,
        scale=", ".join(dict.fromkeys(source.scale for source in sources)),
        start_pose=first.model.start_pose if first.model else None,
    )


def _write_stimulus(source: StimulusSource, panel: Panel, models: _ModelFiles, writer: _BundleFileWriter) -> Stimulus:
    model, encoding = models.get((source.scene, source.option), (None, None))
    stereo_images = [_read_panel_image(path, panel, eye_count=2 // len(source.stereo)) for path in source.stereo]
    return Stimulus(
        stereo=writer.write_image(np.hstack(stereo_images)) if stereo_images else None,
        mono=writer.write_image(_read_panel_image(source.mono, panel, eye_count=1)) if source.mono else None,
        scores=source.scores,
        is_external=source.is_external,
        model=model,
        encoding=encoding,
    )


def _read_panel_image(path: Path, panel: Panel, eye_count: int) -> Uint8Image:
    image = read_image(path)
    height, width = image.shape[:2]
    if (width, height) != (eye_count * panel.width, panel.height):
        raise InputError(f"{path} is {width} x {height} pixels; expected {eye_count * panel.width} x {panel.height}.")
    return image


def _write_practice_item(writer: _BundleFileWriter, encoder: ModelEncoder | None) -> StudyItem:
    models = [encoder.encode_fields(patterns.build_practice_model(variant)) for variant in range(2)] if encoder else []
    stimuli = {
        str(variant): Stimulus(
            stereo=writer.write_image(np.hstack([patterns.draw_practice_image(variant, eye) for eye in (-1, 1)])),
            mono=writer.write_image(patterns.draw_practice_image(variant, 0)),
            scores={},
            model=writer.write_hashed_file(models[variant], ".spz") if models else None,
        )
        for variant in range(2)
    }
    return StudyItem(
        scene="practice",
        view="",
        panel=patterns.PRACTICE_PANEL,
        layout="toggled",
        options=stimuli,
        start_pose=patterns.PRACTICE_START_POSE if models else None,
    )


def _write_arrow_pairs(writer: _BundleFileWriter) -> dict[str, dict[str, str]]:
    names: dict[str, dict[str, str]] = {direction: {} for direction in patterns.DIRECTIONS}
    for left, right in itertools.permutations(patterns.DIRECTIONS, 2):
        names[left][right] = writer.write_image(patterns.draw_arrow_pair(left, right))
    return names


def _write_stereograms(writer: _BundleFileWriter) -> list[dict[str, str]]:
    return [
        {direction: writer.write_image(patterns.draw_stereogram(direction, seed)) for direction in patterns.DIRECTIONS}
        for seed in range(patterns.STEREOGRAMS)
    ]
