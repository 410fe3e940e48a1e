ALTER TABLE runs ADD COLUMN effort TEXT;
-- A sender and the run's driver both update this row, so a run cannot finish past a message that it accepted.
ALTER TABLE runs ADD COLUMN message_count BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN accepts_messages BIGINT NOT NULL DEFAULT 1;
UPDATE runs SET accepts_messages = 0 WHERE state IN ('done', 'failed', 'cancelled');

-- The messages that were sent during a run. `id` is the operation id of the call that sent one.
CREATE TABLE run_messages (
    id TEXT PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id),
    position BIGINT NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (run_id, position)
);

-- What each user's runs spent on each day. `day` is its start in UTC.
CREATE TABLE spending (
    user_id TEXT NOT NULL REFERENCES users (id),
    day BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    microdollars BIGINT NOT NULL,
    PRIMARY KEY (user_id, day)
);

-- `user_id` is NULL in the cap of the users who have none of their own.
CREATE TABLE spending_caps (
    user_id TEXT REFERENCES users (id),
    period TEXT NOT NULL,
    cap TEXT NOT NULL
);
CREATE UNIQUE INDEX spending_caps_by_user ON spending_caps ((COALESCE(user_id, '')), period);
