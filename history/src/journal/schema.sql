-- Times are nanoseconds since 1970. An image is a kind, a mode, a size, a hash and an mtime; NULL is an empty path.
-- Space 0 is the live folder, and each branch is another.

-- A cloud workspace goes on from the revision of the files that it was made from.
CREATE TABLE origin (created INTEGER NOT NULL, revision INTEGER NOT NULL DEFAULT 0) STRICT;
INSERT INTO origin (created) VALUES (CAST(unixepoch('subsec') * 1000 + 1 AS INTEGER) * 1000000);

-- Turns, checkpoints, external edits, undos and merges, in the order in which they began.
CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    space INTEGER NOT NULL,
    kind TEXT,                  -- NULL for a mark that changes nothing
    state TEXT NOT NULL,
    session TEXT,
    author TEXT NOT NULL,
    operation TEXT,
    why TEXT,
    at INTEGER NOT NULL,
    checkpoint TEXT,
    tx TEXT,                    -- with revision, set once it has ended with changes
    revision INTEGER,
    changed INTEGER NOT NULL DEFAULT 0,
    undone INTEGER NOT NULL DEFAULT 0,
    reverses INTEGER,           -- the undo that this one undid
    notes TEXT NOT NULL
) STRICT;
CREATE INDEX entries_by_session ON entries (session) WHERE session IS NOT NULL;
CREATE UNIQUE INDEX entries_by_checkpoint ON entries (checkpoint) WHERE checkpoint IS NOT NULL;
CREATE UNIQUE INDEX entries_by_tx ON entries (tx) WHERE tx IS NOT NULL;
CREATE INDEX entries_by_revision ON entries (space, revision);
CREATE INDEX entries_running ON entries (state) WHERE state = 'running';
CREATE INDEX entries_to_undo ON entries (author, revision)
    WHERE revision IS NOT NULL AND space = 0 AND undone = 0 AND kind != 'redo';

-- Each change to a path, in the order in which they happened.
CREATE TABLE steps (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    entry INTEGER NOT NULL,
    space INTEGER NOT NULL,
    path BLOB NOT NULL,
    before BLOB,
    after BLOB,
    at INTEGER NOT NULL,
    state INTEGER NOT NULL,
    unsure INTEGER NOT NULL
) STRICT;
CREATE INDEX steps_by_entry ON steps (entry);
CREATE INDEX steps_by_path ON steps (space, path);

-- The steps that an undo turned off, or on again.
CREATE TABLE switches (
    entry INTEGER, step INTEGER, undone INTEGER NOT NULL, PRIMARY KEY (entry, step)
) STRICT, WITHOUT ROWID;

-- Each path as it was last seen.
CREATE TABLE files (
    space INTEGER,
    path BLOB,
    image BLOB,                 -- NULL only in a branch without a folder, where no row means "as at its base"
    stamp INTEGER NOT NULL DEFAULT 0,
    listed INTEGER NOT NULL DEFAULT 0, -- a folder all of whose entries have rows
    PRIMARY KEY (space, path)
) STRICT, WITHOUT ROWID;

CREATE TABLE left_out (
    space INTEGER, path BLOB, reason TEXT NOT NULL, PRIMARY KEY (space, path)
) STRICT, WITHOUT ROWID;

-- Shell commands between their two walks.
CREATE TABLE commands (entry INTEGER PRIMARY KEY, started INTEGER NOT NULL, area TEXT NOT NULL) STRICT;

CREATE TABLE branches (
    space INTEGER PRIMARY KEY,  -- the entry that opened it
    id TEXT NOT NULL UNIQUE,
    base_step INTEGER NOT NULL,
    base_revision INTEGER NOT NULL,
    copied INTEGER NOT NULL DEFAULT 0,
    conflicts TEXT NOT NULL DEFAULT '[]'
) STRICT;

CREATE TABLE sessions (id TEXT PRIMARY KEY, epoch INTEGER NOT NULL, seen INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE operations (id TEXT NOT NULL UNIQUE, at INTEGER NOT NULL, ok INTEGER, answer BLOB) STRICT;

CREATE TABLE packs (id INTEGER PRIMARY KEY, data BLOB NOT NULL) STRICT;
CREATE TABLE contents (hash BLOB PRIMARY KEY, pack INTEGER NOT NULL, start INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- Every image that the journal names. Its hash is the 32 bytes from byte 14.
CREATE VIEW images AS
    SELECT image FROM files WHERE image IS NOT NULL
    UNION ALL SELECT before FROM steps WHERE before IS NOT NULL
    UNION ALL SELECT after FROM steps WHERE after IS NOT NULL;
