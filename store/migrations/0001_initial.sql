-- One schema for SQLite and PostgreSQL, so only TEXT and BIGINT.
-- Times are milliseconds since 1970, flags are 0 or 1, and "sealed" values are encrypted with the Hub's key.

-- The processes that serve a PostgreSQL database. One whose `beats` stand still is evicted.
CREATE TABLE replicas (
    id TEXT PRIMARY KEY,
    home TEXT NOT NULL,
    address TEXT NOT NULL,
    certificate TEXT NOT NULL,
    sealed_password TEXT NOT NULL,
    key_id TEXT NOT NULL,
    key_file TEXT NOT NULL,
    beats BIGINT NOT NULL,
    evicted BIGINT NOT NULL
);

-- Which replica has a device's lane, a run or a lock.
CREATE TABLE leases (
    name TEXT PRIMARY KEY,
    replica_id TEXT NOT NULL REFERENCES replicas (id) ON DELETE CASCADE
);

CREATE TABLE slips (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    text TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (kind, name)
);

CREATE TABLE users (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    state TEXT NOT NULL,
    added_at BIGINT NOT NULL,
    -- The OIDC issuer and subject that signed in as this user first.
    identity TEXT UNIQUE
);
-- An email address signs in whatever its case.
CREATE UNIQUE INDEX users_by_name ON users (lower(name));

CREATE TABLE workers (
    checksum TEXT PRIMARY KEY,
    identity TEXT,
    state TEXT NOT NULL
);

