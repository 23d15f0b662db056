"""Starts the programs that are measured, and ends them."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
import secrets
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
HOST = "bench"
PATIENCE_SECONDS = 60

# Left to itself, it would aim a socket at an outside address to learn its own.
NVITOP = """
import sys, types
utils = sys.modules["nvitop_exporter.utils"] = types.ModuleType("utils")
utils.get_ip_address = lambda: "127.0.0.1"
from nvitop_exporter.cli import main
sys.exit(main())
"""


def smi(query: str) -> str:
    command = ["nvidia-smi", "--id=0", "--format=csv,noheader,nounits", f"--query-{query}"]
    return subprocess.check_output(command, text=True).strip()


def get(connection: http.client.HTTPConnection, path: str, token: str | None = None) -> str:
    with contextlib.closing(connection):
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
        answer = connection.getresponse()
        body = answer.read().decode()
    if answer.status != 200:
        raise OSError(f"{path} answered {answer.status}: {body}")
    return body


@dataclass
class Program:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def family(self) -> list[int]:
        """Its own pid, and then those of its descendants."""
        pids = [self.process.pid]
        for pid in pids:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                with contextlib.suppress(OSError):
                    pids.extend(map(int, children.read_text().split()))
        return pids

    def signal_family(self, number: int) -> None:
        for pid in self.family():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def wait_until(self, what: str, attempt: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline and self.process.poll() is None:
            with contextlib.suppress(OSError):
                if found := attempt():
                    return found
            time.sleep(0.25)
        sys.exit(f"Waited in vain for {self.name} {what}. It printed:\n{self.log.read_text()[-3000:]}")

    def wait_for_line(self, pattern: str) -> str:
        return self.wait_until(f"to print {pattern}", lambda: re.search(pattern, self.log.read_text()))[1]

    def stop(self) -> None:
        if self.process.poll() is None:
            self.signal_family(signal.SIGCONT)
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE_SECONDS)
        self.process.kill()


class Stack(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="gpuward-bench-")))
        # Under root, PostgreSQL runs as another user, who must be able to reach its own folder.
        self.folder.chmod(0o711)

    def start(self, name: str, command: list[str | Path], **variables: str) -> Program:
        # The caller's own settings could name a real server, or allow repairs.
        theirs = re.compile(r"GPUWARD_(?!POSTGRES_BIN)|ALL_SMI_|XDG_")
        inherited = {key: value for key, value in os.environ.items() if not theirs.match(key)}
        log = self.folder / f"{name}.log"
        log.touch(0o600)
        with log.open("w") as output:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=inherited | variables
            )
        program = Program(name, process, log)
        self.callback(program.stop)
        return program


class Gpuward:
    """A server with its own PostgreSQL, and an agent with default settings that reports to it over TLS."""

    def __init__(self, stack: Stack, programs: Path) -> None:
        self.token, join_token = secrets.token_hex(), secrets.token_hex()
        self.uuid = smi("gpu=uuid")
        server = stack.start(
            "server",
            [programs / "gpuward", "serve", "--tls", "--listen=127.0.0.1:0", f"--data-dir={stack.folder}/server"],
            GPUWARD_ADMIN_TOKEN=self.token,
            GPUWARD_JOIN_TOKEN=join_token,
        )
        self.address = server.wait_for_line(r"listening on https://([\w.]+:\d+)")
        pin = server.wait_for_line(r"--pin (sha256:\w+)")
        self.program, self.state = programs / "gpuward-agent", f"--state-dir={stack.folder}/agent"
        self.agent = stack.start(
            "gpuward-agent",
            [self.program, "run", self.state, f"--server=https://{self.address}", f"--pin={pin}", f"--name={HOST}"],
            GPUWARD_JOIN_TOKEN=join_token,
        )

    def host(self) -> dict[str, Any]:
        # The server is ours, on loopback, and made its own certificate.
        connection = http.client.HTTPSConnection(self.address, context=ssl._create_unverified_context())
        return dict(json.loads(get(connection, f"/api/v1/hosts/{HOST}", self.token)))

    def gpu(self) -> dict[str, Any]:
        return next((gpu for gpu in self.host()["gpu_details"] if gpu["uuid"] == self.uuid), {})

    def wait_for_probes(self) -> None:
        def has_passed() -> bool:
            result = (self.gpu().get("probe") or {}).get("result", {})
            return (result.get("level"), result.get("outcome")) == ("quick", "pass")

        self.agent.wait_until("to pass a quick probe", has_passed)
        # NVML shows a probe's memory for a moment after it has gone.
        time.sleep(3)

    def command(self, *arguments: str) -> None:
        subprocess.run([self.program, *arguments, self.state], check=True, stdout=subprocess.DEVNULL)


@dataclass
class Peer:
    program: Program
    connect: Callable[[], http.client.HTTPConnection]

    def wait_to_serve(self, text: str) -> None:
        self.program.wait_until(f"to serve {text}", lambda: text in get(self.connect(), "/metrics"))


@dataclass
class Peers:
    bare: Program
    nvitop: Peer
    all_smi: Peer
    # It does less than the agent, which always lists processes.
    all_smi_without_processes: Peer

    def exporters(self) -> list[Peer]:
        return [self.nvitop, self.all_smi, self.all_smi_without_processes]


def start_peers(stack: Stack) -> Peers:
    subprocess.run(["cc", "-O", "-o", stack.folder / "bare", Path(__file__).with_name("bare.c"), "-ldl"], check=True)
    bare = stack.start("bare NVML", [stack.folder / "bare"])
    bare.wait_for_line("(is open)")
    peers = Peers(bare, start_nvitop(stack), start_all_smi(stack, "--processes"), start_all_smi(stack))
    for peer in peers.exporters():
        peer.wait_to_serve(smi("gpu=uuid"))
    return peers


def start_nvitop(stack: Stack) -> Peer:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--interval=1", "--bind-address=127.0.0.1", f"--port={port}"]
    program = stack.start("nvitop-exporter", [sys.executable, "-c", NVITOP, *options])
    return Peer(program, lambda: http.client.HTTPConnection("127.0.0.1", port))


def start_all_smi(stack: Stack, *options: str) -> Peer:
    home = tempfile.mkdtemp(dir=stack.folder)
    command = ["all-smi", "api", "--interval=1", "--port=0", f"--socket={home}/socket", *options]
    program = stack.start(" ".join(["all-smi", *options]), [*command], HOME=home)

    def connect() -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(f"{home}/socket")
        return connection

    return Peer(program, connect)
