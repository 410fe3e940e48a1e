"""Seeded test data."""

import os
import random
from pathlib import Path

from .support import KIB, MIB

WORDS = "api app cache client config core data error event handler index item model net parse"
WORDS += " query request result route server state store task test token type user util value view"


def make_text(rng: random.Random, size: int) -> bytes:
    """Returns `size` bytes of ASCII lines that resemble source code, which text-only peers can transfer."""
    words, text = WORDS.split(), bytearray()
    while len(text) < size:
        a, b, c = rng.choices(words, k=3)
        text += f'    let {a}_{rng.randrange(999)} = {b}.{c}("{rng.getrandbits(24):x}");\n'.encode()
    return bytes(text[: size - 1]) + b"\n"


def make_tree(root: Path, count: int) -> list[Path]:
    """Writes `count` distinct files, about 8 per directory, at most 8 deep. File N starts `// N`."""
    rng, words = random.Random(count), WORDS.split()
    corpus, directories, files = make_text(rng, MIB), [(root, 0)], []
    root.mkdir(parents=True, exist_ok=True)
    while len(directories) < count // 8:
        parent, depth = rng.choice(directories)
        if depth < 8:
            directories.append((parent / f"{rng.choice(words)}{len(directories)}", depth + 1))
            directories[-1][0].mkdir()
    for index in range(count):
        size, offset = min(int(rng.lognormvariate(7, 1)), 64 * KIB), rng.randrange(MIB - 64 * KIB)
        suffix = rng.choice(("rs", "ts", "py", "md"))
        files.append(rng.choice(directories)[0] / f"{rng.choice(words)}_{index}.{suffix}")
        files[-1].write_bytes(b"// %d\n%b\n" % (index, corpus[offset : offset + size]))
    for path in files + [directory for directory, _ in directories]:
        os.utime(path, (1e9, 1e9))  # Git rereads files that are as new as its index.
    return files


def get_first_line(path: Path) -> str:
    """Returns the first line of a file from `make_tree`, which is unique in the tree."""
    return f"// {path.stem.rpartition('_')[2]}\n"