CREATE TABLE invitations (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    user_id TEXT NOT NULL REFERENCES users (id),
    -- The token that made it. Revoking that withdraws it.
    token_id TEXT NOT NULL,
    uses BIGINT NOT NULL,
    approval BIGINT NOT NULL,
    pool BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE devices (
    id TEXT PRIMARY KEY,
    user_id TEXT NOT NULL REFERENCES users (id),
    name TEXT NOT NULL,
    signing_key TEXT NOT NULL UNIQUE,
    recipient TEXT NOT NULL,
    standing TEXT NOT NULL,
    -- The agent process that is served, and the home that it runs from.
    instance TEXT,
    home TEXT,
    worker TEXT,
    ceiling TEXT NOT NULL,
    paused BIGINT NOT NULL,
    -- The revision of the settings that it last reported. A new agent starts afresh, in case its home was restored.
    reported BIGINT NOT NULL DEFAULT 0,
    -- Whether it was invited as a pool host, and how many sandboxes its agent last offered.
    pool BIGINT NOT NULL,
    sandboxes BIGINT NOT NULL DEFAULT 0,
    enrolled_at BIGINT NOT NULL,
    last_seen BIGINT,
    -- Rises with each decision about it, and is 0 again once the replica that serves it has acted on them.
    unheard BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX unheard_devices ON devices (id) WHERE unheard > 0;
CREATE INDEX devices_by_user ON devices (user_id);

CREATE TABLE nonces (
    nonce TEXT PRIMARY KEY,
    seen_at BIGINT NOT NULL
);

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    user_id TEXT NOT NULL REFERENCES users (id),
    name TEXT,
    agent TEXT,
    made_with TEXT,
    -- It is a login, which ends with the token that it was made with.
    is_login BIGINT NOT NULL,
    -- The device that keeps it, or that it was made on. It ends with that too, as does all that is made with it.
    device_id TEXT,
    state TEXT NOT NULL,
    expires_at BIGINT
);
CREATE INDEX tokens_by_maker ON tokens (made_with);

CREATE TABLE projects (
    id TEXT PRIMARY KEY,
    user_id TEXT NOT NULL REFERENCES users (id),
    -- A folder has a device, and a git repository an origin.
    device_id TEXT REFERENCES devices (id),
    sealed_origin TEXT,
    name TEXT NOT NULL,
    path TEXT NOT NULL,
    removed BIGINT NOT NULL,
    sealed_setup TEXT,
    -- Rises with each change to the setup or the secrets. 0: there has never been any.
    setup_version BIGINT NOT NULL
);
CREATE INDEX projects_by_user ON projects (user_id);
CREATE INDEX projects_by_device ON projects (device_id);
CREATE UNIQUE INDEX repositories_by_name ON projects (user_id, name) WHERE device_id IS NULL;

CREATE TABLE secrets (
    project_id TEXT NOT NULL REFERENCES projects (id),
    name TEXT NOT NULL,
    sealed_value TEXT NOT NULL,
    changed_at BIGINT NOT NULL,
    PRIMARY KEY (project_id, name)
);

CREATE TABLE secret_pulls (
    device_id TEXT NOT NULL REFERENCES devices (id),
    secret TEXT NOT NULL,
    PRIMARY KEY (device_id, secret)
);

-- An empty user or project means all. A rule has its project's name, and so outlives any one folder.
-- A row with `approved_by` adds to the rule instead of replacing it, and has its project's id.
CREATE TABLE policies (
    kind TEXT NOT NULL,
    user_id TEXT NOT NULL,
    project TEXT NOT NULL,
    approved_by TEXT NOT NULL,
    scopes TEXT NOT NULL,
    firm BIGINT NOT NULL,
    PRIMARY KEY (user_id, project, kind, approved_by)
);

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    user_id TEXT NOT NULL REFERENCES users (id),
    token_id TEXT NOT NULL,
    author TEXT NOT NULL,
    -- It was begun by a caller who was known to be an agent, and not merely named as one.
    marked BIGINT NOT NULL,
    label TEXT,
    project_id TEXT REFERENCES projects (id),
    requested TEXT,
    granted TEXT NOT NULL,
    denied TEXT NOT NULL,
    approved_by TEXT NOT NULL,
    epoch BIGINT NOT NULL,
    in_cloud BIGINT NOT NULL,
    moving TEXT,
    progress TEXT,
    state TEXT NOT NULL,
    -- It may have changed files, so there is something to review once it has ended.
    worked BIGINT NOT NULL DEFAULT 0,
    machine_id TEXT,
    claims TEXT,
    in_hand TEXT,
    -- The MCP connection, with its token, whose calls use it when they name no session, and when that last chose it, or 0.
    connection TEXT,
    chosen_at BIGINT NOT NULL,
    -- That connection has ended it, or has been told that someone else did.
    end_known BIGINT NOT NULL DEFAULT 0,
    began_at BIGINT NOT NULL,
    active_at BIGINT NOT NULL
);
CREATE INDEX sessions_by_user ON sessions (user_id, began_at);
CREATE INDEX sessions_by_connection ON sessions (connection) WHERE connection IS NOT NULL;
CREATE INDEX sessions_by_project ON sessions (project_id) WHERE state = 'live';
CREATE INDEX moving_sessions ON sessions (id) WHERE moving IS NOT NULL;

-- The other tokens that have started a command or a run in a session.
CREATE TABLE session_guests (
    session_id TEXT NOT NULL REFERENCES sessions (id),
    token_id TEXT NOT NULL,
    PRIMARY KEY (session_id, token_id)
);

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    session_id TEXT NOT NULL REFERENCES sessions (id),
    scopes TEXT NOT NULL,
    why TEXT NOT NULL,
    state TEXT NOT NULL,
    approved_by TEXT,
    asked_at BIGINT NOT NULL
);
CREATE INDEX approvals_by_session ON approvals (session_id);

CREATE TABLE notices (
    project_id TEXT NOT NULL,
    author TEXT NOT NULL,
    notice TEXT NOT NULL,
    made_at BIGINT NOT NULL
);
CREATE INDEX notices_by_reader ON notices (project_id, author);

