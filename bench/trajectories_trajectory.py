"""A trajectory: a real project, a fault to plant in it, and the calls with which a model finds and fixes the fault."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from projects_job import SUITE_LOG, BenchmarkError, Job
from projects_recipe import Bug, Project
from scripted_model import Step


@dataclass(frozen=True)
class Trajectory:
    project: Project
    bug: Bug
    # Only a passing suite prints this. The last call prints little else, so that no agent cuts the proof away.
    passed: str
    steps: tuple[Step, ...]

    def __post_init__(self) -> None:
        # A fact that the model itself had written would count as seen, whatever the agent showed.
        written = ""
        for step in self.steps:
            written += step.text + step.command
            if step.expect and step.expect in written:
                raise BenchmarkError(f"{self.project.name} writes {step.expect!r} before it expects it")

    def job(self, work: Path) -> Job:
        return Job(self.project, "root", work)

    def plant(self, checkout: Path) -> list[Step]:
        (checkout / SUITE_LOG).unlink(missing_ok=True)
        file = checkout / self.bug.path
        text = file.read_text()
        if text.count(self.bug.right) != 1:
            raise BenchmarkError(f"{file} should hold {self.bug.right!r} once")
        file.write_text(text.replace(self.bug.right, self.bug.wrong))
        return list(self.steps)

    def is_fixed(self, checkout: Path, environment: Mapping[str, str]) -> bool:
        """The fix is the only change, and the suite passes with it."""

        def shell(command: str) -> "subprocess.CompletedProcess[str]":
            argv = ["bash", "-c", command]
            return subprocess.run(argv, cwd=checkout, env=environment, capture_output=True, text=True, check=False)

        return (
            self.bug.right in (checkout / self.bug.path).read_text()
            and shell("git diff --name-only HEAD").stdout.split() == [self.bug.path]
            and shell(self.project.test).returncode == 0
        )
