"""A run as a picklable task. Its small record in the store can be read without opening the scene."""

import json
import logging
import traceback
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import stereosplat
from stereosplat.errors import InputError, is_disk_full
from stereosplat.grid.sweeps import RunSpec
from stereosplat.io import weights
from stereosplat.io.outputs import atomic_write
from stereosplat.metrics import cvvdp
from stereosplat.metrics.lpips import get_backbone_availability
from stereosplat.pipeline.external import ExternalRun
from stereosplat.pipeline.run import Run
from stereosplat.pipeline.scenes import open_scene
from stereosplat.pipeline.settings import Settings
from stereosplat.render.backend import get_cuda_backend
from stereosplat.scene import Scene
from stereosplat.store import Store, compute_cache_key, is_intact, stat_files

# Top-level packages and modules that no task imports, so that editing them invalidates no record.
DOWNSTREAM_PACKAGES = {"cli", "explore", "plots", "replication", "report", "stats", "study", "tables", "viewer"}
RUN_COLUMNS = (
    "size",
    "views",
    "training_views",
    "scale",
    "scale_is_assumed",
    "starting_points",
    "gaussians",
    "seconds",
    "hardware",
)
_STAGE = "records"
_STAGE_VERSION = 1
_RECORD_NAME = "record.json"


def compute_software_key() -> str:
    """Hash the source code, weights and CUDA backend that can change a metric.

    When the key changes, records are rebuilt from the stages in the store that are still valid.
    """
    package_directory = Path(stereosplat.__file__).parent
    sources = {
        path.relative_to(package_directory).as_posix(): path
        for path in package_directory.rglob("*.py")
        if path.relative_to(package_directory).with_suffix("").parts[0] not in DOWNSTREAM_PACKAGES
    }
    optional_metrics = get_backbone_availability(), weights.stat_installed_files(), cvvdp.find_package_version()
    return compute_cache_key([sources, optional_metrics, get_cuda_backend()])


@dataclass(frozen=True)
class Task:
    """Calling a task trains, renders and evaluates its run, and stores the record.

    Attributes:
        spec: The run, with normalized settings.
        source_key: A hash of the capture's file metadata and of `compute_software_key()`.
        store: Holds the record and all intermediate stages.
    """

    spec: RunSpec
    source_key: str
    store: Store

    @cached_property
    def directory(self) -> Path:
        """The record's store entry."""
        return self.store.get_directory(_STAGE, _STAGE_VERSION, self._key_inputs)

    @property
    def is_finished(self) -> bool:
        return is_intact(self.directory)

    @property
    def failure(self) -> str | None:
        """The error message of the last attempt, if it failed."""
        return self._failure_path.read_text() if self._failure_path.exists() and not self.is_finished else None

    def read_record(self) -> dict[str, Any]:
        """Return `about`, which has the RUN_COLUMNS, and `scores`, which has a mapping per held-out view."""
        return json.loads((self.directory / _RECORD_NAME).read_bytes())

    def open_run(self) -> Run | ExternalRun:
        """Return the run, preparing its scene if necessary."""
        spec = self.spec
        scene = _open_cached_scene(spec.capture, spec.settings.get_scene_settings(), self.source_key, self.store)
        return spec.method.open_run(scene, spec.settings, self.store, spec.capture)

    def __call__(self) -> str | None:
        """Complete the run. Returns None, or the error message if it failed."""
        logging.basicConfig(format="%(message)s")  # a worker process does not inherit the logging configuration
        logging.getLogger("stereosplat").setLevel(logging.INFO)

        def write_record(directory: Path) -> None:
            (directory / _RECORD_NAME).write_text(json.dumps(_compute_record(self.open_run())))

        try:
            self.store.get_or_compute(_STAGE, _STAGE_VERSION, self._key_inputs, write_record)
        except Exception as error:
            if not isinstance(error, InputError | OSError):
                traceback.print_exc()
            return self.record_failure(self._format_error(error))
        return None

    def record_failure(self, message: str) -> str:
        """Store `message` as `failure`, and return it."""
        with suppress(OSError), atomic_write(self._failure_path) as temporary_path:  # the disk may be full
            temporary_path.write_text(message)
        return message

    def clear_failure(self) -> None:
        self._failure_path.unlink(missing_ok=True)

    @property
    def _failure_path(self) -> Path:
        return self.directory.with_suffix(".failed")

    @property
    def _key_inputs(self) -> dict[str, Any]:
        file_metadata = {name: stat_files([path]) for name, path in self.spec.settings.paths.items()}
        settings = vars(self.spec.settings) | file_metadata
        method = self.spec.method
        start = [method.kind, method.source, method.error, stat_files(method.list_input_paths())]
        return {"sources": self.source_key, "start": start, "settings": settings}

    def _format_error(self, error: Exception) -> str:
        message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if is_disk_full(error, self.store.root):
            return f"The disk that holds {self.store.root} is full. Free some space. ({message})"
        return message


@lru_cache(maxsize=4)
def _open_cached_scene(capture: str, settings: Settings, _source_key: str, store: Store) -> Scene:
    return open_scene(capture, settings, store)


def _compute_record(run: Run | ExternalRun) -> dict[str, Any]:
    about = {
        "size": "{} x {}".format(*run.test_views[0].camera.size),
        "views": compute_cache_key([run.train_views, run.test_views]),
        "training_views": len(run.train_views),
        "scale": str(run.scene.scale),
        "scale_is_assumed": run.scene.scale.is_assumed,
        "starting_points": run.initial_point_count,
        "gaussians": run.gaussian_count,
        "seconds": run.training_seconds,
        "hardware": run.hardware,
    }
    _ = run.stereo_directory  # rendered here, because the reports may be built on a login node without a GPU
    return {"about": about, "scores": run.scores.to_dict("records")}
