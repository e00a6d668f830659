-- The first jobs of each kind that a claim could take. It locks nothing. Only a straggler has its
-- `row_id`. It leaves out the stragglers in `_passed`, and the other jobs of `_spent_lanes`.
CREATE FUNCTION outbox_candidates(
    _now bigint, _names text[], _versions bigint[], _maxima bigint[], _lowest_priority smallint,
    _dues bigint[], _seqs bigint[], _stragglers bigint[], _passed tid[], _spent_lanes int[]
) RETURNS TABLE (n int, priority int, row_id tid, due bigint, seq bigint, bytes int)
LANGUAGE sql STABLE AS $$
    SELECT job.*
    FROM unnest(_names, _versions, _maxima) WITH ORDINALITY kind (name, version, maximum, number)
    CROSS JOIN LATERAL (
        SELECT n, rank, job.*
        FROM generate_series(1, _lowest_priority) rank
        CROSS JOIN LATERAL (SELECT outbox_lane(kind.number, rank)) lane (n)
        CROSS JOIN LATERAL (
            SELECT row_id, due, seq, bytes
            FROM outbox_stragglers(_stragglers, n, kind.name, kind.version, _dues[n], _seqs[n])
            WHERE due <= _now AND ready_at <= _now AND row_id <> ALL (_passed)
            UNION ALL (
                SELECT NULL, due, seq, octet_length(payload)
                FROM outbox_jobs
                WHERE NOT waits AND name = kind.name AND version = kind.version AND priority = rank
                    AND n <> ALL (_spent_lanes) AND (due, seq) >= (_dues[n], _seqs[n])
                    AND due <= _now AND (token IS NULL OR lease_end <= _now)
                ORDER BY due, seq LIMIT kind.maximum)
            OFFSET 0
        ) job
        WHERE NOT EXISTS (SELECT FROM outbox_paused_names WHERE name = kind.name)
        LIMIT kind.maximum
    ) job
$$;

