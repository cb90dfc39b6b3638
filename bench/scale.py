"""Times every command and tool at one size and at ten times that size. Fails on a wrong result or a missed target."""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from scale_cases import RUN_GROUPS, Group, tree
from scale_job import Job, Sample, WrongResultError, serve
from scale_pipeline import PIPELINE_GROUPS

GROUPS = RUN_GROUPS | PIPELINE_GROUPS
# Of CPU time for ten times the input, with room for noise.
MOST_GROWTH = 13
MOST_AGAINST_RIPGREP = 1.5
# Of peak memory for ten times the output.
FLAT_MEMORY = 1.25
MOST_FOR_MEMORY_MS = 10
Table = dict[str, list[Sample]]


def measure(group: Group, store: Path, project: Path | None, port: int, repeat: int) -> Table:
    """For each case, the medians at each size."""
    table: Table = defaultdict(list)
    for size in group.sizes:
        root, samples = store / str(size), defaultdict(list)
        for _ in range(repeat):
            for name, sample in group.samples(Job(root, project or root / "project", port), size):
                samples[name].append(sample)
        for name, repeats in samples.items():
            table[name].append(Sample(*map(statistics.median, zip(*repeats, strict=True))))
    return table


def show(name: str, group: Group, table: Table) -> None:
    sizes = f": {' / '.join(f'{size:,}' for size in group.sizes)} {group.unit}" if group.unit else ""
    print(f"\n| {name}{sizes} | Wall, ms | CPU, ms | Peak, MiB | CPU ratio |\n|---|---|---|---|---|")
    for case, samples in table.items():
        cells = [" / ".join(f"{value:,.0f}" for value in values) for values in zip(*samples, strict=True)]
        ratio = f"{samples[-1].cpu_ms / samples[0].cpu_ms:.1f}" if group.unit else ""
        print(f"| {case} | {' | '.join(cells)} | {ratio} |", flush=True)


def misses(name: str, table: Table) -> Iterator[str]:
    for case, samples in table.items():
        small, large = samples[0], samples[-1]
        if large.cpu_ms > small.cpu_ms * MOST_GROWTH:
            yield f"{case}: over {MOST_GROWTH} times the CPU time"
        if case.startswith("grep, ") and large.wall_ms > table[f"rg{case[4:]}"][-1].wall_ms * MOST_AGAINST_RIPGREP:
            yield f"{case}: over {MOST_AGAINST_RIPGREP} times ripgrep"
        if name == "output" and large.peak_mib > small.peak_mib * FLAT_MEMORY:
            yield f"{case}: memory is not flat"
        if name == "memory" and case.startswith("start-up") and large.cpu_ms > small.cpu_ms + MOST_FOR_MEMORY_MS:
            yield f"{case}: adds over {MOST_FOR_MEMORY_MS} ms"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="*", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--tree", type=Path, metavar="DIR", help="also search this folder, which is left as it is")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the inputs here, and reuse those it holds")
    parser.add_argument("--repeat", type=int, default=3)
    args = parser.parse_args()
    groups = {name: GROUPS[name] for name in args.groups} | ({"tree": Group(tree)} if args.tree else {})
    port, faults = serve(), list[str]()
    with tempfile.TemporaryDirectory() as scratch:
        store = (args.keep or Path(scratch)).resolve()
        for name, group in groups.items():
            try:
                table = measure(group, store / name, args.tree if name == "tree" else None, port, args.repeat)
            except WrongResultError as wrong:
                faults.append(f"{name}: {wrong}")
            else:
                show(name, group, table)
                faults += [f"{name}, {miss}" for miss in misses(name, table)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
