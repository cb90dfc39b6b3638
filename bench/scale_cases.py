"""The cases of scale.py. A group builds an input of the given size, and yields a named sample for each use of it."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from scale_job import ANSWER, BINARY, Job, Model, Sample, call, require

Samples = Iterator[tuple[str, Sample]]
COMMIT = "git -c gc.auto=0 -c user.name=Bench -c user.email=bench@example.com commit -q"
RIPGREP = ["rg", "--no-config", "--no-require-git", "--hidden", "--glob=!.git", "--line-number", "--max-columns=500"]


def source(number: int, lines: int) -> str:
    return "".join(f"    let value_{line} = compute({number % 500}, {line}); // a step\n" for line in range(lines))


def searches(job: Job, patterns: dict[str, str]) -> Samples:
    for name, pattern in patterns.items():
        yield f"rg, {name}", job.measure(*RIPGREP, pattern)
        first = min((Path(line.split(":")[0]) for line in job.output.split("\n") if line), key=lambda path: path.parts)
        yield f"grep, {name}", job.run([call("grep", pattern=pattern)], sends=f"{first}:")


def repository(job: Job, files: int) -> Samples:
    if not (job.project / ".git").exists():
        for number in range(files):
            folder = job.project / f"part{number // 1000}/module{number // 25}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"file{number}.rs").write_text(source(number, 40))
        (job.project / "part0/zebra.toml").write_text("rare_needle = 1\n")
        (job.project / ".gitignore").write_text("/target\n*.o\n")
        job.prepare(f"git init -q; git add .; {COMMIT} -m Start")
    job.prepare("git checkout -q .")
    command = [call("bash", command="echo $((6 * 7))th")]
    yield "start-up", job.run()
    yield "first command", job.run(command, sends="42th")
    yield "20 commands", job.run([call("bash", command=f"echo {step}th") for step in range(20)], sends="19th")
    yield from searches(job, {"common": "compute", "rare": "rare_needle", "rare regex": r"\w+_ne+dle\s*="})
    yield "glob, common", job.run([call("glob", pattern="**/*.rs")], sends="part0/module0/file0.rs")
    yield "glob, rare", job.run([call("glob", pattern="*.toml")], sends="part0/zebra.toml")
    rules = job.root / "classified.toml"
    rules.write_text('[classification]\npaths = ["part0/module1/**"]\nmarkers = ["TOP SECRET"]\n')
    yield "start-up, with markers", job.run([], "--policy", str(rules))
    write, out = [call("write", path="part0/zebra.toml", content="changed = 1\n")], job.fresh("out")
    yield "one write, tracked", job.run(write, "--export", out)
    require(Path(out, "changes.patch").read_text().count("diff --git") == 1, "the patch should hold one file")
    yield "rewind", job.counterfoil("rewind", "--to", "1")
    require("rare_needle" in (job.project / "part0/zebra.toml").read_text(), "the file should be restored")
    yield "one write, --check", job.run(write, "--check", "grep -q changed part0/zebra.toml")
    change, out = [call("bash", command="find part*/module*00 -type f | xargs sed -i 1d")], job.fresh("out")
    yield "1% of files changed", job.run(change, "--export", out)
    changed = len(list(job.project.glob("part*/module*00/*")))
    require(Path(out, "changes.patch").read_text().count("diff --git") == changed, "the patch should hold each file")


def tree(job: Job, _: int) -> Samples:
    """Changes nothing. It suits any folder of source code that is large enough to hold each pattern."""
    yield "start-up", job.run()
    yield "first command", job.run([call("bash", command="echo $((6 * 7))th")], sends="42th")
    yield from searches(job, {"common": "return", "rare": "Fibonacci", "rare regex": r"(?i)\w+onacc\w"})


def history(job: Job, commits: int) -> Samples:
    secret = "k8Jq2vXw9LmZ4tRb7NcY"

    def commit(path: str, text: str) -> str:
        head = "commit refs/heads/main\ncommitter Bench <bench@example.com> 1700000000 +0000\ndata 1\n.\n"
        return f"{head}M 100644 inline {path}\ndata {len(text)}\n{text}\n"

    if not (job.project / ".git").exists():
        stream = commit(".env", f"DATABASE={secret}\n") + "".join(
            commit(f"part{n % 10}/module{n % 100}/file{n % 1000}.rs", f"// {n}\n") for n in range(commits - 2)
        )
        stream += commit(".env", "\n")
        job.prepare("git init -qb main; git fast-import --quiet; git reset -q --hard", stream.encode())
    yield "start-up", job.run()
    yield "first command", job.run([call("bash", command="git show HEAD~1:.env")], sends="DATABASE=")
    require(secret.encode() not in Model.last_request, "the committed secret should be masked")


def output(job: Job, megabytes: int) -> Samples:
    printers = {
        "equal lines": "yes 'test parser::reads_a_file ... ok'",
        "numbered lines": "yes 'Compiling a unit of the workspace, with its tests and its documentation' | cat -n",
        "random lines": "base64 /dev/urandom",
        "one line": "yes 'one word after another' | tr '\\n' ' '",
        "binary": "cat /dev/urandom",
    }
    for name, printer in printers.items():
        command = f"{printer} | head -c {megabytes}MB; echo; echo $((6 * 7))th"
        yield name, job.run([call("bash", command=command)], sends="42th")


def large_file(job: Job, megabytes: int) -> Samples:
    lines, path = megabytes * 1_000_000 // 50, job.project / "large.rs"
    path.write_text(source(1, lines) + "the_last_line\n")
    yield "read, first page", job.run([call("read", path=path.name)], sends="value_0 ")
    yield "read, last page", job.run([call("read", path=path.name, offset=lines)], sends="the_last_line")
    yield "grep", job.run([call("grep", pattern="the_l.st")], sends="the_last_line")
    yield "edit", job.run([call("edit", path=path.name, old="the_last_line", new="the_end")])
    require(path.read_text().endswith("step\nthe_end\n"), "the last line should be replaced")
    yield "edit, every line", job.run([call("edit", path=path.name, old="compute", new="derive", all=True)])
    require(path.read_text().count("derive") == lines, "every line should be changed")
    yield "edit, no match", job.run([call("edit", path=path.name, old="let absent = 1;\nx", new="y")], sends="nothing")
    yield "write over it", job.run([call("write", path=path.name, content="short\n")])
    require(path.read_text() == "short\n", "the file should be replaced")


def session(job: Job, steps: int) -> Samples:
    (job.project / "notes.rs").write_text(source(1, steps * 40))
    reads = [call("read", path="notes.rs", offset=step * 40 + 1, limit=40) for step in range(steps)]
    commands = [call("bash", command=f"echo {step}th") for step in range(steps)]
    yield "commands", job.run(commands, sends=f"{steps - 1}th")
    last, out = f"value_{steps * 40 - 1} ", job.fresh("out")
    yield "reads of 2 KB", job.run(reads, sends=last)
    yield "reads, --details", job.run(reads, "--details", "--export", out, sends=last)
    yield "--resume last", job.run([], "--resume", "last", sends=last)
    yield "--resume BUNDLE", job.run([], "--resume", out, sends=last)
    yield "verify", job.counterfoil("verify", out)
    yield "report", job.counterfoil("report", out, shows=f"tool calls {steps}")
    yield "sessions show", job.counterfoil("sessions", "show", "last", shows=last)
    yield "rewind", job.counterfoil("rewind", "--to", "2", "--conversation")
    yield "sessions forget", job.counterfoil("sessions", "forget", "--yes", "last", shows="Erased from")


def prompt(job: Job, megabytes: int) -> Samples:
    path = job.root / "prompt"
    path.write_text(source(1, megabytes * 1_000_000 // 50) + "the_last_line")
    yield "over the window", job.counterfoil("--prompt-file", str(path), "--budget", "100000", code=4)
    job.configure(window=100_000_000)
    yield "one reply", job.run([], "--prompt-file", str(path), sends="the_last_line")
    globs = [call("glob", pattern=f"{step}") for step in range(20)]
    yield "20 steps", job.run(globs, "--prompt-file", str(path), sends="the_last_line")
    yield "--details", job.run([], "--prompt-file", str(path), "--details", sends="the_last_line")
    job.configure(window=128_000)


def sessions(job: Job, count: int) -> Samples:
    replies, stored = job.root / "replies", job.home / ".local/share/counterfoil/sessions"
    replies.write_text(json.dumps({"text": ANSWER}))

    def store(_: int) -> None:
        command = [str(BINARY), "-p", "Go.", "--replay", str(replies)]
        subprocess.run(command, cwd=job.project, env=job.environment, capture_output=True, check=True)

    store(0)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(store, range(count - len(list(stored.iterdir())))))
    job.counterfoil("memory", "add", "--scope", "user", "--id", "note", "A convention to forget")
    job.counterfoil("sessions", "list")  # fills the kernel's cache, as the other inputs do by being written
    yield "start-up", job.run(sends="A convention to forget")
    yield "first command", job.run([call("bash", command="echo $((6 * 7))th")], sends="42th")
    yield "--resume last", job.run([], "--resume", "last", sends="42th")
    yield "sessions list", job.counterfoil("sessions", "list", "--json")
    listed = json.loads(job.output)
    require(len(listed) >= count, "every session should be listed")
    yield "sessions forget", job.counterfoil("sessions", "forget", "--yes", "last", shows="Erased from")
    yield "memory forget", job.counterfoil("memory", "forget", "--yes", "note", shows="Out of reach")
    out = job.fresh("out")
    yield "export", job.counterfoil("export", "--out", out)
    bundles = json.loads(Path(out, "evidence/report.json").read_text())["bundles"]
    require(len(bundles) >= count, "every run should be in the report")


def memory(job: Job, entries: int) -> Samples:
    for scope in ("project", "user", "global"):
        job.counterfoil("memory", "add", "--scope", scope, "--id", "note-0", "Convention 0")
        folder, body = next(job.root.rglob("note-0.md")).parent, "Run the tests before each commit.\n" * 10
        for number in range(1, entries):
            (folder / f"note-{number}.md").write_text(f"---\ntitle: Convention {number}\n---\n{body}")
        yield f"memory trust, {scope}", job.counterfoil("memory", "trust", "--all", "--yes")
        yield f"start-up, {scope}", job.run(sends=f"{scope}/note-")
        yield f"memory list, {scope}", job.counterfoil("memory", "list", shows=f"Convention {entries - 1}")
        shutil.rmtree(folder)


def commands(job: Job, _: int) -> Samples:
    job.prepare("rm -rf .github .counterfoil; git init -q")
    keys, policy = job.fresh("keys"), job.root / "policy.toml"
    policy.write_text('[organisation]\nid = "example"\nversion = 1\n[budget]\nsession_tokens = 1000\n')
    yield "one reply", job.run()
    for name, arguments, shows in [
        ("--version", [], "counterfoil"),
        ("--help", [], "Exit codes"),
        ("config check", [], "scripted"),
        ("policy check", [str(policy)], "policy.toml"),
        ("policy explain", ["bash", "git status && ls"], "allow"),
        ("key generate", ["--out", keys], "counterfoil.key"),
        ("policy sign", [str(policy), "--key", f"{keys}/counterfoil.key"], "minisig"),
        ("memory add", ["--id", "note", "A convention"], "note"),
        ("memory show", ["note"], "A convention"),
        ("agents", ["--json"], "["),
        ("hooks", ["--json"], "["),
        ("init", ["github", "--source", "example/counterfoil"], ".github"),
        ("schema", ["events"], "ToolCall"),
        ("completions", ["bash"], "complete"),
        ("man", [], ".TH"),
    ]:
        yield name, job.counterfoil(*name.split(), *arguments, shows=shows)
    shutil.rmtree(job.home / ".config")
    yield "demo", job.counterfoil("demo", shows="tokens:")


class Group(NamedTuple):
    samples: Callable[[Job, int], Samples]
    sizes: tuple[int, ...] = (1,)
    unit: str = ""


RUN_GROUPS = {
    "repository": Group(repository, (10_000, 100_000), "files"),
    "history": Group(history, (2_000, 20_000), "commits"),
    "output": Group(output, (100, 1_000), "MB"),
    "file": Group(large_file, (6, 60), "MB"),
    "session": Group(session, (200, 2_000), "steps"),
    "prompt": Group(prompt, (1, 10), "MB"),
    "sessions": Group(sessions, (1_000, 10_000), "sessions"),
    "memory": Group(memory, (100, 1_000), "entries"),
    "commands": Group(commands),
}
