"""Tool calls, one at a time on a warm connection, and the start of a confined command."""

import random
import shlex
import time
from collections.abc import Callable

from ..data import make_text
from ..peer import Sandbox, Worker
from ..processes import get_cpu_nanoseconds, get_memory_bytes
from ..recorder import Recorder
from ..support import KIB, MIB, check


def measure_tool_calls(peer: Worker, recorder: Recorder) -> None:
    rng = random.Random(0)
    small, large = make_text(rng, 4 * KIB), make_text(rng, MIB)
    (peer.workspace / "small").write_bytes(small)
    (peer.workspace / "large").write_bytes(large)
    peer.start()
    check(peer.read(peer.workspace / "small") == small, "wrong content read")
    if recorder.is_selected("idle-rss", "idle-cpu") and (pid := peer.get_server_pid()):
        measure_idle_usage(pid, recorder)
    for _ in range(20):
        peer.read(peer.workspace / "small")
    for workload, name, content in (("read-4k", "small", small), ("read-1m", "large", large)):
        if recorder.is_selected(workload):
            for _ in recorder.iter_rounds():
                check(
                    recorder.time(workload, peer.read, peer.workspace / name) == content, "wrong content read"
                )
    if recorder.is_selected("write-4k"):
        for index in recorder.iter_rounds():
            content = b"%08d" % index + small[8:]
            recorder.time("write-4k", peer.write, peer.workspace / "written", content)
            check((peer.workspace / "written").read_bytes() == content, "wrong content written")
    if peer.runs_commands and recorder.is_selected("run-true"):
        measure_command(peer.run, recorder, "run-true")
    if peer.runs_commands and recorder.is_selected("stream-32m"):
        content = large * 32
        (peer.workspace / "huge").write_bytes(content)
        for _ in recorder.iter_rounds():
            code, stdout = recorder.time("stream-32m", peer.run, "cat huge")
            check(code == 0 and stdout == content, f"exit {code}, {len(stdout)} bytes, wrong output")


def measure_idle_usage(pid: int, recorder: Recorder) -> None:
    time.sleep(recorder.seconds / 2)
    before, started_at = get_cpu_nanoseconds(pid), time.monotonic()
    time.sleep(recorder.seconds)
    cpu_time_ns = sum(now - before.get(thread, 0) for thread, now in get_cpu_nanoseconds(pid).items())
    recorder.add("idle-cpu", cpu_time_ns / 1e9 / (time.monotonic() - started_at))
    for field in ("Rss", "Pss"):
        recorder.add_size(f"idle-{field.lower()}", get_memory_bytes(pid, field))


def measure_command(run: Callable[[str], tuple[int, bytes]], recorder: Recorder, workload: str) -> None:
    check(run("echo hello; exit 7") == (7, b"hello\n"), "wrong exit code or output")
    for _ in recorder.iter_rounds():
        check(recorder.time(workload, run, "true") == (0, b""), "wrong exit code or output")


def measure_sandbox(peer: Sandbox, recorder: Recorder) -> None:
    peer.start()
    inside, outside = peer.workspace / "inside", peer.home / "outside"
    peer.run(f"touch {shlex.quote(str(inside))} {shlex.quote(str(outside))}")
    check(inside.exists(), "the workspace is not writable")
    check(outside.exists() != peer.confines, "a write outside the workspace was not denied")
    measure_command(peer.run_read_only, recorder, "confined-true")
