"""The files of one output prefix. Results are built in OUT.work and moved into place when complete."""

import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rvtool.errors import DataError

# OUT.tsv comes last, so that its presence means a finished run.
SUFFIXES = ("skipped.tsv", "dropped.tsv", "samples.tsv", "qq.png", "manhattan.png", "json", "tsv")


@dataclass(frozen=True)
class Workspace:
    prefix: Path

    @property
    def work(self) -> Path:
        return self.final("work")

    def final(self, suffix: str) -> Path:
        return Path(f"{self.prefix}.{suffix}")

    def draft(self, suffix: str) -> Path:
        return self.work / f"out.{suffix}"

    def refuse_to_replace(self, inputs: list[Path]) -> None:
        outputs = {self.final(suffix).resolve() for suffix in (*SUFFIXES, "log")}
        for path in inputs:
            if path.resolve() in outputs:
                raise DataError(
                    f"--out {self.prefix} would overwrite the input {path}; choose another prefix"
                )

    def publish(self) -> None:
        """Replace an earlier result at this prefix with the drafts."""
        self.final("tsv").unlink(missing_ok=True)
        for suffix in SUFFIXES:
            if self.draft(suffix).exists():
                self.draft(suffix).replace(self.final(suffix))
            else:
                self.final(suffix).unlink(missing_ok=True)
        if self.final("new.log").exists():
            self.final("new.log").replace(self.final("log"))


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        label = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        return label + record.getMessage()


@contextmanager
def open_workspace(prefix: Path, quiet: bool) -> Iterator[Workspace]:
    """Make the work folder, and log to the terminal and to a file until the block ends."""
    space = Workspace(prefix)
    space.work.mkdir(parents=True, exist_ok=True)
    # An earlier result keeps its log until this run has one to replace it with.
    log_path = space.final("new.log" if space.final("tsv").exists() else "log")
    if log_path != space.final("new.log"):
        space.final("new.log").unlink(missing_ok=True)
    terminal, file = logging.StreamHandler(sys.stderr), logging.FileHandler(log_path, "w", encoding="utf-8")
    terminal.setLevel(logging.WARNING if quiet else logging.INFO)
    logger = logging.getLogger("rvtool")
    logger.setLevel(logging.INFO)
    for handler in (terminal, file):
        handler.setFormatter(_Formatter())
        logger.addHandler(handler)
    try:
        yield space
    except (DataError, OSError) as error:
        logger.removeHandler(terminal)  # the command line prints it
        logger.error(str(error))
        raise
    finally:
        for handler in (terminal, file):
            logger.removeHandler(handler)
        file.close()
        shutil.rmtree(space.work, ignore_errors=True)
