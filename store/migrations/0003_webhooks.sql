-- Where a user's notifications go. The audit log is their queue.
CREATE TABLE webhooks (
    id TEXT PRIMARY KEY,
    user_id TEXT NOT NULL REFERENCES users (id),
    format TEXT NOT NULL,
    origin TEXT NOT NULL,
    -- The whole URL, which is often a credential, and the signing secret.
    sealed_endpoint TEXT NOT NULL,
    -- The id of the last audit entry that was delivered or skipped.
    audit_cursor BIGINT NOT NULL,
    failure_count BIGINT NOT NULL,
    next_attempt_at BIGINT NOT NULL,
    last_error TEXT
);
