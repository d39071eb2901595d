"""A hit's figure, as inline SVG: its variants along the gene, and its effect on each trait.

Hundreds of these through matplotlib would take longer than the scan.
"""

import math
from collections import Counter
from html import escape

from rvtool.report.hits import Hit, Row, TraitEffect, number, single_variant_depth
from rvtool.report.plots import COLOURS

LEFT, RIGHT, TOP, BASE = 44, 500, 26, 140
ZERO, BAR, LINE = 680, 70, 15
MOST_TRAITS, MOST_VARIANTS = 12, 400


def annotation_colours(hits: list[Hit]) -> dict[str, str]:
    """The same in every figure. Rarer annotations are grey."""
    counts = Counter(label for hit in hits for label in map(_label, hit.variants) if label != "NA")
    return dict(zip((label for label, _ in counts.most_common(4)), COLOURS))


def hit_figure(hit: Hit, traits: list[str], colours: dict[str, str]) -> str:
    effects = [effect for effect in hit.effects(traits) if effect.se > 0]
    effects = sorted(effects, key=lambda effect: -abs(effect.beta / effect.se))[:MOST_TRAITS]
    is_gene = "gene" in hit.row
    height = max(BASE + 40 if is_gene else 0, TOP + LINE * len(effects) + 8)
    parts = [*(_variants(hit, colours) if is_gene and hit.variants else ()), *_traits(effects)]
    left = 0 if is_gene else RIGHT
    return (
        f'<svg viewBox="{left} 0 {900 - left} {height}" width="{900 - left}" role="img" '
        f'aria-label="{escape(hit.name)}">{"".join(parts)}</svg>'
    )


def _text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#444") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def _label(row: Row) -> str:
    return row["annotation"].replace(",", "&").partition("&")[0].removesuffix("_variant")[:16]


def _variants(hit: Hit, colours: dict[str, str]) -> list[str]:
    chrom = hit.variants[0]["chrom"]
    own = [(single_variant_depth(row), row) for row in hit.variants if row["chrom"] == chrom]
    first, last = (extreme(int(row["pos"]) for _, row in own) for extreme in (min, max))
    own = sorted(own, key=lambda pair: pair[0])[-MOST_VARIANTS:]
    top, lead = max(2, math.ceil(own[-1][0])), hit.lead
    labels = sorted({_label(row) for _, row in own}.intersection(colours))
    parts = [
        f'<path d="M{LEFT - 10} {TOP}V{BASE}H{RIGHT + 8}" stroke="#888" fill="none"/>',
        _text(4, 12, "\N{MINUS SIGN}log10 p of each variant alone; area grows with its allele count"),
        _text(LEFT - 14, TOP + 4, str(top), "end") + _text(LEFT - 14, BASE + 3, "0", "end"),
        _text(LEFT - 10, BASE + 15, f"{chrom}:{first:,}") + _text(RIGHT + 8, BASE + 15, f"{last:,}", "end"),
        *(
            _text(LEFT - 10 + 120 * k, BASE + 32, f"● {name}", colour=colours[name])
            for k, name in enumerate(labels)
        ),
    ]
    for depth, row in own:
        x = LEFT + (RIGHT - LEFT) * ((int(row["pos"]) - first) / (last - first) if last > first else 0.5)
        y, radius = BASE - (BASE - TOP) * depth / top, min(9.0, 2 * number(row["mac"]) ** 0.25)
        tip = f"{row['variant']}, {row['annotation']}, MAC {row['mac']}; p without it {row['p_without']}"
        outline = ' stroke="#000" stroke-width="1.5"' if row is lead else ""
        parts.append(
            f'<path d="M{x:.0f} {BASE}V{y:.0f}" stroke="#ddd"/><circle cx="{x:.0f}" cy="{y:.0f}" r="{radius:.1f}" '
            f'fill="{colours.get(_label(row), "#777")}" opacity=".8"{outline}><title>{escape(tip)}</title></circle>'
        )
    return parts


def _traits(effects: list[TraitEffect]) -> list[str]:
    """Bars of beta / SE, since the traits' units may differ."""
    longest = max([5.0, *(abs(effect.beta / effect.se) for effect in effects)])
    parts = [_text(ZERO, 12, "beta / SE", "middle"), _text(ZERO + BAR + 10, 12, "beta (SE)")]
    for index, (trait, beta, se) in enumerate(effects):
        y, length = TOP + LINE * index, BAR * beta / se / longest
        parts += [
            _text(ZERO - BAR - 6, y + 9, trait[:14], "end"),
            f'<rect x="{ZERO + min(length, 0):.1f}" y="{y}" width="{abs(length):.1f}" height="10" '
            f'fill="{COLOURS[0] if abs(beta / se) >= 2 else "#bbb"}"/>',
            _text(ZERO + BAR + 10, y + 9, f"{beta:.3g} ({se:.2g})"),
        ]
    return [*parts, f'<path d="M{ZERO} {TOP - 4}v{LINE * len(effects) + 4}" stroke="#888"/>']
