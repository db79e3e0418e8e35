"""`make all`: execute a profile's runs and each notebook whose inputs changed, then write the HTML pages."""

from concurrent.futures import Future, as_completed
from contextlib import closing
from itertools import filterfalse
from pathlib import Path

from stereosplat.grid.profile import Profile, read_notebook_parameters
from stereosplat.grid.workers import ProgressLog, create_worker_pool
from stereosplat.report.build_directory import INDEX_NAME, BuildDirectory, clear_output, is_current
from stereosplat.report.execution import execute_notebook
from stereosplat.report.fingerprint import Fingerprint
from stereosplat.report.pages import render_page
from stereosplat.report.provenance import describe_provenance


def build_reports(root: Path, profile_name: str, capture: str | None = None, partition: str | None = None) -> Path:
    """Bring a profile's reports up to date, and return the path of the index page.

    The arguments are those of `Profile.load`.

    Raises:
        InputError: The profile is invalid, or runs failed. The reports of the other runs are written first.
    """
    profile = Profile.load(root, profile_name, capture, partition)
    directory = BuildDirectory(profile.output_directory)
    directory.path.mkdir(parents=True, exist_ok=True)
    invocation = {"profile": profile.name, "capture": profile.capture, "partition": partition}
    failures = []
    with directory.get_lock():
        fingerprint = Fingerprint.from_profile(profile)
        pages_output = directory.get_pages_output(path.stem for path in fingerprint.notebook_keys)
        index_path = pages_output.path / INDEX_NAME
        stale_paths = _find_stale_notebooks(directory, fingerprint)
        manuscript_output = directory.get_manuscript_output()
        if not stale_paths and all(is_current(output, fingerprint.key) for output in (pages_output, manuscript_output)):
            pages_output.manifest_path.touch()  # `share` defaults to the latest build
            return index_path

        for path in stale_paths:
            directory.get_notebook_output(path.stem).check()
        manuscript_output.check()
        # Delete stale outputs first, so that a failed build leaves no results of other inputs.
        clear_output(pages_output, invocation)
        clear_output(manuscript_output)
        clear_output(directory.get_archive_output())
        directory.delete_notebook_outputs(path.stem for path in fingerprint.notebook_keys if path not in stale_paths)
        with closing(_NotebookQueue(directory, profile)) as queue:
            if stale_paths and "grid" in profile.parameters:
                from stereosplat.grid import launch  # imports torch

                grid = launch.prepare_grid(profile, with_notebook_runs=any(map(_uses_experiment, stale_paths)))
                fingerprint = Fingerprint.from_profile(profile)  # captures and weights may have been downloaded
                if profile.notebook_workers > 1:  # these use the cores that the runs' serial stages leave idle
                    for path in filterfalse(_uses_store, _find_stale_notebooks(directory, fingerprint)):
                        queue.submit(path, fingerprint.notebook_keys[path])
                failures = grid.run(profile.slurm)
                fingerprint = Fingerprint.from_profile(profile)  # iSQoE downloads its backbone on first use
            for path in _find_stale_notebooks(directory, fingerprint):
                queue.submit(path, None if failures else fingerprint.notebook_keys[path])
            # A notebook may need a run that failed. The other notebooks are published without it.
            failed_paths = queue.wait(ignore_errors=bool(failures))

        stems = [path.stem for path in fingerprint.notebook_keys if path not in failed_paths]
        notebooks = {stem: directory.read_notebook(stem) for stem in stems}
        provenance = describe_provenance(profile)
        metadata = invocation | {"key": fingerprint.key, "notebooks": stems, "provenance": provenance}
        with pages_output.replace_files(metadata) as staging_directory:
            for name in [*stems, "index"]:
                html = render_page(name, notebooks, profile, provenance)
                (staging_directory / f"{name}.html").write_text(html, encoding="utf-8")
        with manuscript_output.replace_files({"key": fingerprint.key}) as staging_directory:
            from stereosplat.report.manuscript.collect import collect_notebook_outputs  # imports matplotlib

            collect_notebook_outputs(notebooks, directory.path, staging_directory, profile.synthetic_scene_names)
    if failures:
        launch.raise_on_failures(failures, f"The other results are in {index_path}.")
    return index_path


def _find_stale_notebooks(directory: BuildDirectory, fingerprint: Fingerprint) -> list[Path]:
    keys = fingerprint.notebook_keys
    return [path for path in keys if not is_current(directory.get_notebook_output(path.stem), keys[path])]


def _uses_experiment(notebook_path: Path) -> bool:
    """Return whether the notebook declares the parameters of an Experiment rather than those of a Grid."""
    parameters = read_notebook_parameters(notebook_path)
    return "starts" in parameters and "grid" not in parameters


def _uses_store(notebook_path: Path) -> bool:
    return "store" in read_notebook_parameters(notebook_path)


class _NotebookQueue:
    """Executes notebooks in submission order on `profile.notebook_workers` processes."""

    def __init__(self, directory: BuildDirectory, profile: Profile) -> None:
        self._directory = directory
        self._parameters = profile.parameters | {"store": str(profile.store_directory), "figures": None}
        self._pool = create_worker_pool(profile.notebook_workers)
        self._paths: dict[Future[float], Path] = {}

    def submit(self, path: Path, key: str | None) -> None:
        """Queue a notebook, unless it already is. With `key=None`, the next build executes it again."""
        if path not in self._paths.values():
            parameters = {name: self._parameters[name] for name in read_notebook_parameters(path)}
            output = self._directory.get_notebook_output(path.stem)
            self._paths[self._pool.submit(execute_notebook, path, parameters, output, key)] = path

    def wait(self, ignore_errors: bool) -> list[Path]:
        """Log each notebook as it ends. Raise the first exception or, with `ignore_errors`, return the failed paths."""
        progress = ProgressLog(len(self._paths))
        failed_paths = []
        for future in as_completed(self._paths):
            path = self._paths[future]
            if error := future.exception():
                progress.log_completion(f"{path.name}: FAILED{f' and omitted. {error}' if ignore_errors else ''}")
                if not ignore_errors:
                    raise error
                failed_paths.append(path)
            else:
                progress.log_completion(f"{path.name}: executed in {future.result():.0f} s")
        return failed_paths

    def close(self) -> None:
        """Stop the workers, killing any notebook that is still executing."""
        self._pool.shutdown(kill_workers=not all(future.done() for future in self._paths))
