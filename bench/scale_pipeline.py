"""The cases of scale.py for a CI job's commands: reviews, publishing, the archive, traces and resumes."""

import json
import shutil
import subprocess
from collections import deque
from pathlib import Path

from scale_cases import COMMIT, Group, Samples, source
from scale_job import ANSWER, Job, Model, call, require

FINDINGS = 100


def as_github_job(job: Job) -> None:
    """A job for a pull request of the last commit. The model's server plays the forge too."""
    head, base = subprocess.check_output(["git", "rev-parse", "HEAD", "HEAD~"], cwd=job.project, text=True).split()
    request = {"number": 1, "head": {"sha": head, "ref": "work"}, "base": {"sha": base}, "title": "Change it"}
    (job.root / "event").write_text(json.dumps({"pull_request": request}))
    server = f"http://127.0.0.1:{job.port}"
    Model.pages = {"/user": '{"id": 1}', "/repos/acme/shop/pulls/1": json.dumps(request)}
    Model.repository = job.project
    job.variables = {
        "GITHUB_SERVER_URL": server,
        "GITHUB_API_URL": server,
        "GITHUB_REPOSITORY": "acme/shop",
        "GITHUB_SHA": head,
        "GITHUB_EVENT_NAME": "pull_request",
        "GITHUB_EVENT_PATH": str(job.root / "event"),
        "GITHUB_OUTPUT": str(job.root / "outputs"),
        "GITHUB_STEP_SUMMARY": str(job.root / "summary"),
    }


def request(job: Job, files: int) -> Samples:
    if not (job.project / ".git").exists():
        for number in range(files):
            (job.project / f"file{number}.rs").write_text(source(number, 40))
        job.prepare(f"git init -qb work; git add .; {COMMIT} -m Start; sed -i s/step/stage/ *; {COMMIT} -am Change")
    job.prepare("git checkout -q .; git clean -qfd")
    as_github_job(job)
    findings = [call("finding", path=f"file{n}.rs", line=3, severity="low", text=f"Fault {n}") for n in range(FINDINGS)]
    for service in ("gitlab", "github"):
        out, Model.script = job.fresh("out"), deque(findings)
        inputs = {"PROMPT": "Review.", "FINDINGS": "true", "EXPORT": out}
        job.variables |= {f"COUNTERFOIL_INPUT_{name}": value for name, value in inputs.items()}
        yield f"ci {service}, {FINDINGS} findings", job.counterfoil("ci", service, shows="tokens:")
    job.variables["COUNTERFOIL_FORGE_TOKEN"] = "made-up-token"
    yield "publish --as review", job.counterfoil("publish", out, "--as=review", "--dry-run", shows="Fault 99")
    out = job.fresh("out")
    yield "a fix of every file", job.run([call("bash", command="sed -i s/stage/phase/ *")], "--export", out)
    yield "verify, zipped", job.counterfoil("verify", shutil.make_archive(out, "zip", out))
    job.prepare("git checkout -q .")
    proposed = job.counterfoil("publish", out, "--as=pull-request", "--dry-run", shows="propose")
    yield "publish --as pull-request", proposed
    yield "doctor", job.counterfoil("doctor")


def archive(job: Job, runs: int) -> Samples:
    folder, out = job.fresh("archive"), job.fresh("out")
    job.configure(128_000, f'[archive]\nurl = "file://{folder}"\n[[allowances]]\nname = "all"\ntokens = "900000m"\n')
    for _ in range(runs - 1):
        job.run()
    yield "one reply", job.run([], "--export", out)
    yield "allowances", job.counterfoil("allowances", shows="all")
    yield "archive add", job.counterfoil("archive", "add", out)
    yield "export --from", job.counterfoil("export", "--from", f"file://{folder}", "--out", job.fresh("report"))
    erase = ["archive", "erase", "--yes", "--by=bench", "--reason=test"]
    yield "archive erase --address", job.counterfoil(*erase, "--address", "nobody@example.com")
    yield "archive erase --older-than", job.counterfoil(*erase, "--older-than", "1ms")
    require(not list(Path(folder).rglob("answer.md")), "every answer should be erased")


def trace(job: Job, steps: int) -> Samples:
    calls = [call("glob", pattern=f"{step}") for step in range(steps)]
    yield "without a trace", job.run(calls)
    job.variables, Model.traces = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{job.port}"}, b""
    yield "with a trace", job.run(calls)
    require(Model.traces.count(b"execute_tool glob") == steps, "each call should have a span")


def resumes(job: Job, count: int) -> Samples:
    (job.project / "notes.rs").write_text(source(1, count * 40))
    shutil.rmtree(job.home / ".local", ignore_errors=True)
    job.run()
    for at in range(count):
        last = job.run([call("read", path="notes.rs", offset=at * 40 + 1, limit=40)], "--resume", "last", sends=ANSWER)
    stored = sum(file.stat().st_size for file in (job.home / ".local").rglob("*") if file.is_file())
    print(f"{count} resumes store {stored / 1e6:.1f} MB")
    yield "the last resume", last


PIPELINE_GROUPS = {
    "request": Group(request, (100, 1_000), "changed files"),
    "archive": Group(archive, (100, 1_000), "runs"),
    "trace": Group(trace, (100, 1_000), "steps"),
    "resumes": Group(resumes, (10, 100), "resumes"),
}
