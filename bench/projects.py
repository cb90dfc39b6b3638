"""Runs real projects' test suites outside and inside the sandbox, on each kind of CI host, and compares the results."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from projects_fix import prove_fix
from projects_job import HOSTS, THIS_HOST, USERS, BenchmarkError, Job, Outcome
from projects_list import FILE_CHURNS, PROJECTS
from projects_prepare import claim, install_debian_packages, prepare, progress
from projects_recipe import Project
from scale_job import BINARY

SAME = "same"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def verdict(outside: Outcome, inside: Outcome) -> str:
    if not outside.is_reference:
        return f"no reference: {outside}"
    agree = (inside.exit_code, inside.counts) == (outside.exit_code, outside.counts)
    return SAME if agree and not inside.trouble else str(inside)


def describe_references(references: dict[str, Outcome]) -> str:
    """Names the cells only if the host or the user changes the result outside."""
    cells: dict[str, list[str]] = {}
    for cell, outcome in references.items():
        cells.setdefault(str(outcome), []).append(cell)
    return "; ".join(f"{text} ({', '.join(names)})" if len(cells) > 1 else text for text, names in cells.items())


def compare(projects: Sequence[Project], hosts: Sequence[str], users: Sequence[str], work: Path) -> bool:
    columns = {f"{host}/{user}": (host, user) for host in hosts for user in users}
    rows, same = [], 0
    for project in projects:
        references, cells = {}, []
        for column, (host, user) in columns.items():
            job = Job(project, user, work)
            references[column] = outside = job.run_outside(host)
            cells.append(verdict(outside, job.run_inside(host, outside.patience)))
            progress(f"{project.name} {column}, {outside.wall_seconds:.1f} s outside: {cells[-1]}")
        rows.append([project.name, project.exercises, describe_references(references), *cells])
        same += cells.count(SAME)
    print_table(["Project", "Exercises", "Outside", *columns], rows)
    print(f"{same} of {len(projects) * len(columns)} cells are the same.")
    return same == len(projects) * len(columns)


def time_job(job: Job, host: str, repeat: int) -> list[str]:
    """Gives the medians, their ratios and a verdict. A suite that ends differently inside has no time to compare."""
    pairs = []
    for _ in range(repeat):
        outside = job.run_outside(host, "timed-outside")
        inside = job.run_inside(host, outside.patience, "timed-inside")
        if (difference := verdict(outside, inside)) != SAME:
            return [*[""] * 5, difference]
        pairs.append((outside, inside))
    reference = median(outside.wall_seconds for outside, _ in pairs)
    whole = median(inside.wall_seconds for _, inside in pairs)
    command = median(inside.command_seconds for _, inside in pairs)
    return [*(f"{figure:.3f}" for figure in (reference, whole, whole / reference, command, command / reference)), SAME]


def time_all(jobs: Sequence[Job], hosts: Sequence[str], repeat: int) -> bool:
    rows = []
    for job in jobs:
        for host in hosts:
            progress(f"timing {job.project.name} {host}/{job.user}")
            rows.append([job.project.name, f"{host}/{job.user}", *time_job(job, host, repeat)])
    print_table(["Project", "Host", "Outside, s", "Whole run, s", "Ratio", "Command, s", "Ratio", "Result"], rows)
    return all(row[-1] == SAME for row in rows)


def fix_all(jobs: Sequence[Job]) -> bool:
    all_fixed = True
    for job in jobs:
        if job.project.bug:
            try:
                print(f"Fixed {job.project.name} as {job.user}; {prove_fix(job, job.project.bug)}.", flush=True)
            except BenchmarkError as error:
                print(f"Did not fix {job.project.name} as {job.user}: {error}.", flush=True)
                all_fixed = False
    return all_fixed


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--projects", nargs="+", choices=[project.name for project in (*PROJECTS, *FILE_CHURNS)])
    parser.add_argument("--hosts", nargs="+", choices=HOSTS)
    parser.add_argument("--users", nargs="+", choices=USERS)
    parser.add_argument(
        "--work", type=Path, default=Path("/var/tmp/counterfoil-projects"), help="keeps the prepared jobs and the logs"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--time", type=int, metavar="N", help="print the medians of N runs on each side")
    mode.add_argument("--fix", action="store_true", help="fix a planted bug under the docker host")
    mode.add_argument("--quick", action="store_true", help="the cheap projects on two hosts, and the fix")
    arguments = parser.parse_args()
    if arguments.time is not None and arguments.time < 1:
        parser.error("--time needs at least 1")
    if arguments.fix and arguments.hosts:
        parser.error("--fix always runs under the docker host")
    return arguments


def choose_projects(arguments: argparse.Namespace) -> list[Project]:
    if arguments.projects:
        chosen = [project for project in (*PROJECTS, *FILE_CHURNS) if project.name in arguments.projects]
    elif arguments.time:
        chosen = [*PROJECTS, *FILE_CHURNS]
    else:
        chosen = [project for project in PROJECTS if project.quick or not arguments.quick]
    if arguments.fix and not (chosen := [project for project in chosen if project.bug]):
        raise BenchmarkError("none of these projects has a bug to plant")
    return chosen


def run(arguments: argparse.Namespace) -> bool:
    if os.geteuid():
        raise BenchmarkError("this needs root, to install packages and to change the user")
    if not BINARY.is_file():
        raise BenchmarkError(f"there is no {BINARY}; run `cargo build --release`, or set COUNTERFOIL")
    projects, work = choose_projects(arguments), arguments.work.resolve()
    users = arguments.users or (["root"] if arguments.time else USERS)
    claim(work)
    # The ordinary user may be unable to reach the original, and a build may replace it meanwhile.
    (work / "counterfoil").unlink(missing_ok=True)
    shutil.copyfile(BINARY, work / "counterfoil")
    (work / "counterfoil").chmod(0o755)
    install_debian_packages(projects, work)
    jobs = [Job(project, user, work) for project in projects for user in users]
    for job in jobs:
        prepare(job)
    progress(f"logs go to {work / 'logs'}")
    if arguments.time:
        return time_all(jobs, arguments.hosts or [THIS_HOST, "docker"], arguments.time)
    if arguments.fix:
        return fix_all(jobs)
    if arguments.quick:
        return all([compare(projects, arguments.hosts or ["docker", "no-landlock"], users, work), fix_all(jobs)])
    return compare(projects, arguments.hosts or HOSTS, users, work)


if __name__ == "__main__":
    try:
        sys.exit(0 if run(parse_arguments()) else 1)
    except BenchmarkError as error:
        sys.exit(f"projects.py: {error}")
