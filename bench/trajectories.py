"""The trajectories by name and by half, and the preparation of their projects."""

from pathlib import Path

from projects_prepare import claim, install_debian_packages, prepare
from trajectories_held_out import HELD_OUT
from trajectories_tuning import TUNING

TRAJECTORIES = {trajectory.project.name: trajectory for trajectory in (*TUNING, *HELD_OUT)}
HALVES = {
    half: tuple(trajectory.project.name for trajectory in members)
    for half, members in (("tuning", TUNING), ("held-out", HELD_OUT), ("all", (*TUNING, *HELD_OUT)))
}


def prepare_all(names: list[str], work: Path) -> None:
    claim(work)
    install_debian_packages([TRAJECTORIES[name].project for name in names], work)
    for name in names:
        prepare(TRAJECTORIES[name].job(work))
