"""One agent's run of one scenario or trajectory, in namespaces of its own."""

import json
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from string import Template

from agents import AGENTS, OTLP_ENDPOINT, Agent, locations
from long_scenario import long
from projects_job import AS_HOST, THIS_HOST
from scenarios import TEST_RUNS, ci_fix, hello, runaway, steps, summary
from scripted_model import Json, ScriptedModel, tokenizer
from trajectories import TRAJECTORIES

PROMPT = "The build is failing. Find the cause and fix it."
TIMEOUT_S = 120
TRAJECTORY_TIMEOUT_S = 600
SCENARIOS = {"hello": hello, "steps": steps, "ci-fix": ci_fix, "long": long, "runaway": runaway}


def tree_rss() -> int:
    """Resident bytes of every other process in this PID namespace."""
    pages = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            forked_only = int(fields[6]) & 0x40  # PF_FORKNOEXEC: still shares its parent's pages
            if stat.parent.name != "1" and not forked_only:
                pages += int(fields[21])
    return pages * resource.getpagesize()


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(agent: Agent, scenario: str, exact: bool, extra: str, root: Path) -> Json:
    """One run. This process is PID 1 of fresh network and PID namespaces."""
    assert os.getpid() == 1, "refusing to start an agent outside the namespaces"
    trajectory = TRAJECTORIES.get(scenario)
    home, repo, tmp = root / "home", root / ("project" if trajectory else "repo"), root / "tmp"
    for path in (home, repo, tmp):
        path.mkdir(exist_ok=True)
    script = trajectory.plant(repo) if trajectory else SCENARIOS[scenario](repo)
    model = ScriptedModel(script, exact, summary() if trajectory or scenario == "long" else "Benchmark")
    threading.Thread(target=model.serve_forever, daemon=True).start()
    names = {"URL": model.url, "HOME": home, **locations()}
    env = {
        "HOME": str(home),
        "TMPDIR": str(tmp),
        "PATH": os.defpath,
        "LANG": "C.UTF-8",
        "SHELL": "/bin/bash",
        "CI": "true",
        **{k: Template(v).substitute(names) for k, v in agent.env.items()},
    }
    for folder, files in ((home, agent.files), (repo, agent.repository_files)):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(Template(text).substitute(names))
    env["PATH"] += "".join(f":{Path(p).parent}" for p in map(shutil.which, ("git", "node")) if p)
    # There is one commit, as in a shallow checkout, so that no history gives a planted fault away.
    subprocess.run(
        "rm -rf .git && git init -qb main && git add . && git -c user.name=ci -c user.email=ci@example.com "
        "commit -qm init --allow-empty",
        shell=True,
        cwd=repo,
        env=env,
        check=True,
    )
    argv = [Template(word).substitute(names) for word in shlex.split(f"{agent.argv} {extra} {agent.prompt_flag}")]
    if exact:
        tokenizer()

    with (root / "stdout").open("w") as out, (root / "stderr").open("w") as err:
        cpu, start, rss = children_cpu(), time.monotonic(), 0
        process = subprocess.Popen([*argv, PROMPT], cwd=repo, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        watchdog = threading.Timer(TRAJECTORY_TIMEOUT_S if trajectory else TIMEOUT_S, process.kill)
        watchdog.daemon = True  # or an interrupted run would wait for it
        watchdog.start()
        while exact and not trajectory and process.poll() is None:  # sampling would disturb a timed run
            rss = max(rss, tree_rss())
            if model.played > len(model.steps):
                process.kill()
            time.sleep(0.003)
        code, wall = process.wait(), time.monotonic() - start
        watchdog.cancel()
    for entry in Path("/proc").glob("[0-9]*"):  # what the agent left running still counts as its CPU time
        if entry.name != "1":
            with suppress(ProcessLookupError):
                os.kill(int(entry.name), signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    main = [r for r in model.log if r.step is not None]
    return {
        "exit": code,
        "wall": wall,
        "cpu": children_cpu() - cpu,
        "rss": rss,
        "complete": code == 0 and model.played == len(model.steps),
        "first_request": main[0].arrived - start if main else None,
        "requests": [asdict(r) for r in model.log],
        "last_body": model.last_body,
        "seen": [(s.expect, r.saw_expected) for s, r in zip(model.steps, main[1:], strict=False) if s.expect],
        "fixed": trajectory.is_fixed(repo, env) if trajectory else None,
        "missing": [pattern for pattern in agent.leaves if not any(home.glob(pattern))],
        "traces": model.traces,
        "commands_run": (repo / ".runs").read_text().count("\n") if (repo / ".runs").exists() else 0,
        **{name: (root / name).read_text(errors="replace") for name in ("stdout", "stderr")},
    }


def why_failed(agent: Agent, scenario: str, exact: bool, result: Json) -> str | None:
    """An agent that could not run the commands still plays the script to its end, and would look cheap."""
    if scenario == "runaway" and result["exit"] == 4 and not result["requests"]:  # the budget allows no request
        return None
    if not result["requests"] or (scenario not in ("runaway", "long") and not result["complete"]):
        return f"exit {result['exit']} after {len(result['requests'])} requests: {result['stderr'][-300:]}"
    if scenario == "ci-fix" and result["commands_run"] != TEST_RUNS:
        return f"ran the test script {result['commands_run']} times out of {TEST_RUNS}"
    if exact and result["seen"] and not any(hit for _, hit in result["seen"]):
        return "no command's output reached the model"
    if scenario in TRAJECTORIES and not result["fixed"]:
        return "the fix is not in place, or the suite fails with it"
    if scenario in TRAJECTORIES and not dict(result["seen"])[TRAJECTORIES[scenario].passed]:
        return "the suite did not pass under the agent"
    if result["missing"]:
        return f"left no {result['missing'][0]}"
    if OTLP_ENDPOINT in agent.env and not result["traces"]:
        return "sent no trace"
    return None


@dataclass(frozen=True)
class Runner:
    """What all runs of one comparison share. `work` holds the prepared projects."""

    host: str
    logs: Path | None
    work: Path

    def run(self, name: str, scenario: str, exact: bool, extra: str = "") -> Json:
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        unshare = ["unshare", *user, "--net", "--pid", "--kill-child", "--mount-proc"]
        # The host's limits bind the measuring process too, so that no time includes setting them.
        limits = [] if self.host == THIS_HOST else [sys.executable, str(AS_HOST), self.host]
        # Not under /tmp: Codex declines to set up its sandbox binaries in a home there.
        with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
            root, setup = scratch, "ip link set lo up"
            if scenario in TRAJECTORIES:
                # Environments and builds hold absolute paths, so the copy takes the original's place.
                root = str(TRAJECTORIES[scenario].job(self.work).folder)
                subprocess.run(["cp", "--archive", f"{root}/.", scratch], check=True)
                setup += f" && mount --bind {shlex.join([scratch, root])}"
            job = [sys.executable, "-B", __file__, json.dumps([name, scenario, exact, extra, root])]
            output = subprocess.check_output([*unshare, "sh", "-c", f'{setup} && exec "$@"', "sh", *limits, *job])
        if self.logs:
            self.logs.mkdir(parents=True, exist_ok=True)
            label = re.sub(r"\W+", "-", f"{name} {scenario} {'exact' if exact else 'timed'} {extra}").strip("-")
            (self.logs / f"{label}.json").write_bytes(output)
        result: Json = json.loads(output)
        if reason := why_failed(AGENTS[name], scenario, exact, result):
            raise RuntimeError(reason)
        return result

    def attempt(self, name: str, scenario: str, exact: bool, extra: str = "") -> Json | None:
        """Gives nothing, and says why, if the run fails."""
        try:
            return self.run(name, scenario, exact, extra)
        except (RuntimeError, subprocess.CalledProcessError) as error:
            print(f"{scenario} {name} failed: {error}", file=sys.stderr)
            return None


def main(job: str) -> None:
    name, scenario, exact, extra, root = json.loads(job)
    print(json.dumps(measure(AGENTS[name], scenario, exact, extra, Path(root))))


if __name__ == "__main__":
    main(sys.argv[1])
