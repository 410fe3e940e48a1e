"""The figures, as Markdown tables."""

from collections.abc import Iterable, Sequence

from .recorder import Figure
from .suites import Size
from .suites.interfaces import INTERFACES
from .targets import Row, Source

Results = dict[str, dict[str, dict[str, Figure]]]
"""Figures by suite, contender and workload."""
MISSING = "n/a"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def format_median(figure: Figure) -> str:
    return f"{format_number(figure.median)} {figure.unit}"


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (headings, ["---"] * len(headings), *rows))


def select_figure(results: Results, source: Source) -> tuple[Figure, str] | None:
    """Returns the figure that `source` selects, with its label."""
    suite = results.get(source.suite, {})
    candidates = [
        (figure, workload if name == "ara" else name)
        for name in source.contenders
        for workload, figure in suite.get(name, {}).items()
        if source.workload in (None, workload)
    ]
    return (min if source.workload else max)(candidates, key=lambda pair: pair[0].median, default=None)


def format_comparison(results: Results, row: Row) -> list[str]:
    """Returns the cells for the peer, Ara, their ratio, the target, and whether it is met."""
    selected, peers = (
        select_figure(results, row.ara),
        [peer for source in row.peers if (peer := select_figure(results, source))],
    )
    if not selected:
        return [MISSING, MISSING, MISSING, row.target.text, MISSING]
    ara, total = selected[0], sum(figure.median for figure, _ in peers)
    ara_cell = format_median(ara) if row.ara.workload else f"{format_median(ara)} ({selected[1]})"
    if len(peers) < len(row.peers):
        return [MISSING, ara_cell, MISSING, row.target.text, MISSING]
    met = "yes" if row.target.is_met(ara.median, total) else "**no**"
    if not peers:
        return ["", ara_cell, "", row.target.text, met]
    figures, names = (
        " + ".join(format_number(f.median) for f, _ in peers),
        ", ".join(name for _, name in peers),
    )
    return [
        f"{figures} {ara.unit} ({names})",
        ara_cell,
        f"{format_number(total / ara.median)}x",
        row.target.text,
        met,
    ]


def format_headline_table(results: Results, rows: Iterable[Row], sizes: dict[Size, int]) -> str:
    lines = (
        [row.title.format(small=sizes["small"], large=sizes["large"]), *format_comparison(results, row)]
        for row in rows
    )
    return format_table(["Work", "Best peer", "Ara", "Peer / Ara", "Target", "Met"], lines)


def format_interface_table(figures: dict[str, Figure], file_count: int) -> str:
    calls = dict.fromkeys(workload.partition(": ")[2] for workload in figures)
    lines = ([call, *(format_median(figures[f"{name}: {call}"]) for name in INTERFACES)] for call in calls)
    return format_table([f"{file_count:,} files", *INTERFACES], lines)
