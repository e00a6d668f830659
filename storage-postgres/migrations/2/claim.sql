-- The first jobs of each kind that a claim could take, each with its lane. It locks nothing.
CREATE FUNCTION outbox_candidates(
    _now bigint, _names text[], _versions bigint[], _maxima bigint[], _lowest_priority smallint,
    _dues bigint[], _seqs bigint[]
) RETURNS TABLE (n int, priority smallint, due bigint, seq bigint, bytes int)
LANGUAGE sql STABLE AS $$
    SELECT (kind.n * 3 - 3 + priority)::int, job.*
    FROM unnest(_names, _versions, _maxima) WITH ORDINALITY kind (name, version, maximum, n)
    CROSS JOIN LATERAL (
        SELECT job.*
        FROM generate_series(1, _lowest_priority) rank
        CROSS JOIN LATERAL (
            SELECT priority, due, seq, octet_length(payload)
            FROM outbox_jobs
            WHERE NOT waits AND name = kind.name AND version = kind.version AND priority = rank
                AND (due, seq) >= (_dues[kind.n * 3 - 3 + rank], _seqs[kind.n * 3 - 3 + rank])
                AND due <= _now AND (token IS NULL OR lease_end <= _now)
            ORDER BY due, seq LIMIT kind.maximum
        ) job
        WHERE NOT EXISTS (SELECT FROM outbox_paused_names WHERE name = kind.name)
        LIMIT kind.maximum
    ) job
$$;

