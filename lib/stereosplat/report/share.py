"""`make share`: pack an up-to-date build into an archive, without personal data or local paths."""

import base64
import logging
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from stereosplat.errors import InputError
from stereosplat.grid.profile import Profile
from stereosplat.plots.columns import WIDTHS_IN
from stereosplat.report import pages
from stereosplat.report.build_directory import BuildDirectory, is_current, read_manifest
from stereosplat.report.fingerprint import Fingerprint
from stereosplat.report.manuscript.collect import list_methods
from stereosplat.report.manuscript.document import format_methods_files, format_paragraphs
from stereosplat.report.redaction import AGGREGATE_TAG, Redactor, find_withheld_cells, list_shareable_files
from stereosplat.stats.responses import read_response_directory
from stereosplat.study.bundle import DATABASE_FILENAME
from stereosplat.study.database import StudyDatabase
from stereosplat.study.withdrawal import validate_erased

log = logging.getLogger(__name__)


def load_built_profile(root: Path, profile_name: str, capture: str | None = None) -> Profile:
    """Load the profile with the options of its latest build, or of its latest build of `capture`."""
    profile = Profile.load(root, profile_name, capture)
    outputs = [BuildDirectory(path).get_pages_output() for path in root.glob("figures/*/")]
    outputs = [output for output in outputs if output.manifest_path.exists()]
    for output in sorted(outputs, key=lambda output: output.manifest_path.stat().st_mtime_ns, reverse=True):
        manifest = read_manifest(output)
        if manifest.get("profile") == profile.name and profile.capture in (None, manifest["capture"]):
            return Profile.load(root, profile_name, manifest["capture"], manifest["partition"])
    return profile


def write_archive(profile: Profile) -> Path:
    """Archive the built pages, the figures that they show and the tables that are not personal.

    Returns:
        The archive's path.

    Raises:
        InputError: The build is missing or stale, or the responses include a participant who has withdrawn.
    """
    directory = BuildDirectory(profile.output_directory)
    pages_output = directory.get_pages_output()
    if not pages_output.manifest_path.exists():
        raise InputError(f"{directory.path} holds no current reports. Build them first, with `make all`.")
    with directory.get_lock():
        if not is_current(pages_output, Fingerprint.from_profile(profile).key):
            raise InputError(
                f"The reports in {directory.path} are unfinished, or their notebooks, responses or other inputs have "
                "changed since they were built. Run `make all` with the same options, then share."
            )
        redactor = _build_redactor(profile)
        archive_path = directory.archive_path
        with (
            directory.get_archive_output().replace_files() as staging_directory,
            ZipFile(staging_directory / archive_path.name, "w", ZIP_DEFLATED) as archive,
        ):
            for name, content in _generate_files(directory, read_manifest(pages_output), profile, redactor):
                archive.writestr(f"{archive_path.stem}/{name}", content)
    return archive_path


def _build_redactor(profile: Profile) -> Redactor:
    """Raises InputError if the responses include a participant who has withdrawn from one of the project's studies."""
    trials = read_response_directory(profile.responses_directory)
    for database_path in sorted(profile.root.glob(f"data/studies/*/{DATABASE_FILENAME}")):
        with closing(StudyDatabase(database_path.parent)) as database:
            validate_erased(database, profile.responses_directory)
            participants = database.get_participants().values()
        if trials is None:
            continue
        withdrawn_names = [participant.name for participant in participants if participant.status == "withdrawn"]
        rows = trials[trials["participant"].isin(withdrawn_names)]
        if len(rows):
            raise InputError(
                f"{rows['file'].iloc[0]} holds responses of {rows['participant'].iloc[0]}, who has withdrawn from "
                f"{database_path.parent}. Export the study again or delete their rows, then run `make all`."
            )
    if trials is None:
        return Redactor.from_profile(profile, [], has_real_responses=False)
    return Redactor.from_profile(profile, trials["participant"].unique(), not trials["simulated"].any())


def _generate_files(
    directory: BuildDirectory, manifest: dict[str, Any], profile: Profile, redactor: Redactor
) -> Iterator[tuple[str, str | bytes]]:
    """Yield each member's name and content. Pages are rendered again, so the index quotes only what is shared."""
    executed = {stem: directory.read_notebook(stem) for stem in manifest["notebooks"]}
    redacted = {stem: redactor.redact_notebook(notebook) for stem, notebook in executed.items()}

    def render_page(name: str) -> str:
        return redactor.redact_page(pages.render_page(name, redacted, profile, manifest["provenance"]))

    yield "index.html", render_page("index")
    if paragraphs := format_paragraphs(list_methods(redacted)):
        shareable = [text for text in paragraphs if not redactor.contains_participant_name(text.replace("\\_", "_"))]
        for name, text in format_methods_files(shareable).items():
            yield f"files/{name}", text
    for stem, notebook in executed.items():
        html = render_page(stem)
        yield f"{stem}.html", html
        withheld_cells = [cell for cell in find_withheld_cells(notebook) if pages.is_published(cell)]
        if count := sum(bool(cell.get("outputs")) for cell in withheld_cells):
            log.info("%s: omitted the outputs of %d cells, private or not tagged %s", stem, count, AGGREGATE_TAG)
        for name in list_shareable_files(notebook):
            if content := _read_shareable_file(directory.path / stem / name, html, redactor):
                yield f"files/{stem}/{name}", content


def _read_shareable_file(path: Path, html: str, redactor: Redactor) -> str | bytes | None:
    """Return a table that is not personal, or a figure that the page still shows."""
    if not path.is_file():
        return None
    if path.suffix in (".csv", ".tex"):
        return redactor.redact_table(path)
    stem = next((path.name.removesuffix(suffix) for suffix in WIDTHS_IN if path.name.endswith(suffix)), path.stem)
    image_path = path.with_name(f"{stem}.png") if path.suffix == ".pdf" else path
    if image_path.suffix not in (".png", ".gif") or not image_path.exists():
        return None
    return path.read_bytes() if base64.b64encode(image_path.read_bytes()).decode() in html else None
