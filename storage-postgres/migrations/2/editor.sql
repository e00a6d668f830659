-- Changing jobs where they stand.
--
-- A job that `waits` and has no ordering key waits for a step of its workflow. It is in no index but
-- the primary key, and release 1 never lets it go. A stopped job is due just past the last time that
-- there is.

CREATE OR REPLACE FUNCTION outbox_job_state(
    _now bigint, _lease_end bigint, _blocked boolean, _due bigint
) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN _lease_end > _now THEN 'processing'
        -- A listing gives null for a job that waits and has no key.
        WHEN _blocked IS NOT FALSE OR _due = 253402300800000 THEN 'blocked'
        WHEN _due > _now THEN 'scheduled'
        ELSE 'available'
    END
$$;

-- Stores jobs that wait for a step, and returns their ids.
CREATE FUNCTION outbox_put_waiting(
    _clock bigint, _names text[], _versions bigint[], _priorities smallint[], _instants bigint[],
    _delays bigint[], _groups text[], _headers bytea[], _payloads bytea[], OUT ids uuid[]
) LANGUAGE plpgsql AS $$
DECLARE
    _now bigint := outbox_read_clock(_clock);
    _seqs bigint[];
BEGIN
    SELECT array_agg(seq), array_agg(outbox_make_id(_now, seq)) INTO _seqs, ids
    FROM (SELECT nextval('outbox_put_order') AS seq FROM generate_series(1, cardinality(_names))) s;

    INSERT INTO outbox_jobs
        (id, seq, name, version, priority, due, waits, group_name, headers, payload)
    SELECT id, seq, name, version, priority,
           coalesce(instant, outbox_time_after(_now, coalesce(delay, 0))), true, group_name,
           coalesce(headers, ''), payload
    FROM (
        SELECT unnest(ids), unnest(_seqs), unnest(_names), unnest(_versions), unnest(_priorities),
               unnest(_instants), unnest(_delays), unnest(_groups), unnest(_headers),
               unnest(_payloads)
    ) put (id, seq, name, version, priority, instant, delay, group_name, headers, payload);
END
$$;

-- Locks records by their rows, of which a transaction can hold any number. `_lock` is 'stored', 'any',
-- 'if free' or 'probe'. A content is empty if there is no record, and null if another transaction has it.
CREATE FUNCTION outbox_lock_records(
    _clock bigint, _keys bytea[], _lock text, OUT now bigint, OUT contents bytea[]
) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM outbox_check_format();
    IF _lock = 'probe' THEN
        -- Rolling a subtransaction back frees its locks, and leaves the variables.
        BEGIN
            contents := (outbox_lock_records(_clock, _keys, 'if free')).contents;
            RAISE USING ERRCODE = 'OB002';
        EXCEPTION WHEN SQLSTATE 'OB002' THEN
            NULL;
        END;
    ELSIF _lock = 'if free' THEN
        contents := ARRAY(
            SELECT coalesce(
                (SELECT value FROM outbox_records WHERE key = wanted FOR UPDATE SKIP LOCKED),
                CASE WHEN NOT EXISTS (SELECT FROM outbox_records WHERE key = wanted OFFSET 0)
                    THEN ''::bytea END)
            FROM unnest(_keys) wanted);
    ELSE
        IF _lock = 'any' THEN
            -- This locks a row that is there, and does not change it.
            INSERT INTO outbox_records (key, value, expires_at)
            SELECT key, '', 0 FROM unnest(_keys) key
            ON CONFLICT (key) DO UPDATE SET value = excluded.value WHERE false;
        END IF;
        -- A lock that had to wait gives the row as its holder has left it.
        contents := ARRAY(
            SELECT coalesce((SELECT value FROM outbox_records WHERE key = wanted FOR UPDATE), '')
            FROM unnest(_keys) wanted);
    END IF;
    now := outbox_read_clock(_clock);
END
$$;

-- Locks those of `_ids` that have no token.
--
-- A lock that has waited for a claim is kept, even though the job no longer qualifies, and the job's
-- worker would then wait for this transaction. Only the end of a subtransaction gives it back.
-- The more jobs one tries, the likelier a claim gets in, so the chunks shrink and grow with that.
CREATE FUNCTION outbox_lock_unclaimed(_ids uuid[]) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    _next integer := 1;
    _size integer := cardinality(_ids);
    _wanted uuid[];
    _locked uuid[] := '{}';
BEGIN
    WHILE _next <= cardinality(_ids) LOOP
        _wanted := _ids[_next : _next + _size - 1];
        _wanted := ARRAY(SELECT id FROM outbox_jobs WHERE id = ANY (_wanted) AND token IS NULL);
        BEGIN
            IF cardinality(_wanted) > cardinality(ARRAY(
                SELECT id FROM outbox_jobs WHERE id = ANY (_wanted) AND token IS NULL FOR UPDATE))
            THEN
                RAISE USING ERRCODE = 'OB002';
            END IF;
            _locked := _locked || _wanted;
            _next := _next + _size;
            _size := _size * 2;
        EXCEPTION WHEN SQLSTATE 'OB002' THEN
            _size := greatest(_size / 4, 1);
        END;
    END LOOP;
    RETURN _locked;
END
$$;

