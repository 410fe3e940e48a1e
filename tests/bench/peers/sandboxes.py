"""Sandboxes that confine a command."""

import json

from ..peer import Sandbox
from .codex import CodexQuickAck, prepare_codex


class Unconfined(Sandbox):
    name = "unconfined"
    confines = False


class Bubblewrap(Sandbox):
    name = "bwrap"

    def start(self) -> None:
        self.prefix = (
            "bwrap", "--ro-bind", "/", "/", "--bind", self.workspace, self.workspace, "--dev", "/dev",
            "--proc", "/proc", "--unshare-all", "--new-session", "--die-with-parent",
        )  # fmt: skip


class CodexSandbox(Sandbox):
    name = "codex-sandbox"

    def start(self) -> None:
        self.prefix = (prepare_codex(self), "sandbox", "--permission-profile", ":workspace", "--")


class CodexServerSandbox(CodexQuickAck, Sandbox):
    """Codex's sandbox, invoked through an exec-server that is already running."""

    name = "codex-warm"

    def start(self) -> None:
        super().start()
        entries = [
            {"path": {"type": "special", "value": {"kind": "root"}}, "access": "read"},
            {"path": {"type": "path", "path": self.workspace.as_uri()}, "access": "write"},
        ]
        files = {"type": "restricted", "entries": entries}
        self.sandbox = {
            "permissions": {"type": "managed", "network": "restricted", "file_system": files},
            "cwd": self.workspace.as_uri(),
            "windowsSandboxLevel": "disabled",
        }


class Srt(Sandbox):
    name = "srt"

    def start(self) -> None:
        self.package = self.modules / "@anthropic-ai/sandbox-runtime/dist"
        self.settings = {
            "network": {"allowedDomains": [], "deniedDomains": []},
            "filesystem": {"allowWrite": [str(self.workspace)], "denyWrite": [], "denyRead": []},
        }
        (self.home / ".srt-settings.json").write_text(json.dumps(self.settings))
        self.prefix = ("node", self.package / "cli.js", "--")


class SrtLibrary(Srt):
    """srt as an agent embeds it: Node and the proxies start once, not once per command."""

    name = "srt-warm"
    LOOP = """
        import { spawnSync } from "node:child_process";
        import { createInterface } from "node:readline";
        const { SandboxManager: srt } = await import(process.argv[1]);
        await srt.initialize(JSON.parse(process.argv[2]));
        for await (const line of createInterface({ input: process.stdin })) {
            const command = await srt.wrapWithSandbox(JSON.parse(line), "sh");
            const { status, stdout } = spawnSync(command, { shell: true, encoding: "utf8" });
            srt.cleanupAfterCommand();
            console.log(JSON.stringify([status, stdout]));
        }
        await srt.reset();
    """

    def start(self) -> None:
        super().start()
        self.stdin, self.stdout = self.spawn(
            "node", "--input-type=module", "--eval", self.LOOP,
            self.package / "index.js", json.dumps(self.settings),
        )  # fmt: skip

    def run(self, script: str) -> tuple[int, bytes]:
        self.stdin.write(json.dumps(script).encode() + b"\n")
        self.stdin.flush()
        code, stdout = json.loads(self.stdout.readline())
        return code, stdout.encode()

    def close(self) -> None:
        for child in self.children:
            child.communicate()  # Lets it remove its sockets.
        super().close()