-- Gives the jobs that it has leased, and then a row with nothing but `pages`: what it cost to find
-- them. `lapsed` is the token and the end of a lease that it has taken over.
--
-- It starts each lane at `_dues` and `_seqs`, and the notes at `_note_times` and `_note_ids`. The
-- caller has moved these back to the time `_since`; if that is null, they are all at the front.
-- They no longer hold once a transaction in `_old_xids` has ended, or `_lease_end` has come. Then
-- it gives no row at all. A null `_lease_end` turns that check off.
--
-- It should lock no job that it does not take, so it first finds each lane's share without locks.
-- Rows are changed by ctid in a later statement, whose snapshot is sure to see the locked versions.
CREATE FUNCTION outbox_claim_from(
    _since bigint, _old_xids bigint[], _lease_end bigint, _dues bigint[], _seqs bigint[],
    _note_times bigint[], _note_ids bigint[], _stragglers bigint[], _place_ahead boolean,
    _clock bigint, _names text[], _versions bigint[], _maxima bigint[],
    _lowest_priority smallint, _total bigint, _byte_budget bigint, _token bigint, _ttl bigint
) RETURNS TABLE (
    id uuid, seq bigint, version bigint, due bigint, attempts bigint, lapses bigint, token bigint,
    lease_end bigint, priority smallint, waits boolean, name text, ordering_key text,
    group_name text, last_error text, headers bytea, payload bytea, lapsed bigint[], pages bigint
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    _server_now bigint := outbox_read_clock(NULL);
    _now bigint := coalesce(_clock, _server_now);
    _pages bigint := -outbox_pages_read();
    _through bigint := greatest(_now, _server_now);
    _is_one_line boolean;
    _lanes int[];
    _quotas bigint[];
    _share bigint;
    _lane int;
    _short_lanes int[];
    _spent_lanes int[] := '{}';
    _picked tid[];
    _picked_lanes int[];
    _passed tid[] := '{}';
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
        PERFORM FROM outbox_arrivals WHERE at >= _since LIMIT 1;
        IF FOUND THEN
            SELECT * INTO _dues, _seqs, _stragglers
            FROM outbox_add_arrivals(_since, _names, _versions, _dues, _seqs, _stragglers);
        END IF;
    END IF;

    -- One kind's lanes are in line already. If its jobs fit the budget, it needs no shares.
    _is_one_line := cardinality(_names) = 1 AND _stragglers = '{}';
    IF _is_one_line AND _total > 1 THEN
        SELECT coalesce(sum(bytes), 0) <= _byte_budget, _pages + outbox_pages_read()
        INTO _is_one_line, pages
        FROM outbox_candidates(
            _now, _names, _versions, _maxima, _lowest_priority, _dues, _seqs, '{}', '{}', '{}');
    END IF;

    LOOP
        IF _is_one_line THEN
            _lanes := ('{1,2,3}'::int[])[:_lowest_priority];
            _total := least(_total, _maxima[1]);
        ELSE
            SELECT array_agg(n) FILTER (WHERE row_id IS NULL),
                   array_agg(jobs) FILTER (WHERE row_id IS NULL),
                   sum(jobs) FILTER (WHERE row_id IS NULL),
                   array_agg(row_id) FILTER (WHERE row_id IS NOT NULL),
                   array_agg(n) FILTER (WHERE row_id IS NOT NULL),
                   coalesce(pages, _pages + outbox_pages_read())
            INTO _lanes, _quotas, _share, _picked, _picked_lanes, pages
            FROM (
                SELECT n, row_id, count(*) AS jobs
                FROM (
                    SELECT n, priority, row_id, row_number() OVER line AS place,
                           sum(bytes) OVER line AS bytes
                    FROM outbox_candidates(_now, _names, _versions, _maxima, _lowest_priority,
                        _dues, _seqs, _stragglers, _passed, _spent_lanes)
                    WINDOW line AS (ORDER BY priority, due, seq ROWS UNBOUNDED PRECEDING)
                ) job
                WHERE _taken + place <= _total AND (_taken + place = 1 OR bytes <= _byte_budget)
                GROUP BY priority, n, row_id
                ORDER BY priority, n
            ) share;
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
                WHERE NOT waits AND name = _names[outbox_kind_of(n)]
                    AND version = _versions[outbox_kind_of(n)] AND priority = outbox_priority_of(n)
                    AND (due, seq) >= (_dues[n], _seqs[n])
                    AND due <= _now AND (token IS NULL OR lease_end <= _now)
                    AND NOT EXISTS (
                        SELECT FROM outbox_paused_names WHERE name = _names[outbox_kind_of(n)])
                ORDER BY due, seq LIMIT quota
                FOR UPDATE SKIP LOCKED
            ) job
            LIMIT _total - _taken
        ) job;

        -- A lane gives less than its share when other transactions have locked the rest of it.
        _short_lanes := NULL;
        IF NOT _is_one_line AND coalesce(cardinality(_rows), 0) < _share THEN
            _short_lanes := ARRAY(
                SELECT n FROM unnest(_lanes, _quotas) lane (n, quota)
                WHERE coalesce(cardinality(array_positions(_row_lanes, n)), 0) < quota);
        END IF;
        -- The stragglers among the first in line.
        IF _picked IS NOT NULL THEN
            SELECT array_agg(ctid) || _rows, array_agg(n) || _row_lanes, array_agg(bytes) || _sizes,
                   coalesce(sum(bytes), 0) + coalesce(_bytes, 0)
            INTO _rows, _row_lanes, _sizes, _bytes
            FROM unnest(_picked, _picked_lanes) straggler (row_id, n)
            CROSS JOIN LATERAL (
                SELECT ctid, octet_length(payload) AS bytes FROM outbox_jobs
                WHERE ctid = row_id AND due <= _now AND (token IS NULL OR lease_end <= _now)
                FOR UPDATE SKIP LOCKED
            ) job;
        END IF;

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
            UPDATE outbox_jobs job SET
                attempts = CASE WHEN token IS NULL THEN least(attempts, 4294967294) + 1
                    ELSE attempts END,
                lapses = CASE WHEN token IS NULL THEN lapses ELSE least(lapses, 4294967294) + 1 END,
                token = _token,
                lease_end = _lease_end
            WHERE ctid = ANY (_rows)
            RETURNING id, seq, version, due, attempts, lapses, token, lease_end, priority, waits,
                name, ordering_key, group_name, last_error, headers, payload,
                -- A subquery sees the row as it was before the update.
                CASE WHEN lapses > 0 THEN (
                    SELECT ARRAY[token, lease_end] FROM outbox_jobs WHERE id = job.id AND token IS NOT NULL
                ) END,
                NULL::bigint;
            _taken := _taken + cardinality(_rows);
        END IF;
        EXIT WHEN _taken = _total OR _is_one_line;

        -- The share of the jobs that other transactions have locked goes to those next in line.
        EXIT WHEN _short_lanes IS NULL AND coalesce(_picked, '{}') <@ coalesce(_rows, '{}');
        _passed := _passed || _picked;
        _byte_budget := _byte_budget - coalesce(_bytes, 0);
        FOREACH _lane IN ARRAY coalesce(_row_lanes, '{}') LOOP
            _maxima[outbox_kind_of(_lane)] := _maxima[outbox_kind_of(_lane)] - 1;
        END LOOP;
        _spent_lanes := _spent_lanes || _short_lanes;
    END LOOP;

    -- With nothing else to do, it places jobs that are due later. Until then each slows the stats.
    IF _taken = 0 AND _place_ahead THEN
        PERFORM outbox_place_notes(
            _names, _versions, _note_times, _note_ids, 9223372036854775807, 2500);
    END IF;
    RETURN NEXT;
