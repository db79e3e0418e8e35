"""Execution of one notebook with papermill. This runs in a worker process, because papermill changes directory."""

import sys
import time
from pathlib import Path
from typing import Any

from jupyter_client import AsyncKernelManager
from nbformat import NotebookNode
from traitlets.config import Config

from stereosplat.errors import InputError
from stereosplat.io.outputs import OutputDirectory
from stereosplat.store import stat_files

WRITTEN_FILES = "written_files"  # key in an executed cell's metadata: the files that the cell created or changed
# Collecting torch's objects would add a second to each kernel's exit.
_SKIP_GC_AT_EXIT = "--IPKernelApp.exec_lines=import atexit, gc; atexit.register(gc.freeze)"


class _KernelManager(AsyncKernelManager):
    async def shutdown_kernel(self, now: bool = False, restart: bool = False) -> None:  # type: ignore[override]
        """Omit the base class's SIGINT, which the kernel logs as an error if its last handler has not returned yet."""
        await self.request_shutdown()
        await self.finish_shutdown()


def execute_notebook(path: Path, parameters: dict[str, Any], output: OutputDirectory, key: str | None) -> float:
    """Execute a notebook, and replace `output` with the executed copy and the files that it wrote.

    Args:
        path: The notebook. Its directory is the kernel's working directory.
        parameters: A value per declared parameter. That of `figures` is replaced with a staging directory.
        output: Left unchanged if the notebook fails.
        key: The fingerprint to record in the manifest.

    Returns:
        The duration in seconds.

    Raises:
        InputError: A cell raised it. Other exceptions are raised as PapermillExecutionError.
    """
    import papermill

    start_time_s = time.monotonic()
    seen_files: set[tuple[str, int, int]] = set()
    with output.replace_files({"key": key}) as directory:
        executed_path = directory / path.name

        def record_written_files(cell: NotebookNode, **_: Any) -> None:
            files = {file for file in stat_files([directory]) if Path(file[0]) != executed_path}
            names = (Path(name).relative_to(directory).as_posix() for name, *_ in files - seen_files)
            cell.metadata[WRITTEN_FILES] = sorted(names)
            seen_files.update(files)

        try:
            papermill.execute_notebook(
                path,
                executed_path,
                {name: str(directory) if name == "figures" else value for name, value in parameters.items()},
                cwd=path.parent,
                progress_bar=False,
                request_save_on_cell_execute=False,  # each save validates and writes all figures so far
                extra_arguments=[_SKIP_GC_AT_EXIT],
                kernel_manager_class=_KernelManager,
                stderr_file=sys.stderr,
                config=Config(KernelManager={"transport_encryption": "auto"}),
                on_cell_executed=record_written_files,
            )
        except papermill.PapermillExecutionError as error:
            if error.ename == InputError.__name__:
                raise InputError(error.evalue) from None
            raise
    return time.monotonic() - start_time_s
