-- Times are Unix milliseconds. A UUIDv7 is stored as its variable bits: a head (48 bits of
-- milliseconds, then a 15-bit counter) and a 59-bit random nonce.

CREATE TABLE outbox_jobs (
    -- Put order. For nearly every job it is also the head of its id, so that lookups and listings
    -- need no index of their own.
    seq INTEGER PRIMARY KEY,
    -- The head of the id where seq is not: after a replay, or while the clock is behind.
    id_head INTEGER,
    id_nonce INTEGER NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    -- 10: has a token. 11 to 13: waits, at priority 1 to 3. 14: blocked by its ordering key.
    lane INTEGER NOT NULL,
    -- The lease end in lane 10, and otherwise the due time.
    ready_at INTEGER NOT NULL,
    -- Negative for none. Lanes and tokens keep one width, so that a claim rewrites a row in place.
    token INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    due INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    lapses INTEGER NOT NULL,
    ordering_key TEXT,
    job_group TEXT,
    last_error TEXT,
    headers BLOB,
    payload BLOB NOT NULL
) STRICT;

CREATE INDEX outbox_jobs_by_lane ON outbox_jobs (name, version, lane, ready_at);
CREATE INDEX outbox_jobs_by_id ON outbox_jobs (id_head, id_nonce) WHERE id_head IS NOT NULL;
CREATE INDEX outbox_jobs_by_key ON outbox_jobs (ordering_key) WHERE ordering_key IS NOT NULL;
CREATE INDEX outbox_jobs_by_group ON outbox_jobs (job_group) WHERE job_group IS NOT NULL;

CREATE TABLE outbox_dead (
    -- The dead letter's own id, which holds the time of death.
    head INTEGER NOT NULL,
    nonce INTEGER NOT NULL,
    job_head INTEGER NOT NULL,
    job_nonce INTEGER NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    due INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    lapses INTEGER NOT NULL,
    ordering_key TEXT,
    job_group TEXT,
    reason TEXT NOT NULL,
    last_error TEXT,
    headers BLOB,
    payload BLOB NOT NULL
) STRICT;

CREATE UNIQUE INDEX outbox_dead_by_id ON outbox_dead (head, nonce);
CREATE INDEX outbox_dead_by_job ON outbox_dead (job_head, job_nonce);
CREATE INDEX outbox_dead_by_kind ON outbox_dead (name, version);

-- Unique keys. They outlive their jobs; a key's age is the time in its job's id.
CREATE TABLE outbox_keys (
    space INTEGER NOT NULL,
    key TEXT NOT NULL,
    job_head INTEGER NOT NULL,
    job_nonce INTEGER NOT NULL,
    fingerprint BLOB NOT NULL,
    PRIMARY KEY (space, key)
) STRICT, WITHOUT ROWID;

CREATE INDEX outbox_keys_by_age ON outbox_keys (space, job_head, job_nonce);

-- The targets of events that are not yet dispatched.
CREATE TABLE outbox_pages (
    job_head INTEGER NOT NULL,
    job_nonce INTEGER NOT NULL,
    number INTEGER NOT NULL,
    page BLOB NOT NULL
) STRICT;

CREATE UNIQUE INDEX outbox_pages_by_job ON outbox_pages (job_head, job_nonce, number);

CREATE TABLE outbox_paused (name TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- Ties cursors to this outbox.
CREATE TABLE outbox_identity (id INTEGER NOT NULL) STRICT;
INSERT INTO outbox_identity VALUES (random());