END
$$;

-- For callers that remember no places, such as claims on the application's connection.
CREATE FUNCTION outbox_claim_afresh(
    _clock bigint, _names text[], _versions bigint[], _maxima bigint[], _lowest_priority smallint,
    _total bigint, _byte_budget bigint, _token bigint, _ttl bigint
) RETURNS TABLE (
    id uuid, seq bigint, version bigint, due bigint, attempts bigint, lapses bigint, token bigint,
    lease_end bigint, priority smallint, waits boolean, name text, ordering_key text,
    group_name text, last_error text, headers bytea, payload bytea, lapsed bigint[]
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    _front bigint[] := array_fill(-9223372036854775808, ARRAY[3 * cardinality(_names) + 1]);
BEGIN
    PERFORM outbox_check_format();
    -- Such a caller has no timer for this. Above READ COMMITTED, a race would fail the transaction.
    IF random() < 0.01 AND current_setting('transaction_isolation') = 'read committed' THEN
        PERFORM outbox_prune_arrivals(0);
    END IF;
    RETURN QUERY
    SELECT id, seq, version, due, attempts, lapses, token, lease_end, priority, waits, name,
        ordering_key, group_name, last_error, headers, payload, lapsed
    FROM outbox_claim_from(NULL, NULL, NULL, _front, _front, _front, _front, '{}', true, _clock,
        _names, _versions, _maxima, _lowest_priority, _total, _byte_budget, _token, _ttl)
    WHERE id IS NOT NULL;
END
$$;

-- The same for release 1.
CREATE OR REPLACE FUNCTION outbox_claim_jobs(
    _clock bigint, _names text[], _versions bigint[], _maxima bigint[], _lowest_priority smallint,
    _total bigint, _byte_budget bigint, _token bigint, _ttl bigint
) RETURNS SETOF outbox_jobs LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    SELECT id, seq, version, due, attempts, lapses, token, lease_end, priority, waits, name,
        ordering_key, group_name, last_error, headers, payload
    FROM outbox_claim_afresh(
        _clock, _names, _versions, _maxima, _lowest_priority, _total, _byte_budget, _token, _ttl);
END
$$;
