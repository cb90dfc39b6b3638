"""The agents under test. To add one, add an entry to AGENTS.

In `argv`, `installed`, `env` and `files`, $URL is the scripted model, $PEERS the peers' node_modules,
$BENCH this directory, $COUNTERFOIL our binary and $HOME the run's fresh home.
The prompt is appended to `argv`, after `prompt_flag` where there is one.
"""

import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Budget:
    """Arguments that set a limit, and what the limit counts (`new tokens`: uncached input + output)."""

    args: str
    limit: float
    unit: Literal["usd", "turns", "tokens", "new tokens"]


@dataclass(frozen=True)
class Agent:
    argv: str
    installed: str  # the file, or the npm package, whose size is reported
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # relative to $HOME
    budgets: tuple[Budget, ...] = ()
    prompt_flag: str = ""
    long_args: str = ""  # raises the budget for the `long` scenario and the trajectories
    repository_files: dict[str, str] = field(default_factory=dict)
    leaves: tuple[str, ...] = ()  # patterns, relative to $HOME, of files that prove its features were on

    @property
    def is_peer(self) -> bool:
        return "$PEERS" in self.argv


def locations() -> dict[str, Path]:
    """The values of $BENCH, $COUNTERFOIL and, where it is set, $PEERS."""
    bench = Path(__file__).resolve().parent
    binary = Path(os.environ.get("COUNTERFOIL", bench.parent / "target/release/counterfoil"))
    found = {"BENCH": bench, "COUNTERFOIL": binary.resolve()}
    if peers := os.environ.get("PEERS"):
        found["PEERS"] = Path(peers).resolve() / "node_modules"
    return found


CODEX_PACKAGE = "$PEERS/@openai/codex-linux-x64"
CODEX = f"{CODEX_PACKAGE}/vendor/x86_64-unknown-linux-musl/bin/codex exec --json"
CODEX_ENV = {"BENCH_KEY": "dummy"}
CODEX_FILES = {
    ".codex/config.toml": """
model_provider = "bench"
approval_policy = "never"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features = { plugins = false, apps = false }  # both fetch catalogues at start-up
model_providers.bench = { name = "bench", base_url = "$URL/v1", env_key = "BENCH_KEY" }
"""
}
CODEX_BUDGETS = tuple(
    Budget(
        f"-c 'features.rollout_budget={{enabled=true,limit_tokens={n},reminder_at_remaining_tokens=[500]}}'",
        n,
        "new tokens",
    )
    for n in (1_000, 30_000, 50_000)
)

CLAUDE_PACKAGE = "$PEERS/@anthropic-ai/claude-code-linux-x64"
CLAUDE = (
    f"{CLAUDE_PACKAGE}/claude -p --allowedTools Bash --permission-mode dontAsk --output-format stream-json --verbose"
)
CLAUDE_ENV = {
    "ANTHROPIC_BASE_URL": "$URL",
    "ANTHROPIC_API_KEY": "dummy",
    "CLAUDE_CODE_TMPDIR": "$HOME/../tmp",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_AUTOUPDATER": "1",
}
CLAUDE_BUDGETS = (
    *(Budget(f"--max-budget-usd {n}", n, "usd") for n in (0.01, 0.25, 0.5)),
    Budget("--max-turns 10", 10, "turns"),
)

COUNTERFOIL = Agent(
    "$COUNTERFOIL --policy edit --base-url $URL/v1 --model scripted --output json",
    "$COUNTERFOIL",
    budgets=tuple(Budget(f"--budget {n}", n, "tokens") for n in (1_000, 30_000, 300_000)),
    prompt_flag="-p",
    long_args="--budget 50000000",
)
OTLP_ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
EVERYTHING_CONFIG = """
archive.url = "file://$HOME/archive"
allowances = [{ name = "bench", period = "month", tokens = "200m" }]
sandbox.hosts = ["packages.example.invalid"]
"""
EVERYTHING_POLICY = """
classification.paths = ["hr/**"]
permissions.rules = [
    { tool = "bash", match = "git push *", decision = "deny" },
    { tool = "bash", match = "curl *", decision = "deny" },
    { tool = "bash", match = "sudo *", decision = "deny" },
    { tool = "read", match = "hr/**", decision = "deny" },
    { tool = "write", match = "hr/**", decision = "deny" },
]
"""

