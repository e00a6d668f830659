-- Times are Unix milliseconds. A job's creation time, and a dead letter's, is the start of its id.

CREATE TABLE outbox_identity (id bigint NOT NULL);
INSERT INTO outbox_identity VALUES (('x' || right(gen_random_uuid()::text, 12))::bit(48)::bigint);

-- Put order. It has no cache, so that it rises across sessions.
CREATE SEQUENCE outbox_put_order CACHE 1;

-- No index holds the lease, and pages are left half empty, so a claim rewrites a row in its page
-- and touches no index. Autovacuum goes by the number of dead rows, not by their share, and never
-- truncates, which would take an exclusive lock.
CREATE TABLE outbox_jobs (
    id uuid PRIMARY KEY,
    seq bigint NOT NULL,
    version bigint NOT NULL,
    due bigint NOT NULL,
    attempts bigint NOT NULL DEFAULT 0,
    lapses bigint NOT NULL DEFAULT 0,
    token bigint,
    lease_end bigint,
    priority smallint NOT NULL CHECK (priority BETWEEN 1 AND 3),
    -- It has an ordering key, and no claim has made it that key's head.
    waits boolean NOT NULL,
    name text COLLATE "C" NOT NULL,
    ordering_key text COLLATE "C",
    group_name text COLLATE "C",
    last_error text,
    headers bytea NOT NULL,
    payload bytea NOT NULL
) WITH (
    fillfactor = 45,
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,
    vacuum_truncate = false
);
CREATE INDEX outbox_jobs_line ON outbox_jobs (name, version, priority, due, seq) WHERE NOT waits;
CREATE INDEX outbox_jobs_chain ON outbox_jobs (ordering_key, waits, seq)
    WHERE ordering_key IS NOT NULL;
CREATE UNIQUE INDEX outbox_jobs_one_head ON outbox_jobs (ordering_key)
    WHERE ordering_key IS NOT NULL AND NOT waits;

-- Ordering keys that may lack a head. Whoever adds a keyed job or removes a head adds a row in the
-- same transaction, and needs no lock to do so. Claims work the rows off.
CREATE TABLE outbox_unplaced (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    ordering_key text COLLATE "C" NOT NULL
) WITH (
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,
    vacuum_truncate = false
);

CREATE TABLE outbox_dead_letters (
    id uuid PRIMARY KEY,
    job uuid NOT NULL UNIQUE,
    version bigint NOT NULL,
    due bigint NOT NULL,
    attempts bigint NOT NULL,
    lapses bigint NOT NULL,
    priority smallint NOT NULL CHECK (priority BETWEEN 1 AND 3),
    name text COLLATE "C" NOT NULL,
    ordering_key text COLLATE "C",
    group_name text COLLATE "C",
    last_error text,
    reason text NOT NULL,
    headers bytea NOT NULL,
    payload bytea NOT NULL
);

CREATE TABLE outbox_unique_keys (
    job uuid NOT NULL,
    space smallint NOT NULL,
    key text COLLATE "C" NOT NULL,
    fingerprint bytea NOT NULL,
    PRIMARY KEY (key, space)
);
-- On an expression, so that no statistics can make a lookup by key choose it.
CREATE INDEX outbox_unique_keys_age ON outbox_unique_keys ((space + 0), job);

CREATE TABLE outbox_event_pages (
    job uuid NOT NULL,
    number bigint NOT NULL,
    page bytea NOT NULL,
    PRIMARY KEY (job, number)
) WITH (
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    vacuum_truncate = false
);

CREATE TABLE outbox_paused_names (name text COLLATE "C" PRIMARY KEY);
