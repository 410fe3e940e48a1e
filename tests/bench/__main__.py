"""Measures Ara and its peers in one run, and prints Markdown. See README.md."""

import argparse
import dataclasses
import functools
import http.client
import json
import os
import platform
import signal
import sys
import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from . import report
from .ara.home import Ara
from .data import make_tree
from .peer import Peer, Programs
from .recorder import Figure, Recorder
from .suites import SUITES, Size, Suite
from .support import PeerError, check, remove_tree
from .targets import ROWS, Row

CONTENDER_TIMEOUT_S = 600
INTERFACES = "interfaces"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python3 -m tests.bench", description=__doc__)
    add_argument, names = parser.add_argument, [*ROWS, INTERFACES]
    add_argument(
        "--ara", type=Path, default=Path("target/dist/ara"), metavar="FILE", help="default %(default)s"
    )
    add_argument(
        "--peers-dir", type=Path, metavar="DIR", help="where install.sh put them; without it, Ara runs alone"
    )
    add_argument("--only", nargs="+", choices=names, metavar="ROW", help=", ".join(names))
    add_argument("--json", type=Path, metavar="OUT", help="also write every figure to this file")
    add_argument(
        "--seconds", type=float, default=1.0, help="sampling time per workload; 0 runs each once (default 1)"
    )
    add_argument(
        "--files", type=int, nargs=2, default=[5000, 50000], metavar=("SMALL", "LARGE"), help="tree sizes"
    )
    # Not /tmp: it is often in memory, and Codex requires its home to be outside it.
    add_argument("--scratch", type=Path, default=Path("/var/tmp"), metavar="DIR", help="default %(default)s")
    args = parser.parse_args()
    if not args.ara.is_file():
        parser.error(f"{args.ara} is missing: run `cargo build --profile dist`, or pass --ara")
    if args.peers_dir and not (args.peers_dir / "npm").is_dir():
        parser.error("--peers-dir must name the directory given to install.sh")
    if min(args.files) < 50:
        parser.error("--files must be at least 50")
    return args


def select_workloads(rows: Iterable[Row], suite: str, contender: str) -> set[str] | None:
    """Returns the workloads of `suite` that `rows` require from `contender`, or None for all of them."""
    sources = [source for row in rows for source in (row.ara, *row.peers)]
    names = [
        source.workload for source in sources if source.suite == suite and contender in source.contenders
    ]
    return None if None in names else set(filter(None, names))


class BenchmarkRun:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.programs = Programs(*(path.resolve() for path in (args.ara, args.peers_dir) if path))
        self.rows = [row for name, row in ROWS.items() if not args.only or name in args.only]
        self.sizes: dict[Size, int] = {"small": args.files[0], "large": args.files[1]}
        self.get_tree_files = functools.cache(lambda size: make_tree(scratch / size, self.sizes[size]))
        self.results: report.Results = {}
        self.failures: list[str] = []

    def measure_all(self) -> None:
        for name, suite in SUITES.items():
            runs_all_workloads = not self.args.only or (
                INTERFACES in self.args.only and name.startswith(INTERFACES)
            )
            for contender_class in suite.contenders:
                workloads = (
                    None if runs_all_workloads else select_workloads(self.rows, name, contender_class.name)
                )
                if workloads != set() and (self.args.peers_dir or issubclass(contender_class, Ara)):
                    figures = self.measure(
                        name, suite, contender_class, Recorder(self.args.seconds, workloads)
                    )
                    self.results.setdefault(name, {})[contender_class.name] = figures
                    for workload, figure in figures.items():
                        statistics = f"p99 {report.format_number(figure.p99):>7}  n {figure.samples}"
                        label = f"{name:19}{contender_class.name:15}{workload:32}"
                        log(f"{label}{report.format_median(figure):>11}  {statistics}")

    def measure(
        self, name: str, suite: Suite, contender_class: type[Peer], recorder: Recorder
    ) -> dict[str, Figure]:
        contender_dir = Path(tempfile.mkdtemp(dir=self.scratch))
        home, workspace, files = contender_dir / "home", contender_dir / "work", []
        home.mkdir()
        workspace.mkdir()
        if suite.tree_size:
            workspace, files = self.scratch / suite.tree_size, [self.get_tree_files(suite.tree_size)]
        signal.alarm(CONTENDER_TIMEOUT_S + int(20 * self.args.seconds))
        try:
            with closing(contender_class(self.programs, home, workspace)) as peer:
                suite.measure(peer, recorder, *files)
        except (PeerError, OSError, ValueError, http.client.HTTPException) as error:
            self.failures.append(f"{name}, {contender_class.name}: {error}")
            stderr_tail = "".join(
                path.read_text(errors="replace")[-1000:] for path in home.glob("stderr.log")
            )
            log(f"FAILED {self.failures[-1]}\n{stderr_tail}")
            return {}
        finally:
            signal.alarm(0)
            remove_tree(contender_dir)
        return recorder.compute_figures()

    def format_tables(self) -> list[str]:
        tables = [report.format_headline_table(self.results, self.rows, self.sizes)] if self.rows else []
        for size, files in self.sizes.items():
            if figures := self.results.get(f"{INTERFACES}-{size}", {}).get(Ara.name):
                tables.append(report.format_interface_table(figures, files))
        return tables


def log(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def main() -> int:
    args = parse_arguments()
    signal.signal(signal.SIGALRM, lambda *_: check(False, "timed out"))
    machine = (
        f"Linux {platform.release()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start"
    )
    run = BenchmarkRun(args, Path(tempfile.mkdtemp(prefix="ara-bench-", dir=args.scratch.resolve())))
    try:
        run.measure_all()
    finally:
        remove_tree(run.scratch)
    print(
        f"Medians. {machine}.\n",
        *run.format_tables(),
        *(f"FAILED {failure}" for failure in run.failures),
        sep="\n",
    )
    if args.json:
        figures = {"machine": machine, "results": run.results, "failures": run.failures}
        args.json.write_text(json.dumps(figures, indent=1, default=dataclasses.asdict) + "\n")
    return int(bool(run.failures))


sys.exit(main())
