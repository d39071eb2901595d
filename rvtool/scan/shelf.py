"""Putting the lists of variants aside in scratch files, so that memory does not grow with the scan."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple


class Shelved(NamedTuple):
    path: Path
    offset: int

    def load(self) -> Any:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return pickle.load(file)


class Shelf(NamedTuple):
    path: Path
    file: BinaryIO

    def put(self, value: object) -> Shelved:
        """It can be loaded once the shelf is closed."""
        place = Shelved(self.path, self.file.tell())
        pickle.dump(value, self.file, protocol=5)
        return place


@contextmanager
def open_shelf(path: Path) -> Iterator[Shelf]:
    with path.open("wb") as file:
        yield Shelf(path, file)
