"""Steps per second beside the fastest peer, on the same work.

A short screening finds each side's best thread count and the fastest peer. It is kept under --out
for next time. Then that peer and tfvalue take turns, each in a fresh process.
"""

import functools
import math
import platform
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import CORES, Result
from benchmarks.tables import print_table, spread, verdict
from benchmarks.workloads import WORKLOADS

SCREENING_SECONDS = 0.7
THREAD_COUNTS = sorted({1, min(4, CORES), CORES})


def measure(name: str, library: str, threads: int, seconds: float, peers: Path) -> Result:
    in_our_environment = library in ("tfvalue", "tf-agents")
    python = sys.executable if in_our_environment else harness.peers_python(peers)
    result = harness.call(
        "sides.measure", python, library=library, name=name, threads=threads, seconds=seconds
    )
    harness.note(f"{name}: {library} on {threads} thread(s): {result['rate']:,.0f} steps/s")
    return result | {"library": library, "threads": threads}


def screen(name: str, libraries: Sequence[str], peers: Path) -> Result:
    """The fastest library and thread count, with every trial's rate."""
    trials: list[Result] = []
    for library in libraries:
        rate_per_thread = math.inf
        for threads in THREAD_COUNTS:
            # Skip a trial that could not win even by scaling perfectly.
            if all(rate_per_thread * threads >= trial["rate"] for trial in trials):
                trials.append(measure(name, library, threads, SCREENING_SECONDS, peers))
                rate_per_thread = trials[-1]["rate"] / threads
    return max(trials, key=lambda trial: trial["rate"]) | {"trials": trials}


def compare(name: str, repeats: int, seconds: float, out: Path, peers: Path) -> Result:
    finalists = {
        side: harness.cached(
            out / "screening" / f"{name}-{side}.json",
            functools.partial(screen, name, libraries, peers),
        )
        for side, libraries in (("peer", WORKLOADS[name].peers), ("ours", ("tfvalue",)))
    }
    runs: Result = {side: [] for side in finalists}
    for _ in range(repeats):
        for side, best in finalists.items():
            runs[side].append(measure(name, best["library"], best["threads"], seconds, peers))
    return runs


def table_row(name: str, ours: list[Result], peer: list[Result], limit: float) -> dict[str, str]:
    def updates_per_step(runs: list[Result]) -> float:
        return sum(run["updates"] for run in runs) / sum(run["steps"] for run in runs)

    ratios = [mine["rate"] / theirs["rate"] for mine, theirs in zip(ours, peer, strict=True)]
    target = WORKLOADS[name].target
    same_work = math.isclose(updates_per_step(ours), updates_per_step(peer), rel_tol=0.02)
    reached = verdict(f"{target}x", statistics.median(ratios) >= target)
    return {
        "Workload": name,
        "tfvalue, steps/s": spread([run["rate"] for run in ours]),
        "Fastest peer": peer[0]["library"],
        "Peer, steps/s": spread([run["rate"] for run in peer]),
        "Ratio": spread(ratios, digits=1),
        "Target": reached if same_work else "VOID: unequal work",
        "Limit, steps/s": f"{limit:,.0f}",
        "Updates per step": f"{updates_per_step(ours):.2f} / {updates_per_step(peer):.2f}",
        "Threads": f"{ours[0]['threads']} / {peer[0]['threads']}",
    }


def main() -> None:
    parser = harness.command_parser(__doc__, list(WORKLOADS), out="speed")
    parser.add_argument("--repeats", type=int, default=3, help="turns for each side")
    parser.add_argument("--seconds", type=float, default=2.0, help="timed length of a turn")
    arguments = parser.parse_args()
    limits = harness.call("limit.measure", names=arguments.names)
    rows = []
    for name in arguments.names:
        runs = compare(name, arguments.repeats, arguments.seconds, arguments.out, arguments.peers)
        harness.save(arguments.out / f"{name}.json", runs | {"limit": limits[name]})
        rows.append(table_row(name, runs["ours"], runs["peer"], limits[name]))
    print_table(rows)
    print(
        f"\nMedians and ranges of {arguments.repeats} turns; pairs are tfvalue / peer. {CORES} "
        f"{platform.machine()} cores, {limits['flops_per_second'] / 1e9:.0f} GFLOP/s."
    )


if __name__ == "__main__":
    main()
