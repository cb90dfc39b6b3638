"""Times `export --from` on 1,000 and on 10,000 distinct bundles of 30 steps. Fails at 20 s, 200 MB or uneven growth."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

BINARY = Path(os.environ.get("COUNTERFOIL", Path(__file__).parent.parent / "target/release/counterfoil")).resolve()
BATCH = 1000
BATCHES = 10
STEPS = 30
LIMIT_SECONDS = 20
LIMIT_MB = 200
# How much more CPU time a bundle may take in the large fleet than in the small one.
LIMIT_GROWTH = 1.25
OUTPUT_TOKENS = 40


class Sample(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def environment(store: Path, home: Path) -> dict[str, str]:
    key = store / "key/counterfoil.key"
    return {"HOME": str(home), "PATH": os.environ["PATH"], "COUNTERFOIL_SIGNING_KEY": str(key)}


def inputs(number: int) -> list[int]:
    """The input tokens of each request of a run: one for each step, and one for the answer."""
    return [500 + number % 97 + 100 * step for step in range(STEPS + 1)]


def make_bundle(store: Path, number: int) -> None:
    bundle = store / f"batch-{number // BATCH}/run-{number}"
    if (bundle / "evidence/SHA256SUMS.minisig").exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        home, project = Path(scratch, "home"), Path(scratch, "project")
        home.mkdir()
        project.mkdir()
        (project / "notes.txt").write_text("".join(f"line {line}\n" for line in range(STEPS)))
        replies: list[dict[str, object]] = [
            {"calls": [{"name": "read", "arguments": {"path": "notes.txt", "offset": step + 1, "limit": 1}}]}
            for step in range(STEPS)
        ]
        replies.append({"text": f"Run {number} is done."})
        for reply, tokens in zip(replies, inputs(number), strict=True):
            reply["usage"] = {"input": tokens, "output": OUTPUT_TOKENS, "cached": tokens - 500}
        (home / "replies").write_text("".join(f"{json.dumps(reply)}\n" for reply in replies))
        subprocess.run(
            [BINARY, "-p", "Read the notes.", "--replay", str(home / "replies"), "--export", str(bundle)],
            cwd=project,
            env=environment(store, home) | {"GITHUB_REPOSITORY": f"example/service-{number % 200}"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
        )


def make_bundles(store: Path, count: int) -> None:
    if not (store / "key").exists():
        subprocess.run([BINARY, "key", "generate", "--out", store / "key"], capture_output=True, check=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for done, _ in enumerate(pool.map(partial(make_bundle, store), range(count)), 1):
            if done % BATCH == 0:
                print(f"bundles ready: {done}", file=sys.stderr)


def export(store: Path, batches: int) -> Sample:
    with tempfile.TemporaryDirectory() as scratch:
        sources = [f"--from={store}/batch-{batch}" for batch in range(batches)]
        # A child's peak includes its parent's at the fork, so the small `time` stands between Python and the export.
        measure = ["time", "--format=%U %S %M", f"--output={scratch}/usage"]
        command = [*measure, str(BINARY), "export", *sources, "--out", scratch]
        started = time.perf_counter()
        subprocess.run(command, env=environment(store, Path(scratch)), stdout=subprocess.DEVNULL, check=True)
        wall = time.perf_counter() - started
        user, system, kibibytes = map(float, Path(scratch, "usage").read_text().split())
        report = json.loads(Path(scratch, "evidence/report.json").read_text())
    count = batches * BATCH
    tokens = sum(sum(inputs(number)) + OUTPUT_TOKENS * (STEPS + 1) for number in range(count))
    sessions = {bundle["session"] for bundle in report["bundles"]}
    found = (len(sessions), report["runs"]["by_reason"], report["tokens"]["total"])
    if found != (count, {"completed": count}, tokens):
        sys.exit(f"expected {count} completed sessions and {tokens} tokens, but the report has {found}")
    return Sample(wall, user + system, kibibytes * 1024 / 1e6)


def measure(store: Path, batches: int, repeat: int) -> Sample:
    walls, cpus, peaks = zip(*(export(store, batches) for _ in range(repeat)), strict=True)
    result = Sample(statistics.median(walls), statistics.median(cpus), max(peaks))
    print(f"{batches * BATCH:>6} bundles: {result.wall:.2f} s, {result.cpu:.2f} s of CPU, {result.megabytes:.0f} MB")
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the bundles here, and reuse those it holds")
    parser.add_argument("--repeat", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store = (args.keep or Path(scratch)).resolve()
        make_bundles(store, BATCHES * BATCH)
        small, large = measure(store, 1, args.repeat), measure(store, BATCHES, args.repeat)
    growth = large.cpu / small.cpu / BATCHES
    print(f"CPU time for a bundle, large fleet against small: {growth:.2f}")
    return int(large.wall >= LIMIT_SECONDS or large.megabytes >= LIMIT_MB or growth > LIMIT_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
