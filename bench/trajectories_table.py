"""The table of cost-weighted tokens and needed facts seen, for each trajectory and agent."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agents import AGENTS
from scripted_model import Json
from trajectories import HALVES


class Score(NamedTuple):
    tokens: float
    seen: int
    facts: int

    def __str__(self) -> str:
        return f"{self.tokens:,.0f} ({self.seen}/{self.facts})"


def cost_weighted(requests: Sequence[Json]) -> float:
    return float(sum(request["tokens"] - 0.9 * request["prefix"] for request in requests))


def score(results: Sequence[Json | None]) -> Score | None:
    """An agent that failed any of these trajectories has no total."""
    finished = [result for result in results if result]
    if len(finished) < len(results):
        return None
    hits = [hit for result in finished for _, hit in result["seen"]]
    return Score(sum(cost_weighted(result["requests"]) for result in finished), sum(hits), len(hits))


def ratio(scores: Mapping[str, Score | None]) -> str:
    peers = [(one.tokens, agent) for agent, one in scores.items() if one and AGENTS[agent].is_peer]
    if not peers or not (ours := scores.get("counterfoil")):
        return "-"
    tokens, best = min(peers)
    return f"{tokens / ours.tokens:.2f} ({best})"


def trajectory_rows(
    names: Sequence[str], agents: Sequence[str], results: Mapping[tuple[str, str], Json | None]
) -> list[list[str]]:
    groups = {f"{name} (held out)" if name in HALVES["held-out"] else name: [name] for name in names}
    groups |= {f"total: {half}": list(members) for half, members in HALVES.items() if set(members) <= set(names)}
    if len(names) > 1 and list(names) not in groups.values():
        groups["total"] = list(names)
    rows = [["cost-weighted tokens (facts seen)", *agents, "best peer / counterfoil"]]
    for label, members in groups.items():
        scores = {agent: score([results[name, agent] for name in members]) for agent in agents}
        rows.append([label, *(str(one or "failed") for one in scores.values()), ratio(scores)])
    return rows