AGENTS = {
    "counterfoil": COUNTERFOIL,
    "counterfoil-all": replace(
        COUNTERFOIL,
        argv=f"{COUNTERFOIL.argv} --policy $HOME/policy.toml --export $HOME/bundle",
        env={OTLP_ENDPOINT: "$URL"},
        files={".config/counterfoil/config.toml": EVERYTHING_CONFIG, "policy.toml": EVERYTHING_POLICY},
        # Without a classified file, there would be no lines to look for in each output.
        repository_files={"hr/pay.csv": "".join(f"staff-{n:04},grade-{n % 9},{40_000 + 37 * n}\n" for n in range(200))},
        leaves=("bundle/evidence/*", "archive/runs/*/evidence/*", "archive/ledger/*2.jsonl"),
    ),
    "baseline": Agent("python3 -I $BENCH/baseline_agent.py $URL", "$BENCH/baseline_agent.py"),
    "codex": Agent(f"{CODEX} --sandbox workspace-write", CODEX_PACKAGE, CODEX_ENV, CODEX_FILES, CODEX_BUDGETS),
    "codex-lean": Agent(
        f"{CODEX} --sandbox danger-full-access --ephemeral --model gpt-5.5",
        CODEX_PACKAGE,
        CODEX_ENV,
        CODEX_FILES,
        CODEX_BUDGETS,
    ),
    "claude": Agent(CLAUDE, CLAUDE_PACKAGE, CLAUDE_ENV, budgets=CLAUDE_BUDGETS),
    "claude-bare": Agent(
        f"{CLAUDE} --bare --no-session-persistence", CLAUDE_PACKAGE, CLAUDE_ENV, budgets=CLAUDE_BUDGETS
    ),
    "pi": Agent(
        "node $PEERS/@mariozechner/pi-coding-agent/dist/cli.js --mode json --model bench/scripted -p",
        "$PEERS/@mariozechner/pi-coding-agent",
        {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"},
        {
            ".pi/agent/models.json": json.dumps(
                {
                    "providers": {
                        "bench": {
                            "baseUrl": "$URL/v1",
                            "api": "openai-completions",
                            "apiKey": "dummy",
                            "models": [{"id": "scripted", "contextWindow": 1_000_000}],
                        }
                    }
                }
            )
        },
    ),
    "opencode": Agent(
        "$PEERS/opencode-linux-x64/bin/opencode run --pure --format json --title bench --model bench/scripted",
        "$PEERS/opencode-linux-x64",
        {f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "SHARE")},
        {
            ".config/opencode/opencode.json": json.dumps(
                {
                    "provider": {
                        "bench": {
                            "npm": "@ai-sdk/openai-compatible",
                            "options": {"baseURL": "$URL/v1", "apiKey": "dummy"},
                            "models": {"scripted": {"limit": {"context": 1_000_000, "output": 32_000}}},
                        }
                    }
                }
            )
        },
    ),
    "gemini": Agent(
        "node $PEERS/@google/gemini-cli/bundle/gemini.js --skip-trust --yolo -o stream-json -m gemini-2.5-pro -p",
        "$PEERS/@google/gemini-cli",
        {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": "$URL"},
        {
            ".gemini/settings.json": json.dumps(
                {
                    "security": {"auth": {"selectedType": "gemini-api-key"}},
                    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
                    "privacy": {"usageStatisticsEnabled": False},
                    "telemetry": {"enabled": False},
                }
            )
        },
    ),
}
