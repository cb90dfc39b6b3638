#!/usr/bin/env python3
"""Times a large download through the sandbox's proxy against the same download made directly.

Run it in a network with loopback alone: unshare -rn sh -c 'ip link set lo up; python3 bench/proxy.py'
"""

import re
import socket
import ssl
import statistics
import tempfile
import threading
from pathlib import Path

from scale_job import Job, Model, call, require, serve

CHUNK = bytes(1 << 20)
ROUNDS = 5
SIZES_MIB = (256, 2048)


def send_zeros(listener: socket.socket) -> None:
    """Answers GET /N with N MiB."""
    while True:
        with listener.accept()[0] as client:
            size = int(client.recv(4096).split()[1][1:])
            client.sendall(f"HTTP/1.1 200 OK\r\ncontent-length: {size << 20}\r\n\r\n".encode())
            for _ in range(size):
                client.sendall(CHUNK)


def start_server(job: Job) -> int:
    job.prepare("openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout ../key -out ca.crt 2>/dev/null")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(job.project / "ca.crt", job.root / "key")
    listener = context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True)
    threading.Thread(target=send_zeros, args=(listener,), daemon=True).start()
    return int(listener.getsockname()[1])


def speed_in(text: str) -> float:
    found = re.search(r"speed=(\d+)", text)
    require(found is not None, f"curl should report a speed: {text[-300:]}")
    return int(found[1]) / 1e6 if found else 0


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        job = Job(Path(root), Path(root) / "project", serve())
        port = start_server(job)
        print("| Download | Direct | Through the proxy | Share | Peak memory |\n|---|---|---|---|---|")
        for size in SIZES_MIB:
            for name, output in (("discarded", "/dev/null"), ("saved", "download")):
                fetch = f"curl -fsS --noproxy '' --cacert ca.crt -o {output} https://localhost:{port}/{size}"
                command = f"{fetch} -w 'speed=%{{speed_download}}' && rm -f download"
                direct, proxied, peaks = [], [], []
                for _ in range(ROUNDS):
                    job.measure("bash", "-c", command)
                    direct.append(speed_in(job.output))
                    peaks.append(job.run([call("bash", command=command)], "--hosts", f"localhost:{port}").peak_mib)
                    proxied.append(speed_in(Model.last_request.decode()))
                outside, inside = statistics.median(direct), statistics.median(proxied)
                speeds = f"{outside:,.0f} MB/s | {inside:,.0f} MB/s | {inside / outside:.0%}"
                print(f"| {size:,} MiB, {name} | {speeds} | {max(peaks):.0f} MiB |", flush=True)


if __name__ == "__main__":
    main()
