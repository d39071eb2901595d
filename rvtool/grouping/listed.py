"""Groups given as lists of variants, matched to the genotypes by ID or by position and alleles."""

import re
from collections.abc import Iterator, Sequence

from rvtool.errors import examples
from rvtool.genome import Genome
from rvtool.genotypes.reader import Record
from rvtool.grouping.source import Member, Seen

_SPELLED = re.compile(
    r"(.+?)[:_-](\d{1,18})[:_-]([ACGTN]+)[:_/>-]([ACGTN]+|<[^<>]+>)(?:_.*)?", re.IGNORECASE | re.ASCII
)
_PLAIN_SNV = re.compile(r"(?:[1-9]|1\d|2[0-2]|X):[1-9]\d*:[ACGT]:[ACGT]", re.ASCII)
_UKB_INDEL = re.compile(r".*:[DI]:\d+")


def variant_key(chrom: str, pos: int, ref: str, alt: str) -> str:
    """CHROM:POS:REF:ALT, without the bases that the alleles share only because of a third allele."""
    if len(ref) > 1 and len(alt) > 1:
        ref, alt = ref.upper(), alt.upper()
        shortest = min(len(ref), len(alt))
        tail = next((k for k in range(shortest - 1) if ref[-1 - k] != alt[-1 - k]), shortest - 1)
        head = next((k for k in range(shortest - 1 - tail) if ref[k] != alt[k]), shortest - 1 - tail)
        pos, ref, alt = pos + head, ref[head : len(ref) - tail], alt[head : len(alt) - tail]
    return f"{chrom}:{pos}:{ref.upper()}:{alt.upper()}"


def spelled_place(name: str) -> tuple[str, int] | None:
    """The chromosome and position in a variant's name, if it has them."""
    match = _SPELLED.fullmatch(name) if len(name) < 5000 else None
    return (match[1], int(match[2])) if match else None


def _names_allele(spelled: re.Match[str], record: Record, alt: str) -> bool:
    """Whether an ID of this record means this ALT. Splitting a record copies its IDs to every part."""
    if len(record.alts) == 1 and ";" not in record.id and int(spelled[2]) != record.pos:
        return True  # an ID from another build, whose alleles may be on the other strand
    own, named = variant_key("", 0, record.ref, alt), variant_key("", 0, spelled[3], spelled[4])
    return own.split(":")[2:] == named.split(":")[2:]


class ListedGroups:
    needs_info = False

    def __init__(self, origin: str, genome: Genome) -> None:
        self.origin, self.genome = origin, genome
        self.members: dict[str, list[Member]] = {}  # by the variant's name as listed
        self.spellings: dict[str, list[str]] = {}  # the listed names that differ from their key
        self.genes: dict[str, None] = {}
        self.labels: set[str] = set()

    def add(self, name: str, member: Member) -> None:
        self.genes[member.gene] = None
        if name in self.members:
            self.members[name].append(member)
            return
        self.members[name] = [member]
        key = self._key(name)
        if key != name:
            self.spellings.setdefault(key, []).append(name)

    def _key(self, name: str) -> str:
        if _PLAIN_SNV.fullmatch(name):
            return name
        match = _SPELLED.fullmatch(name) if len(name) < 5000 else None
        if match:
            return variant_key(self.genome.chrom(match[1]), int(match[2]), match[3], match[4])
        return name.lower()

    def _listed(self, key: str) -> list[str]:
        return ([key] if key in self.members else []) + self.spellings.get(key, [])

    def assign(self, record: Record, allele: int, seen: Seen) -> Sequence[Member]:
        chrom, ref, alt = self.genome.chrom(record.chrom), record.ref, record.alts[allele]
        key = variant_key(chrom, record.pos, ref, alt)
        if record.id in (key, ".") and key in self.members and key not in self.spellings:
            seen.matched.add(key)  # the usual case, and what the rest would find
            return self.members[key]
        names = self._listed(key)
        swapped = []
        if record.id != key and record.id != ".":
            for name in {record.id, *record.id.split(";")}:
                by_id = [name] if name in self.members else self.spellings.get(name.lower(), [])
                spelled = _SPELLED.fullmatch(name) if by_id and name not in names else None
                if spelled and (spelled[3].upper(), spelled[4].upper()) == (alt.upper(), ref.upper()):
                    swapped += by_id
                elif not spelled or _names_allele(spelled, record, alt):
                    names += [name for name in by_id if name not in names]
        # Exchanging an indel's alleles names another variant, so only SNVs match that way round.
        if not names and not swapped and len(ref) == len(alt) == 1:
            swapped = self._listed(variant_key(chrom, record.pos, alt, ref))
        seen.matched.update(names, swapped)
        seen.counts["swapped"] += bool(swapped)
        members = [member for name in sorted(names) for member in self.members[name]]
        return members + [member._replace(swapped=True) for name in swapped for member in self.members[name]]

    def _kind(self, name: str) -> str:
        if _PLAIN_SNV.fullmatch(name):
            return "SNVs"
        match = _SPELLED.fullmatch(name) if len(name) < 5000 else None
        if match:
            return "SNVs" if len(match[3]) == len(match[4]) else "indels"
        return "indels" if _UKB_INDEL.fullmatch(name) else "other IDs"

    def describe(self, seen: Seen) -> list[str]:
        found, listed = len(seen.matched), len(self.members)
        lines = [f"{self.origin}: {found} of {listed} listed variants matched ({found / max(listed, 1):.1%})"]
        if found < listed:
            tally: dict[str, list[int]] = {}
            for name in self.members:
                tally.setdefault(self._kind(name), [0, 0])[name in seen.matched] += 1
            lines.append(
                "  " + "; ".join(f"{kind}: {yes} of {yes + no}" for kind, (no, yes) in tally.items())
            )
            lines.append(
                f"  not matched: {examples(name for name in self.members if name not in seen.matched)}"
            )
        if seen.counts["swapped"]:
            lines.append(f"  {seen.counts['swapped']} matched with REF and ALT the other way round")
        return lines

    def unmatched(self, seen: Seen) -> Iterator[tuple[str, str]]:
        for name, members in self.members.items():
            if name not in seen.matched:
                yield from ((name, member.gene) for member in members if member.masks)
