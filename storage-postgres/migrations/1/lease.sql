-- Rows are locked in one statement and changed by ctid in the next, whose snapshot is sure to see
-- the versions that were locked.

CREATE FUNCTION outbox_claim_jobs(
    _clock bigint, _names text[], _versions bigint[], _maxima bigint[], _lowest_priority smallint,
    _total bigint, _byte_budget bigint, _token bigint, _ttl bigint
) RETURNS SETOF outbox_jobs LANGUAGE plpgsql AS $$
DECLARE
    _now bigint;
    _rows tid[];
BEGIN
    PERFORM outbox_place_heads();
    _now := outbox_read_clock(_clock);

    -- One index range for each kind and priority, so that no future job is ever read.
    SELECT array_agg(ctid) INTO _rows
    FROM (
        SELECT job.ctid, row_number() OVER line AS place, sum(job.bytes) OVER line AS bytes
        FROM unnest(_names, _versions, _maxima) kind (name, version, maximum)
        CROSS JOIN LATERAL (
            SELECT lane.*
            FROM generate_series(1, _lowest_priority) rank
            CROSS JOIN LATERAL (
                SELECT ctid, priority, due, seq, octet_length(payload) AS bytes
                FROM outbox_jobs
                WHERE NOT waits AND name = kind.name AND version = kind.version
                    AND priority = rank AND due <= _now AND (token IS NULL OR lease_end <= _now)
                ORDER BY due, seq LIMIT kind.maximum
                FOR UPDATE SKIP LOCKED
            ) lane
            WHERE NOT EXISTS (SELECT FROM outbox_paused_names WHERE name = kind.name)
            LIMIT kind.maximum
        ) job
        WINDOW line AS (ORDER BY job.priority, job.due, job.seq ROWS UNBOUNDED PRECEDING)
    ) candidate
    WHERE place <= _total AND (place = 1 OR bytes <= _byte_budget);
    IF _rows IS NULL THEN
        RETURN;
    END IF;

    RETURN QUERY
    UPDATE outbox_jobs SET
        attempts = CASE WHEN token IS NULL THEN least(attempts, 4294967294) + 1 ELSE attempts END,
        lapses = CASE WHEN token IS NULL THEN lapses ELSE least(lapses, 4294967294) + 1 END,
        token = _token,
        lease_end = outbox_time_after(_now, _ttl)
    WHERE ctid = ANY (_rows)
    RETURNING *;
END
$$;

-- The fence. Locks, in id order, the jobs whose tokens match, and gives each lease's row or null.
CREATE FUNCTION outbox_hold_leases(_ids uuid[], _tokens bigint[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT held FROM (
            SELECT n, (SELECT ctid FROM outbox_jobs
                       WHERE id = lease.id AND token = lease.token FOR UPDATE) AS held
            FROM (
                -- Sorted a level down: beside the subquery, the sort would follow the locking.
                SELECT * FROM unnest(_ids, _tokens) WITH ORDINALITY given (id, token, n)
                ORDER BY id OFFSET 0
            ) lease
            OFFSET 0
        ) locked
        ORDER BY n);
END
$$;

CREATE FUNCTION outbox_extend_leases(
    _clock bigint, _ids uuid[], _tokens bigint[], _ttl bigint, OUT applied boolean[]
) LANGUAGE plpgsql AS $$
DECLARE
    _rows tid[] := outbox_hold_leases(_ids, _tokens);
    _end bigint := outbox_time_after(outbox_read_clock(_clock), _ttl);
BEGIN
    UPDATE outbox_jobs SET lease_end = _end WHERE ctid = ANY (_rows) AND lease_end < _end;
    applied := ARRAY(SELECT held IS NOT NULL FROM unnest(_rows) held);
END
$$;

-- Deletes locked rows, and tells whether that freed an ordering key.
CREATE FUNCTION outbox_remove_jobs(_rows tid[], _keep_pages boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    _keys text[];
    _events uuid[];
BEGIN
    WITH gone AS (
        DELETE FROM outbox_jobs WHERE ctid = ANY (_rows) RETURNING id, name, ordering_key, waits)
    SELECT array_agg(ordering_key) FILTER (WHERE ordering_key IS NOT NULL AND NOT waits),
           array_agg(id) FILTER (WHERE name = 'outbox.fanout' AND NOT _keep_pages)
    INTO _keys, _events FROM gone;

    IF _events IS NOT NULL THEN
        DELETE FROM outbox_event_pages WHERE job = ANY (_events);
    END IF;
    IF _keys IS NOT NULL THEN
        INSERT INTO outbox_unplaced (ordering_key) SELECT unnest(_keys);
    END IF;
    RETURN _keys IS NOT NULL;
END
$$;

-- No lease may appear twice. `wakes` tells whether a job may have become claimable.
CREATE FUNCTION outbox_settle_leases(
    _clock bigint, _notify boolean, _ids uuid[], _tokens bigint[], _verdicts text[],
    _instants bigint[], _delays bigint[], _errors text[],
    OUT applied boolean[], OUT wakes boolean
) LANGUAGE plpgsql AS $$
DECLARE
    _rows tid[] := outbox_hold_leases(_ids, _tokens);
    _now bigint := outbox_read_clock(_clock);
    _done tid[];
    _dead tid[];
BEGIN
    SELECT array_agg(held IS NOT NULL),
           array_agg(held) FILTER (WHERE held IS NOT NULL AND verdict = 'done'),
           array_agg(held) FILTER (WHERE held IS NOT NULL AND verdict = 'dead'),
           bool_or(held IS NOT NULL AND verdict IN ('retry', 'defer', 'release'))
    INTO applied, _done, _dead, wakes
    FROM (SELECT unnest(_rows), unnest(_verdicts)) item (held, verdict);

    IF wakes THEN
        UPDATE outbox_jobs job SET
            token = NULL,
            lease_end = NULL,
            due = CASE verdict WHEN 'release' THEN due
                ELSE coalesce(instant, outbox_time_after(_now, delay)) END,
            attempts = CASE verdict WHEN 'retry' THEN attempts ELSE greatest(attempts - 1, 0) END,
            lapses = CASE verdict WHEN 'release' THEN lapses ELSE 0 END,
            last_error = coalesce(error, last_error)
        FROM unnest(_rows, _verdicts, _instants, _delays, _errors)
            item (held, verdict, instant, delay, error)
        WHERE job.ctid = held AND verdict IN ('retry', 'defer', 'release');
    END IF;

    IF _dead IS NOT NULL THEN
        INSERT INTO outbox_dead_letters (id, reason, job, name, version, priority, due, attempts,
            lapses, ordering_key, group_name, last_error, headers, payload)
        SELECT outbox_make_id(_now, death), error, id, name, version, priority, due, attempts,
            lapses, ordering_key, group_name, last_error, headers, payload
        FROM (
            SELECT held, error, nextval('outbox_put_order') AS death
            FROM unnest(_rows, _verdicts, _errors) item (held, verdict, error)
            WHERE verdict = 'dead'
        ) item
        JOIN outbox_jobs job ON job.ctid = held;
        wakes := outbox_remove_jobs(_dead, true) OR wakes;
    END IF;

    IF _done IS NOT NULL THEN
        wakes := outbox_remove_jobs(_done, false) OR wakes;
    END IF;
    IF wakes AND _notify THEN
        NOTIFY outbox_new_work;
    END IF;
END
$$;