-- A row for each of `_ids`, in order. `_lock` is 'none', 'all', 'unclaimed' or 'if free'. The job's
-- columns are null unless `presence` is 'queued'; it may also be 'locked', 'dead' or 'gone'.
CREATE FUNCTION outbox_find_jobs(_clock bigint, _ids uuid[], _lock text) RETURNS TABLE (
    presence text, now bigint, id uuid, version bigint, due bigint, attempts bigint, lapses bigint,
    token bigint, lease_end bigint, priority smallint, waits boolean, name text, ordering_key text,
    group_name text, last_error text, headers bytea, payload bytea
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    _now bigint := outbox_read_clock(_clock);
    _locked uuid[] := '{}';
BEGIN
    IF _lock = 'all' THEN
        PERFORM FROM outbox_jobs WHERE id = ANY (_ids) FOR UPDATE;
        _now := outbox_read_clock(_clock);
    ELSIF _lock = 'if free' THEN
        _locked := ARRAY(
            SELECT id FROM outbox_jobs
            WHERE id = ANY (_ids) AND (token IS NULL OR lease_end <= _now) FOR UPDATE SKIP LOCKED);
    END IF;
    LOOP
        IF _lock = 'unclaimed' THEN
            _locked := _locked || outbox_lock_unclaimed(_ids);
            _now := outbox_read_clock(_clock);
        END IF;
        -- One statement, for one snapshot. It gives no row if a job that is to be locked has lost
        -- its token meanwhile.
        RETURN QUERY
        WITH found AS (
            SELECT n, job.*, wanted, job.id IN (SELECT unnest(_locked)) AS is_locked
            FROM unnest(_ids) WITH ORDINALITY given (wanted, n)
            LEFT JOIN LATERAL (
                SELECT id, version, due, attempts, lapses, token, lease_end, priority, waits, name,
                    ordering_key, group_name, last_error, headers
                FROM outbox_jobs WHERE id = wanted LIMIT 1
            ) job ON true)
        SELECT CASE
                WHEN id IS NULL THEN coalesce(
                    (SELECT 'dead' FROM outbox_dead_letters WHERE job = wanted), 'gone')
                WHEN _lock = 'if free' AND NOT is_locked AND (token IS NULL OR lease_end <= _now)
                    THEN 'locked'
                ELSE 'queued'
            END,
            _now, id, version, due, attempts, lapses, token, lease_end, priority, waits, name,
            ordering_key, group_name, last_error, headers, ''::bytea
        FROM found
        WHERE _lock <> 'unclaimed' OR NOT EXISTS (
            SELECT FROM found WHERE id IS NOT NULL AND token IS NULL AND NOT is_locked)
        ORDER BY n;
        EXIT WHEN FOUND OR _ids = '{}';
    END LOOP;
END
$$;

-- Makes an edit to each of `_ids`, which the caller has locked. An edit is 'save', 'unblock', 'stop',
-- 'remove' or 'bury'. `_texts` has the last error of a save, the ordering key of an unblock and the
-- reason of a burial. An array that is too short is read as nulls.
CREATE FUNCTION outbox_edit_jobs(
    _clock bigint, _ids uuid[], _edits text[], _dues bigint[], _attempts bigint[], _lapses bigint[],
    _texts text[], _headers bytea[], _payloads bytea[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _rows tid[] := ARRAY(SELECT (SELECT ctid FROM outbox_jobs WHERE id = job) FROM unnest(_ids) job);
    _moved outbox_entry[];
BEGIN
    IF _edits && '{save,unblock,stop}' THEN
        WITH moved AS (
            UPDATE outbox_jobs job SET
                token = NULL,
                lease_end = NULL,
                due = coalesce(new_due, 253402300800000),
                attempts = coalesce(new_attempts, attempts),
                lapses = coalesce(new_lapses, lapses),
                last_error = CASE edit WHEN 'save' THEN text ELSE last_error END,
                headers = coalesce(new_headers, headers),
                payload = coalesce(new_payload, payload),
                waits = CASE edit WHEN 'unblock' THEN text IS NOT NULL ELSE waits END,
                ordering_key = CASE edit WHEN 'unblock' THEN text ELSE ordering_key END,
                seq = coalesce(new_seq, seq)
            FROM (
                SELECT *, CASE WHEN edit = 'unblock' AND text IS NOT NULL
                    THEN nextval('outbox_put_order') END AS new_seq
                FROM (
                    SELECT unnest(_rows), unnest(_edits), unnest(_dues), unnest(_attempts),
                           unnest(_lapses), unnest(_texts), unnest(_headers), unnest(_payloads)
                ) item (held, edit, new_due, new_attempts, new_lapses, text, new_headers, new_payload)
            ) item
            WHERE job.ctid = held AND edit IN ('save', 'unblock', 'stop')
            RETURNING (name, version, priority, due, seq,
                CASE WHEN waits THEN ordering_key END)::outbox_entry AS entry)
        SELECT array_agg(entry) INTO _moved FROM moved
        WHERE (entry).waiting_key IS NOT NULL OR (entry).due < outbox_read_clock(NULL);
        IF _moved IS NOT NULL THEN
            PERFORM outbox_announce_jobs(_moved);
        END IF;
    END IF;

    IF 'bury' = ANY (_edits) THEN
        INSERT INTO outbox_dead_letters (id, reason, job, name, version, priority, due, attempts,
            lapses, ordering_key, group_name, last_error, headers, payload)
        SELECT outbox_make_id(outbox_read_clock(_clock), death), text, id, name, version, priority,
            least(due, 253402300799999), attempts, lapses, ordering_key, group_name, last_error,
            headers, payload
        FROM (
            SELECT held, text, nextval('outbox_put_order') AS death
            FROM unnest(_rows, _edits, _texts) item (held, edit, text) WHERE edit = 'bury'
        ) item
        JOIN outbox_jobs job ON job.ctid = held;
    END IF;
    IF _edits && '{bury,remove}' THEN
        -- No event has marks, so there are no pages to keep for a burial.
        PERFORM outbox_remove_jobs(ARRAY(
            SELECT held FROM unnest(_rows, _edits) item (held, edit) WHERE edit IN ('bury', 'remove')
        ), false);
    END IF;
END
$$;
