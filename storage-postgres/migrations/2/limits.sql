-- Jobs that were leased under a policy, a claim's to a row. No index of outbox_jobs holds leases, so
-- this is where to look for them. Whether one is still leased is read from the job itself: nothing
-- that ends a lease has to know of this table, and no count can drift.
CREATE TABLE outbox_leases (name text COLLATE "C" NOT NULL, jobs uuid[] NOT NULL) WITH (
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,
    vacuum_truncate = false
);
ALTER TABLE outbox_leases ALTER COLUMN jobs SET STORAGE EXTERNAL;
CREATE INDEX outbox_leases_by_name ON outbox_leases (name);
-- A table with no key needs this to allow deletes, if the database publishes all its tables.
ALTER TABLE outbox_leases REPLICA IDENTITY FULL;

CREATE FUNCTION outbox_track_leases(_ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO outbox_leases (name, jobs)
    SELECT name, array_agg(id) FROM outbox_jobs WHERE id = ANY (_ids) GROUP BY name;
END
$$;

-- Leases those of `_ids` that a claim could take, and gives them as outbox_claim_from does.
-- `IS TRUE` keeps the planner to the primary key.
CREATE FUNCTION outbox_lease_jobs(_clock bigint, _ids uuid[], _token bigint, _ttl bigint)
RETURNS TABLE (
    id uuid, seq bigint, version bigint, due bigint, attempts bigint, lapses bigint, token bigint,
    lease_end bigint, priority smallint, waits boolean, name text, ordering_key text,
    group_name text, last_error text, headers bytea, payload bytea, lapsed bigint[]
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    _now bigint := outbox_read_clock(_clock);
    _rows tid[] := ARRAY(
        SELECT ctid FROM outbox_jobs
        WHERE id = ANY (_ids)
            AND (NOT waits AND due <= _now AND (token IS NULL OR lease_end <= _now)) IS TRUE
        FOR UPDATE SKIP LOCKED);
BEGIN
    RETURN QUERY
    WITH leased AS (
        UPDATE outbox_jobs SET
            attempts = CASE WHEN token IS NULL THEN least(attempts, 4294967294) + 1
                ELSE attempts END,
            lapses = CASE WHEN token IS NULL THEN lapses ELSE least(lapses, 4294967294) + 1 END,
            token = _token,
            lease_end = outbox_time_after(_now, _ttl)
        WHERE ctid = ANY (_rows)
        RETURNING *
    ), tracked AS (
        INSERT INTO outbox_leases (name, jobs) SELECT name, array_agg(id) FROM leased GROUP BY name
    )
    SELECT id, seq, version, due, attempts, lapses, token, lease_end, priority, waits, name,
        ordering_key, group_name, last_error, headers, payload,
        CASE WHEN lapses > 0 THEN (
            SELECT ARRAY[token, lease_end] FROM outbox_jobs WHERE id = leased.id AND token IS NOT NULL
        ) END
    FROM leased;
END
$$;

-- One thing that a survey has found. `what` is one of:
--   'now'      the time, in `at`;
--   'paused'   a name;
--   'lease'    a job with a token, whose lease ends at `at`;
--   'note'     a kind that has a job to be made the head of its ordering key, at `at`;
--   'lapsed'   a job whose lease it has ended: that ran out at `at`, and its token is in `seq`;
--   'added'    a job that was put in line, due at `at`.
CREATE TYPE outbox_finding AS (
    what text, at bigint, name text, version bigint, group_name text, priority smallint, id uuid,
    seq bigint, bytes int
);

-- Makes heads for the ordering keys that have notes, as a claim does.
CREATE FUNCTION outbox_add_heads(_names text[], _versions bigint[], _through bigint)
RETURNS SETOF outbox_finding LANGUAGE plpgsql AS $$
DECLARE
    _front bigint[] := array_fill(-9223372036854775808, ARRAY[cardinality(_names) + 1]);
    _keys text[] := ARRAY(
        SELECT ordering_key
        FROM generate_series(cardinality(_names) + 1, 1, -1) n
        CROSS JOIN LATERAL (
            SELECT ordering_key FROM outbox_unplaced
            WHERE name = coalesce(_names[n], '') AND version = coalesce(_versions[n], 0)
                AND at <= _through
            ORDER BY at, id OFFSET 0
        ) note
        LIMIT 10000);
BEGIN
    IF _keys = '{}' THEN
        RETURN;
    END IF;
    PERFORM outbox_place_notes(_names, _versions, _front, _front, _through, 10000);
    RETURN QUERY
    SELECT 'added', due, name, version, group_name, priority, id, seq, octet_length(payload)
    FROM (SELECT DISTINCT unnest(_keys)) note (key), outbox_first_of_key(key)
    WHERE NOT waits AND token IS NULL;
END
$$;

-- Puts those of `_ids` back in line whose leases have lapsed, and that nobody is extending.
CREATE FUNCTION outbox_end_lapsed(_ids uuid[], _now bigint) RETURNS SETOF outbox_finding
LANGUAGE plpgsql AS $$
DECLARE
    _rows tid[] := ARRAY(
        SELECT ctid FROM outbox_jobs WHERE id = ANY (_ids) AND lease_end <= _now
        FOR UPDATE SKIP LOCKED);
    _entries outbox_entry[];
    _added outbox_finding[];
BEGIN
    RETURN QUERY
    SELECT 'lapsed', lease_end, name, version, group_name, priority, id, token, 0
    FROM outbox_jobs WHERE ctid = ANY (_rows);
    WITH ended AS (
        UPDATE outbox_jobs SET
            token = NULL, lease_end = NULL, attempts = greatest(attempts - 1, 0),
            lapses = least(lapses, 4294967294) + 1
        WHERE ctid = ANY (_rows)
        RETURNING *)
    SELECT array_agg((name, version, priority, due, seq, NULL)::outbox_entry),
           array_agg(('added', due, name, version, group_name, priority, id, seq,
               octet_length(payload))::outbox_finding)
    INTO _entries, _added FROM ended;
    PERFORM outbox_announce_jobs(_entries);
    RETURN QUERY SELECT * FROM unnest(_added);
END
$$;

-- Surveys the kinds, and the leases of the names from each of `_firsts` through its `_lasts`.
-- Unless it is to `_prepare` a claim, it only reads.
CREATE FUNCTION outbox_survey(
    _clock bigint, _prepare boolean, _names text[], _versions bigint[], _firsts text[], _lasts text[]
) RETURNS SETOF outbox_finding LANGUAGE plpgsql AS $$
DECLARE
    _now bigint := outbox_read_clock(_clock);
    _through bigint := greatest(_now, outbox_read_clock(NULL));
    _rows tid[];
    _tracked uuid[];
    _leases outbox_finding[];
    _leased uuid[];
    _first_end bigint;
BEGIN
    IF _prepare THEN
        RETURN QUERY SELECT * FROM outbox_add_heads(_names, _versions, _through);
    ELSE
        -- A note with no kind may be about any. A note's time may be from the server's own clock.
        RETURN QUERY
        SELECT 'note', CASE WHEN at <= _through THEN least(at, _now) ELSE at END, kind.name,
               kind.version, NULL::text, NULL::smallint, NULL::uuid, NULL::bigint, NULL::int
        FROM unnest(_names, _versions) kind (name, version)
        CROSS JOIN LATERAL (
            (SELECT at FROM outbox_unplaced WHERE name = kind.name AND version = kind.version
             ORDER BY at LIMIT 1)
            UNION ALL
            (SELECT at FROM outbox_unplaced WHERE name = '' AND version = 0 ORDER BY at LIMIT 1)
        ) note;
    END IF;

    SELECT array_agg(ctid) FILTER (WHERE n = 1), array_agg(job) INTO _rows, _tracked
    FROM unnest(_firsts, _lasts) names (first, last)
    CROSS JOIN LATERAL (
        SELECT ctid, jobs FROM outbox_leases WHERE name BETWEEN first AND last OFFSET 0
    ) claim, unnest(jobs) WITH ORDINALITY tracked (job, n);

    -- The second pass is for what is left once the lapsed leases have been ended.
    FOR _pass IN 1 .. 2 LOOP
        SELECT array_agg(('lease', lease_end, name, version, group_name, NULL, NULL, NULL,
                   NULL)::outbox_finding),
               coalesce(array_agg(id), '{}'), min(lease_end)
        INTO _leases, _leased, _first_end
        FROM outbox_jobs WHERE id = ANY (_tracked) AND token IS NOT NULL;
        EXIT WHEN NOT _prepare OR _pass = 2 OR _first_end IS NULL OR _first_end > _now;
        RETURN QUERY SELECT * FROM outbox_end_lapsed(_leased, _now);
    END LOOP;

    IF _prepare AND cardinality(_tracked) > cardinality(_leased) THEN
        WITH old AS (
            DELETE FROM outbox_leases WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM outbox_leases WHERE ctid = ANY (_rows) FOR UPDATE SKIP LOCKED))
            RETURNING name, jobs)
        INSERT INTO outbox_leases (name, jobs)
        SELECT name, array_agg(DISTINCT job) FROM old, unnest(jobs) job
        WHERE _leased <> '{}' AND (job IN (SELECT unnest(_leased))) IS TRUE
        GROUP BY name;
    END IF;

    RETURN QUERY
    SELECT * FROM unnest(_leases || ARRAY(
        SELECT ('paused', NULL, name, 1, NULL, NULL, NULL, NULL, NULL)::outbox_finding
        FROM outbox_paused_names WHERE name = ANY (_names)
    ) || ('now', _now, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::outbox_finding);
END
$$;
