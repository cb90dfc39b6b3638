"""Installs toolchains, fetches sources and prepares each job as CI would. Finished steps are not repeated."""

import fcntl
import functools
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from projects_job import SUITE_LOG, THIS_HOST, BenchmarkError, Job, remove, run_step
from projects_recipe import Project

DRIVER_PACKAGES = ("git", "iproute2", "util-linux", "python3-pip")
# A job's environment is clean, but its installation must reach the registries as this machine does.
NETWORK_VARIABLE = re.compile(r"CERT|CA_BUNDLE|_PROXY$|INDEX|REGISTRY$", re.IGNORECASE)


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def claim(work: Path) -> None:
    """Makes the work folder, and holds it until this process ends."""
    os.umask(0o022)
    work.mkdir(parents=True, exist_ok=True)
    # Root runs programs from this folder, and anyone may have made it first.
    if work.stat().st_uid or work.stat().st_mode & 0o022:
        raise BenchmarkError(f"{work} must belong to root, and nobody else may write in it")
    if closed := [folder for folder in (work, *work.parents) if not folder.stat().st_mode & 0o001]:
        raise BenchmarkError(f"an ordinary user cannot enter {closed[0]}; choose another --work")
    try:
        fcntl.flock(os.open(work / "lock", os.O_RDONLY | os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise BenchmarkError(f"another run is using {work}") from None
    (work / "logs").mkdir(exist_ok=True)


def is_installed(package: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return subprocess.run(query, capture_output=True, check=False).stdout.startswith(b"installed")


def apt_get(work: Path, *arguments: str) -> None:
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    run_step(["apt-get", "-qqy", *arguments], work, environment, work / "logs/apt.log")


@functools.cache
def update_debian_index(work: Path) -> None:
    apt_get(work, "update")


def install_debian_packages(projects: Sequence[Project], work: Path) -> None:
    wanted = {name for project in projects for name in (*project.debian_packages, *project.source.debian_packages)}
    if missing := sorted(name for name in wanted.union(DRIVER_PACKAGES) if not is_installed(name)):
        progress(f"installing {' '.join(missing)}")
        update_debian_index(work)
        apt_get(work, "install", "--no-install-recommends", *missing)


def is_made(folder: Path, recipe: str) -> bool:
    stamp = folder / "recipe"
    return stamp.exists() and stamp.read_text() == recipe


@contextmanager
def making(folder: Path, recipe: str) -> Iterator[None]:
    """Starts from an empty folder, and records the recipe only on success."""
    progress(f"preparing {folder}")
    remove(folder)
    folder.mkdir(parents=True)
    yield
    (folder / "recipe").write_text(recipe)


def make_shared(job: Job, folder: Path, script: str) -> None:
    """Runs a download that all users share, as root and with the caller's settings."""
    if is_made(folder, script):
        return
    if "apt-get" in script:
        update_debian_index(job.work)
    environment = {**os.environ, "PATH": ":".join([*job.toolchain_path, os.environ["PATH"]])}
    with making(folder, script):
        run_step(["bash", "-ec", f"{script}\nchmod -R a+rX ."], folder, environment, job.log("steps.log"))


def prepare(job: Job) -> None:
    project, download = job.project, job.work / "sources" / job.project.name
    for toolchain in project.toolchains:
        make_shared(job, job.work / "toolchains" / toolchain.name, toolchain.install)
    make_shared(job, download, project.source.fetch)
    recipe = repr((project.source, project.toolchains, project.install, project.test, project.ignored))
    if is_made(job.folder, recipe):
        return
    with making(job.folder, recipe):
        job.home.mkdir()
        subprocess.run(["cp", "--archive", download / "source", job.checkout], check=True)
        with (job.checkout / ".gitignore").open("a") as ignore_file:
            ignore_file.writelines(f"\n{pattern}" for pattern in (*project.ignored, f"/{SUITE_LOG}\n"))
        subprocess.run(["chown", "--recursive", f"{job.user}:", job.folder], check=True)
        job.shell(project.install, {name: value for name, value in os.environ.items() if NETWORK_VARIABLE.search(name)})
        job.shell("git init --quiet --initial-branch main")
        job.commit("Import the project")
        warm_up = job.run_outside(THIS_HOST, "warm-up")
        if not warm_up.is_reference:
            raise BenchmarkError(f"{project.name} does not work outside the sandbox ({warm_up}); see {job.log('')}")
