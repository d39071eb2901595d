from typing import NamedTuple


class Verdict(NamedTuple):
    check: str
    found: str
    passed: bool