-- Gives the jobs that it has leased, and then a row with nothing but `pages`: what it cost to find
-- them. It gives no row at all if the caller must first bring its places up to date.
--
-- It starts each lane at `_dues` and `_seqs`, and the notes at `_note_times` and `_note_ids`. These
-- allow for every transaction from `_since` on, but for those in `_old_xids` and for leases that end
-- at `_lease_end` or later. A null `_since` means that they are all at the front.
--
-- It should lock no job that it does not take, so it first finds each lane's share without locks.
-- Rows are changed by ctid in a later statement, whose snapshot is sure to see the locked versions.
CREATE FUNCTION outbox_claim_from(
    _since bigint, _old_xids bigint[], _lease_end bigint, _dues bigint[], _seqs bigint[],
    _note_times bigint[], _note_ids bigint[], _place_ahead boolean,
    _clock bigint, _names text[], _versions bigint[], _maxima bigint[],
    _lowest_priority smallint, _total bigint, _byte_budget bigint, _token bigint, _ttl bigint
) RETURNS TABLE (
    id uuid, seq bigint, version bigint, due bigint, attempts bigint, lapses bigint, token bigint,
    lease_end bigint, priority smallint, waits boolean, name text, ordering_key text,
    group_name text, last_error text, headers bytea, payload bytea, pages bigint
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    _server_now bigint := outbox_read_clock(NULL);
    _now bigint := coalesce(_clock, _server_now);
    _pages bigint := -outbox_pages_read();
    _through bigint := greatest(_now, _server_now);
    _lane record;
    _lanes int[];
    _quotas bigint[];
    _rows tid[];
    _row_lanes int[];
    _sizes int[];
    _bytes bigint;
    _taken bigint := 0;
BEGIN
    IF _lease_end IS NOT NULL THEN
        IF _lease_end <= _now OR _server_now NOT BETWEEN _since AND _since + 30000
            OR (_old_xids <> '{}' AND outbox_has_any_ended(_old_xids))
        THEN
            RETURN;
        END IF;
    END IF;

    PERFORM FROM outbox_first_notes(_names, _versions, _note_times, _note_ids, _through);
    IF FOUND THEN
        _pages := _pages + outbox_pages_read();
        PERFORM outbox_place_notes(_names, _versions, _note_times, _note_ids, _through, 10000);
        _pages := _pages - outbox_pages_read();
    END IF;
    IF _since IS NOT NULL THEN
        FOR _lane IN SELECT * FROM outbox_arrivals_since(_since, _names, _versions) LOOP
            IF (_lane.due, _lane.seq) < (_dues[_lane.n], _seqs[_lane.n]) THEN
                _dues[_lane.n] := _lane.due;
                _seqs[_lane.n] := _lane.seq;
            END IF;
        END LOOP;
    END IF;

    IF cardinality(_names) = 1 AND _total > 1 THEN
        SELECT sum(bytes), _pages + outbox_pages_read() INTO _bytes, pages
        FROM outbox_candidates(_now, _names, _versions, _maxima, _lowest_priority, _dues, _seqs);
    END IF;

    LOOP
        IF cardinality(_names) = 1 AND coalesce(_bytes, 0) <= _byte_budget AND _quotas IS NULL THEN
            -- One kind's lanes are in line already, so the first jobs that can be locked will do.
            _lanes := ('{1,2,3}'::int[])[:_lowest_priority];
            _total := least(_total, _maxima[1]);
        ELSE
            SELECT array_agg(n), array_agg(jobs), coalesce(pages, _pages + outbox_pages_read())
            INTO _lanes, _quotas, pages
            FROM (
                SELECT n, count(*) AS jobs
                FROM (
                    SELECT n, priority, row_number() OVER line AS place, sum(bytes) OVER line AS bytes
                    FROM outbox_candidates(
                        _now, _names, _versions, _maxima, _lowest_priority, _dues, _seqs)
                    WINDOW line AS (ORDER BY priority, due, seq ROWS UNBOUNDED PRECEDING)
                ) job
                WHERE _taken + place <= _total AND (_taken + place = 1 OR bytes <= _byte_budget)
                GROUP BY priority, n
                ORDER BY priority, n
            ) lane;
        END IF;

        SELECT array_agg(ctid), array_agg(n), array_agg(bytes), sum(bytes),
               coalesce(pages, _pages + outbox_pages_read())
        INTO _rows, _row_lanes, _sizes, _bytes, pages
        FROM (
            SELECT job.*, n
            FROM unnest(_lanes, _quotas) lane (n, quota)
            CROSS JOIN LATERAL (
                SELECT ctid, octet_length(payload) AS bytes
                FROM outbox_jobs
                WHERE NOT waits AND name = _names[(n + 2) / 3] AND version = _versions[(n + 2) / 3]
                    AND priority = (n - 1) % 3 + 1 AND (due, seq) >= (_dues[n], _seqs[n])
                    AND due <= _now AND (token IS NULL OR lease_end <= _now)
                    AND NOT EXISTS (SELECT FROM outbox_paused_names WHERE name = _names[(n + 2) / 3])
                ORDER BY due, seq LIMIT quota
                FOR UPDATE SKIP LOCKED
            ) job
            LIMIT _total - _taken
        ) job;

        -- A job that another transaction has locked may have given way to a larger one.
        IF _bytes > _byte_budget THEN
            SELECT _rows[:count(*)], _taken + count(*) INTO _rows, _total
            FROM (
                SELECT place, sum(size) OVER (ORDER BY place) AS bytes
                FROM unnest(_sizes) WITH ORDINALITY job (size, place)
            ) job
            WHERE _taken + place = 1 OR bytes <= _byte_budget;
        END IF;

        IF _rows IS NOT NULL THEN
            -- The clock is read again, since placing may have taken a while.
            _lease_end := outbox_time_after(outbox_read_clock(_clock), _ttl);
            RETURN QUERY
            UPDATE outbox_jobs SET
                attempts = CASE WHEN token IS NULL THEN least(attempts, 4294967294) + 1
                    ELSE attempts END,
                lapses = CASE WHEN token IS NULL THEN lapses ELSE least(lapses, 4294967294) + 1 END,
                token = _token,
                lease_end = _lease_end
            WHERE ctid = ANY (_rows)
            RETURNING id, seq, version, due, attempts, lapses, token, lease_end, priority, waits,
                name, ordering_key, group_name, last_error, headers, payload, NULL::bigint;
            _taken := _taken + cardinality(_rows);
        END IF;
        EXIT WHEN _taken = _total OR _quotas IS NULL;

        -- If other transactions have locked all that was left of a lane, the others get its share.
        DECLARE
            _jobs int;
            _came_short boolean := false;
        BEGIN
            FOR i IN 1 .. cardinality(_lanes) LOOP
                _jobs := coalesce(cardinality(array_positions(_row_lanes, _lanes[i])), 0);
                _maxima[(_lanes[i] + 2) / 3] := _maxima[(_lanes[i] + 2) / 3] - _jobs;
                IF _jobs < _quotas[i] THEN
                    _dues[_lanes[i]] := 9223372036854775807;
                    _came_short := true;
                END IF;
            END LOOP;
            EXIT WHEN NOT _came_short;
            _byte_budget := _byte_budget - coalesce(_bytes, 0);
        END;
    END LOOP;

    -- With nothing else to do, it places jobs that are due later. Stats read every note.
    IF _taken = 0 AND _place_ahead THEN
        PERFORM outbox_place_notes(
            _names, _versions, _note_times, _note_ids, 9223372036854775807, 2500);
    END IF;
    RETURN NEXT;
END
$$;

-- For callers that remember no places: release 1, and claims on the application's connection.
CREATE OR REPLACE FUNCTION outbox_claim_jobs(
    _clock bigint, _names text[], _versions bigint[], _maxima bigint[], _lowest_priority smallint,
    _total bigint, _byte_budget bigint, _token bigint, _ttl bigint
) RETURNS SETOF outbox_jobs LANGUAGE plpgsql AS $$
DECLARE
    _front bigint[] := array_fill(-9223372036854775808, ARRAY[3 * cardinality(_names) + 1]);
BEGIN
    PERFORM outbox_check_format();
    -- Such a caller has no timer for this. Above this level it could fail the transaction.
    IF random() < 0.01 AND current_setting('transaction_isolation') = 'read committed' THEN
        PERFORM outbox_prune_arrivals(0);
    END IF;
    RETURN QUERY
    SELECT id, seq, version, due, attempts, lapses, token, lease_end, priority, waits, name,
        ordering_key, group_name, last_error, headers, payload
    FROM outbox_claim_from(NULL, NULL, NULL, _front, _front, _front, _front, true, _clock,
        _names, _versions, _maxima, _lowest_priority, _total, _byte_budget, _token, _ttl)
    WHERE id IS NOT NULL;
END
$$;
