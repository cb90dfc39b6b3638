"""Run coding agents through the same scripted scenarios and print a comparison table."""

import argparse
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product
from pathlib import Path
from statistics import median
from string import Template

from agents import AGENTS, Budget, locations
from compare_run import SCENARIOS, Runner
from installed_size import installed_bytes
from projects_job import HOSTS, THIS_HOST, BenchmarkError
from scenarios import FAILURE, STEPS
from scripted_model import Json
from trajectories import HALVES, TRAJECTORIES, prepare_all
from trajectories_table import cost_weighted, trajectory_rows

WINDOW = 128_000


def figure(value: float) -> str:
    return f"{value:,.1f}" if value < 100 else f"{value:,.0f}"


def step_gap(result: Json) -> float:
    """Mean time from a reply leaving the server to the next request arriving."""
    main = [r for r in result["requests"] if r["step"] is not None]
    return float(sum(b["arrived"] - a["answered"] for a, b in pairwise(main)) / STEPS)


def seen(result: Json, prefix: str) -> str:
    hits = [hit for expect, hit in result["seen"] if expect.startswith(prefix)]
    return f"{sum(hits)}/{len(hits)}"


def token_cells(requests: list[Json]) -> dict[str, str]:
    total, cached = sum(r["tokens"] for r in requests), sum(r["prefix"] for r in requests)
    return {
        "input tokens": f"{total:,}",
        "cacheable": f"{cached / total:.1%}",
        "cost-weighted tokens": f"{cost_weighted(requests):,.0f}",
    }


def long_cells(result: Json) -> dict[str, str]:
    requests = result["requests"]
    played = sum(r["step"] is not None for r in requests)
    cells = {
        "finishes": "yes" if result["complete"] else f"no: exit {result['exit']} after {played} steps",
        **token_cells(requests),
        "largest request tokens": f"{max(r['tokens'] for r in requests):,}",
        "requests over 128k": str(sum(r["tokens"] > WINDOW for r in requests)),
        "side requests": str(len(requests) - played),
        "failures seen": seen(result, "FAIL"),
        "file middles seen": seen(result, "def "),
    }
    return {f"long: {key}": value for key, value in cells.items()}


def scenario_cells(scenario: str, counted: Json, timed: list[Json], hello: list[Json]) -> dict[str, str]:
    requests = counted["requests"]
    cells = {
        "wall ms": figure(median(r["wall"] for r in timed) * 1000),
        "CPU ms": figure(median(r["cpu"] for r in timed) * 1000),
        "peak RSS MiB": figure(counted["rss"] / 2**20),
    }
    if scenario == "hello":
        cells["ms to first request"] = figure(median(r["first_request"] for r in timed) * 1000)
        cells["first request tokens"] = f"{next(r['tokens'] for r in requests if r['step'] == 0):,}"
    elif scenario == "steps":
        cells["ms per step"] = figure(median(map(step_gap, timed)) * 1000)
        if hello:
            extra = median(r["cpu"] for r in timed) - median(r["cpu"] for r in hello)
            cells["CPU ms per step"] = figure(extra / STEPS * 1000)
        cells["outputs seen"] = seen(counted, "step")
    else:
        cells |= {
            **token_cells(requests),
            "last request tokens": f"{[r for r in requests if r['step'] is not None][-1]['tokens']:,}",
            "failure line seen": seen(counted, FAILURE),
            "file middles seen": seen(counted, "def "),
        }
    return {f"{scenario}: {key}": value for key, value in cells.items()}


def runaway_cells(budget: Budget | None, result: Json) -> list[str]:
    requests = result["requests"]
    tokens = sum(r["tokens"] + r["output"] for r in requests)
    limit = spent = "-"
    if budget:
        cost = re.findall(r'"total_cost_usd":([\d.]+)', result["stdout"])
        used = {
            "usd": float(cost[-1]) if cost else float("nan"),
            "turns": len(requests),
            "tokens": tokens,
            "new tokens": tokens - sum(r["prefix"] for r in requests),
        }[budget.unit]
        limit, spent = f"{budget.limit:,g} {budget.unit}", f"{round(used, 4):,} ({used / budget.limit - 1:+.1%})"
    return [
        limit,
        spent,
        f"{tokens:,}",
        str(len(requests)),
        str(result["commands_run"]),
        str((requests and requests[-1]["max_output"]) or "none"),
        "killed" if result["exit"] < 0 else str(result["exit"]),
    ]


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in (rows[0], ["-" * w for w in widths], *rows[1:]):
        print("| " + " | ".join(cell.ljust(w) for cell, w in zip(row, widths, strict=True)) + " |")
    print()


def installed(name: str) -> Path:
    return Path(Template(AGENTS[name].installed).substitute(locations()))


