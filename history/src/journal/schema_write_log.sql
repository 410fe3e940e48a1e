-- The paths in the live tree that a command has begun to change, until the change is in `steps`.
CREATE TABLE logged_writes (path BLOB, entry INTEGER, PRIMARY KEY (path, entry)) STRICT, WITHOUT ROWID;

-- The steps that a background command added after its turn had a revision, each with its own.
CREATE TABLE late_steps (step INTEGER PRIMARY KEY, revision INTEGER NOT NULL) STRICT;
CREATE TRIGGER delete_late_step AFTER DELETE ON steps BEGIN
    DELETE FROM late_steps WHERE step = old.id;
END;

-- Images can now hold extended attributes, so each file is read once more.
UPDATE files SET stamp = 0 WHERE space = 0;
