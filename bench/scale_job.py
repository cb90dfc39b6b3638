"""A scratch job for scale.py: a project, a home, a scripted model on loopback, and measured commands."""

import json
import os
import shutil
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar, NamedTuple

BINARY = Path(os.environ.get("COUNTERFOIL", Path(__file__).parent.parent / "target/release/counterfoil")).resolve()
ANSWER = "Done."
CLOSING_QUESTION = b"DELIVERED or MISSING"
Delta = dict[str, object]


class Sample(NamedTuple):
    wall_ms: float
    cpu_ms: float
    peak_mib: float


class WrongResultError(Exception):
    pass


def require(holds: bool, what: str) -> None:
    if not holds:
        raise WrongResultError(what)


def call(tool: str, **arguments: object) -> Delta:
    return {"tool_calls": [{"index": 0, "id": "call", "function": {"name": tool, "arguments": json.dumps(arguments)}}]}


class Model(BaseHTTPRequestHandler):
    """Plays `script`, then answers. A request without tools asks for a summary."""

    script: ClassVar[deque[Delta]] = deque()
    last_request = b""
    traces = b""
    # What a forge answers at each path. Any other gets an empty list.
    pages: ClassVar[dict[str, str]] = {}
    repository = Path()

    def do_GET(self) -> None:
        if ".git/" in self.path:
            return self.reply_as_git("advertisement", b"001e# service=git-upload-pack\n0000", b"", "--advertise-refs")
        self.reply("application/json", Model.pages.get(self.path.partition("?")[0], "[]").encode())

    def reply(self, kind: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body)

    def reply_as_git(self, kind: str, start: bytes, asked: bytes, *options: str) -> None:
        command = ["git", "upload-pack", "--stateless-rpc", *options, str(Model.repository)]
        answer = subprocess.run(command, input=asked, stdout=subprocess.PIPE, check=False).stdout
        self.reply(f"application/x-git-upload-pack-{kind}", start + answer)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/v1/traces":
            Model.traces += body
            return self.reply("application/x-protobuf", b"")
        if ".git/" in self.path:
            return self.reply_as_git("result", b"", body)
        if CLOSING_QUESTION in body:
            delta: Delta = {"content": "DELIVERED"}
        else:
            Model.last_request = body
            delta = Model.script.popleft() if Model.script and b'"tools":' in body else {"content": ANSWER}
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 20}
        chunk = json.dumps({"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage})
        self.reply("text/event-stream", f"data: {chunk}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *_: object) -> None:
        pass


def serve() -> int:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


@dataclass
class Job:
    root: Path
    project: Path
    port: int
    # What the last measured command printed.
    output: str = ""
    variables: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.project.mkdir(parents=True, exist_ok=True)
        self.configure(window=128_000)

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def environment(self) -> dict[str, str]:
        return {"HOME": str(self.home), "PATH": os.environ["PATH"], **self.variables}

    def configure(self, window: int, tables: str = "") -> None:
        config = self.home / ".config/counterfoil/config.toml"
        config.parent.mkdir(parents=True, exist_ok=True)
        config.write_text(
            f'default_provider = "main"\n[[providers]]\nid = "main"\nmodel = "scripted"\ncontext_window = {window}\n'
            f'base_url = "http://127.0.0.1:{self.port}/v1"\n'
            f"[budget]\nsession_tokens = 10_000_000_000\nmax_iterations = 100_000\n{tables}"
        )

    def fresh(self, name: str) -> str:
        """A path beside the project at which nothing is."""
        shutil.rmtree(self.root / name, ignore_errors=True)
        return str(self.root / name)

    def prepare(self, script: str, stdin: bytes = b"") -> None:
        subprocess.run(["bash", "-ec", script], cwd=self.project, env=self.environment, input=stdin, check=True)

    def measure(self, *command: str, shows: str = "", code: int = 0) -> Sample:
        peak, output = self.root / "peak", self.root / "output"
        # A child's peak includes its parent's at the fork, so the small `time` stands between Python and the command.
        timed = ["time", "--quiet", "--format=%M", f"--output={peak}", *command]
        with output.open("wb") as sink:
            started = time.perf_counter()
            child = subprocess.Popen(
                timed, cwd=self.project, env=self.environment, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink
            )
            _, status, usage = os.wait4(child.pid, 0)
            wall = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        self.output = output.read_text(errors="replace")
        wanted = f"`{' '.join(command)[:200]}` should exit {code} and show {shows!r}"
        require(child.returncode == code and shows in self.output, f"{wanted}; it ended:\n{self.output[-600:]}")
        return Sample(wall * 1000, (usage.ru_utime + usage.ru_stime) * 1000, int(peak.read_text()) / 1024)

    def counterfoil(self, *args: str, shows: str = "", code: int = 0) -> Sample:
        return self.measure(str(BINARY), *args, shows=shows, code=code)

    def run(self, script: Iterable[Delta] = (), *args: str, sends: str = "") -> Sample:
        """Plays the whole script. The last request must hold `sends`."""
        Model.script = deque(script)
        prompt = [] if "--prompt-file" in args else ["-p", "Go."]
        sample = self.counterfoil(*prompt, "--policy", "edit", *args, shows=ANSWER)
        require(not Model.script, f"{len(Model.script)} replies were not asked for")
        last = Model.last_request
        require(sends.encode() in last, f"the model should get {sends!r}; the request ended: {last[-600:]!r}")
        return sample