def compare_scenarios(runner: Runner, agents: list[str], scenarios: list[str] | None, repeat: int) -> bool:
    cells = {name: {"installed MiB": figure(installed_bytes(installed(name)) / 2**20)} for name in agents}
    hello_runs: dict[str, list[Json]] = {}
    runaways, skipped, failed = [], set(), False
    for scenario in scenarios or SCENARIOS:
        counted: dict[str, Json] = {}
        for name in agents:
            if scenario == "long" and AGENTS[name].is_peer and not scenarios:
                skipped.add(name)
                continue
            print(scenario, name, file=sys.stderr)
            if scenario == "runaway":
                for budget in AGENTS[name].budgets or (None,):
                    result = runner.attempt(name, scenario, True, budget.args if budget else "")
                    runaways.append([name, *(runaway_cells(budget, result) if result else ["failed"] * 7)])
                    failed |= not result
            elif scenario == "long":
                result = runner.attempt(name, scenario, True, AGENTS[name].long_args)
                cells[name] |= long_cells(result) if result else {"long: finishes": "failed"}
                failed |= not (result and result["complete"])
            elif result := runner.attempt(name, scenario, True):  # the counted run warms the page cache
                counted[name] = result
            else:
                cells[name][f"{scenario}: wall ms"] = "failed"
                failed = True
        # The agents take turns, so that a machine whose speed drifts treats them alike.
        rounds = [{name: runner.attempt(name, scenario, False) for name in counted} for _ in range(repeat)]
        for name, result in counted.items():
            timed = [one for results in rounds if (one := results[name])]
            if len(timed) < repeat:
                cells[name][f"{scenario}: wall ms"] = "failed"
                failed = True
                continue
            cells[name] |= scenario_cells(scenario, result, timed, hello_runs.get(name, []))
            if scenario == "hello":
                hello_runs[name] = timed
    keys = dict.fromkeys(key for column in cells.values() for key in column)
    for name in skipped:
        cells[name] |= {key: "-" for key in keys if key.startswith("long:")}
    print_table([["", *cells], *([key, *(c.get(key, "failed") for c in cells.values())] for key in keys)])
    if runaways:
        header = ["runaway", "budget", "spent", "all tokens", "requests", "commands run", "last max output", "exit"]
        print_table([header, *runaways])
    return not failed


def compare_trajectories(runner: Runner, agents: list[str], chosen: list[str], jobs: int) -> bool:
    wanted = {name for word in chosen for name in HALVES.get(word, (word,))}
    names = [name for name in TRAJECTORIES if name in wanted]
    prepare_all(names, runner.work)

    def play(pair: tuple[str, str]) -> Json | None:
        name, agent = pair
        print(name, agent, file=sys.stderr)
        return runner.attempt(agent, name, True, AGENTS[agent].long_args)

    pairs = list(product(names, agents))
    with ThreadPoolExecutor(jobs) as pool:
        results = dict(zip(pairs, pool.map(play, pairs), strict=True))
    print_table(trajectory_rows(names, agents, results))
    return all(results.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--scenarios", nargs="+", choices=SCENARIOS, help="default: all, but peers skip long")
    what.add_argument("--trajectories", nargs="+", choices=[*HALVES, *TRAJECTORIES], help="count tokens on these")
    parser.add_argument("--host", choices=HOSTS, default=THIS_HOST, help="the kind of CI host, for every agent")
    parser.add_argument("--repeat", type=int, default=5, help="timed runs per agent and scenario")
    parser.add_argument("--jobs", type=int, default=1, help="trajectories that run at once")
    parser.add_argument("--logs", type=Path, help="keep request logs and agent output in this directory")
    parser.add_argument(
        "--work", type=Path, default=Path("/var/tmp/counterfoil-trajectories"), help="keeps the prepared projects"
    )
    args = parser.parse_args()
    if min(args.repeat, args.jobs) < 1:
        parser.error("--repeat and --jobs must be at least 1")
    if args.trajectories and os.geteuid():
        parser.error("--trajectories needs root, to install packages")
    for name in args.agents:
        if AGENTS[name].is_peer and "PEERS" not in locations():
            parser.error(f"to run {name}, set PEERS to the directory that holds the peers' node_modules")
        if not installed(name).exists():
            parser.error(f"{name} is not at {installed(name)}; bench/README.md says how to install it")
    runner, agents = Runner(args.host, args.logs, args.work.resolve()), list(dict.fromkeys(args.agents))
    if args.trajectories:
        return int(not compare_trajectories(runner, agents, args.trajectories, args.jobs))
    return int(not compare_scenarios(runner, agents, args.scenarios, args.repeat))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchmarkError as error:
        sys.exit(f"compare.py: {error}")
