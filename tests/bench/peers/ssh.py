"""OpenSSH, as a command per call and as one SFTP channel."""

import shlex
import struct
from pathlib import Path

from ..peer import Programs, Worker
from ..support import HOST, KIB, check, find_free_port, read_exactly, wait_until


class Ssh(Worker):
    """One `ssh` process per call, multiplexed over a ControlMaster connection."""

    name = "ssh"

    def __init__(self, programs: Programs, home: Path, workspace: Path) -> None:
        super().__init__(programs, home, workspace)
        for key in ("host_key", "user_key"):
            self.check_output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key)
        (home / "known_hosts").write_text("bench " + (home / "host_key.pub").read_text())
        (home / "passwd").write_text(f"bench:*:1000:1000::{workspace}:/bin/sh\n")

    def start(self) -> None:
        home, port = self.home, find_free_port()
        (home / "sshd_config").write_text(
            f"ListenAddress {HOST}:{port}\nHostKey {home}/host_key\nPidFile none\n"
            f"AuthorizedKeysFile {home}/user_key.pub\nAuthenticationMethods publickey\n"
            "StrictModes no\nDisableForwarding yes\nSubsystem sftp internal-sftp\n"
        )
        (home / "ssh_config").write_text(
            f"HostName {HOST}\nPort {port}\nUser bench\nIdentityFile {home}/user_key\n"
            f"IdentitiesOnly yes\nHostKeyAlias bench\nUserKnownHostsFile {home}/known_hosts\n"
            f"BatchMode yes\nControlPath {home}/mux-{port}\n"
        )
        # A user namespace gives sshd a temporary unprivileged account with no start-up files.
        self.spawn(
            "bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000", "--gid", "1000",
            "--ro-bind", home / "passwd", "/etc/passwd",
            self.programs.peers / "conda/bin/sshd", "-D", "-e", "-f", home / "sshd_config",
        )  # fmt: skip
        # Reads the log rather than connecting, which would make sshd fork.
        wait_until(lambda: f"listening on {HOST} port {port}" in (home / "stderr.log").read_text())
        self.ssh: tuple[str | Path, ...] = ("ssh", "-F", home / "ssh_config")
        self.spawn(*self.ssh, "-M", "-N", "bench")
        wait_until((home / f"mux-{port}").exists)

    def read(self, path: Path) -> bytes:
        return self.check_output(*self.ssh, "bench", f"cat {shlex.quote(str(path))}")

    def write(self, path: Path, data: bytes) -> None:
        self.check_output(*self.ssh, "bench", f"cat > {shlex.quote(str(path))}", stdin=data)

    def run(self, script: str) -> tuple[int, bytes]:
        return self.call(*self.ssh, "bench", script)  # sshd runs it with the account's `sh -c`.


class Sftp(Ssh):
    """One long-lived SFTP v3 channel over the same connection, with pipelined requests."""

    name = "sftp"
    runs_commands = False
    INIT, OPEN, CLOSE, READ, WRITE, FSTAT, STATUS = 1, 3, 4, 5, 6, 8, 101
    READ_ONLY, WRITE_CREATE_TRUNCATE = 0x01, 0x1A
    BLOCK = 128 * KIB

    def start(self) -> None:
        super().start()
        self.stdin, self.stdout = self.spawn(*self.ssh, "-s", "bench", "sftp")
        self.send_batch((self.INIT, b""))

    def send_batch(self, *requests: tuple[int, bytes]) -> list[bytes]:
        # OpenSSH responds in order, so one request id serves for all; INIT reads it as the version.
        for kind, body in requests:
            self.stdin.write(struct.pack("!IBI", len(body) + 5, kind, 3) + body)
        self.stdin.flush()
        replies = []
        for _ in requests:
            size, kind, _ = struct.unpack("!IBI", read_exactly(self.stdout, 9))
            replies.append(read_exactly(self.stdout, size - 5))
            check(kind != self.STATUS or replies[-1][:4] == bytes(4), "SFTP request failed")
        return replies

    def open(self, path: Path, flags: int) -> bytes:
        name = bytes(path)
        body = struct.pack(f"!I{len(name)}sII", len(name), name, flags, 0)
        return self.send_batch((self.OPEN, body))[0]

    def read(self, path: Path) -> bytes:
        handle = self.open(path, self.READ_ONLY)
        size = int.from_bytes(self.send_batch((self.FSTAT, handle))[0][4:12])
        offsets = range(0, size, self.BLOCK)
        reads = [(self.READ, handle + struct.pack("!QI", offset, self.BLOCK)) for offset in offsets]
        return b"".join(reply[4:] for reply in self.send_batch(*reads, (self.CLOSE, handle))[:-1])

    def write(self, path: Path, data: bytes) -> None:
        handle = self.open(path, self.WRITE_CREATE_TRUNCATE)
        body = handle + struct.pack("!QI", 0, len(data)) + data
        self.send_batch((self.WRITE, body), (self.CLOSE, handle))
