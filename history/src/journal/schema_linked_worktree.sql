-- Changes to the repository of a project that is a linked worktree. A path is relative to the
-- repository, and a ref's image is that of its loose file.
CREATE TABLE linked_steps (
    id INTEGER PRIMARY KEY,
    entry INTEGER NOT NULL,
    path BLOB NOT NULL,
    before BLOB,
    after BLOB,
    own INTEGER NOT NULL        -- no other checkout can have made the change
) STRICT;
CREATE INDEX linked_steps_by_entry ON linked_steps (entry);
CREATE TRIGGER delete_linked_steps AFTER DELETE ON entries BEGIN
    DELETE FROM linked_steps WHERE entry = old.id;
END;

DROP VIEW images;
CREATE VIEW images AS
    SELECT image FROM files WHERE image IS NOT NULL
    UNION ALL SELECT before FROM steps WHERE before IS NOT NULL
    UNION ALL SELECT after FROM steps WHERE after IS NOT NULL
    UNION ALL SELECT before FROM linked_steps WHERE before IS NOT NULL
    UNION ALL SELECT after FROM linked_steps WHERE after IS NOT NULL;