-- Operations that change something and whose outcome is open. The outcome goes to the audit log.
CREATE TABLE operations (
    id TEXT PRIMARY KEY,
    device_id TEXT NOT NULL,
    state TEXT NOT NULL,
    ticket TEXT NOT NULL,
    request TEXT NOT NULL,
    deed TEXT NOT NULL
);
CREATE INDEX operations_by_device ON operations (device_id);

CREATE TABLE idempotency_keys (
    -- Of the token and the key.
    hash TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL,
    operation_id TEXT NOT NULL,
    -- Where the first try was made.
    replica_id TEXT NOT NULL,
    ok BIGINT,
    answer TEXT,
    made_at BIGINT NOT NULL
);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (made_at);

CREATE TABLE machines (
    id TEXT PRIMARY KEY,
    session_id TEXT NOT NULL REFERENCES sessions (id),
    project_id TEXT NOT NULL REFERENCES projects (id),
    device_id TEXT NOT NULL REFERENCES devices (id),
    cloud BIGINT NOT NULL,
    scopes TEXT NOT NULL,
    setup_version BIGINT NOT NULL,
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    -- The target has confirmed that nothing of it is left.
    scrapped BIGINT NOT NULL,
    changed_at BIGINT NOT NULL
);
CREATE INDEX machines_by_state ON machines (state, project_id);
CREATE INDEX unscrapped_machines ON machines (project_id) WHERE scrapped = 0;

-- The bundle of a session that is in the cloud, or on its way. A piece's id is the checksum of what is sealed.
CREATE TABLE bundle_logs (
    session_id TEXT NOT NULL REFERENCES sessions (id),
    position BIGINT NOT NULL,
    id TEXT NOT NULL,
    -- The size of the pieces before it, and its own.
    start BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    sealed TEXT NOT NULL,
    PRIMARY KEY (session_id, position)
);

CREATE TABLE bundle_contents (
    project_id TEXT NOT NULL REFERENCES projects (id),
    id TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    used_at BIGINT NOT NULL,
    sealed_label TEXT NOT NULL,
    sealed TEXT NOT NULL,
    PRIMARY KEY (project_id, id)
);

CREATE TABLE bundle_uses (
    session_id TEXT NOT NULL REFERENCES sessions (id),
    contents_id TEXT NOT NULL,
    PRIMARY KEY (session_id, contents_id)
);
CREATE INDEX bundle_uses_by_contents ON bundle_uses (contents_id);

CREATE TABLE models (
    name TEXT PRIMARY KEY,
    model TEXT NOT NULL,
    sealed_key TEXT,
    is_default BIGINT NOT NULL
);

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    session_id TEXT NOT NULL REFERENCES sessions (id),
    state TEXT NOT NULL,
    prompt TEXT NOT NULL,
    model TEXT NOT NULL,
    budget TEXT NOT NULL,
    answer TEXT,
    error TEXT,
    checkpoint TEXT,
    machine_id TEXT,
    usage TEXT NOT NULL,
    started_at BIGINT NOT NULL
);
CREATE INDEX runs_by_session ON runs (session_id, started_at);
CREATE UNIQUE INDEX one_open_run ON runs (session_id) WHERE state NOT IN ('done', 'failed', 'cancelled');

-- Append-only.
CREATE TABLE transcripts (
    session_id TEXT NOT NULL REFERENCES sessions (id),
    position BIGINT NOT NULL,
    run_id TEXT NOT NULL REFERENCES runs (id),
    entry TEXT NOT NULL,
    PRIMARY KEY (session_id, position)
);
CREATE INDEX transcripts_by_run ON transcripts (run_id, position);

-- Append-only. `hash` covers the previous hash, `id`, `at` and `deed`; the other columns repeat `deed` for filters.
CREATE TABLE audit (
    id BIGINT PRIMARY KEY,
    at BIGINT NOT NULL,
    user_name TEXT NOT NULL,
    action TEXT NOT NULL,
    author TEXT,
    project TEXT,
    device_id TEXT,
    session_id TEXT,
    deed TEXT NOT NULL,
    hash TEXT NOT NULL
);
