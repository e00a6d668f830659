-- Gives the jobs that it has leased, and then one row with nothing but the new places.
--
-- It locks no job that it does not take. So it first reads, without locks, how many jobs each lane
-- has among the first in line, and then locks that many. Rows are changed by ctid in a later
-- statement, whose snapshot is sure to see the versions that were locked.
CREATE FUNCTION outbox_claim_from(
    _places outbox_places, _clock bigint, _names text[], _versions bigint[], _maxima bigint[],
    _lowest_priority smallint, _total bigint, _byte_budget bigint, _token bigint, _ttl bigint
) RETURNS TABLE (
    id uuid, seq bigint, version bigint, due bigint, attempts bigint, lapses bigint, token bigint,
    lease_end bigint, priority smallint, waits boolean, name text, ordering_key text,
    group_name text, last_error text, headers bytea, payload bytea, places outbox_places
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    _none constant bigint := 9223372036854775807;
    _note_names text[] := _names || ''::text;
    _note_versions bigint[] := _versions || 0::bigint;
    _through bigint := greatest(_clock, outbox_read_clock(NULL));
    _now bigint;
    _dues bigint[];
    _seqs bigint[];
    _lane record;
    _locked tid[];
    _rows tid[];
    _bytes bigint;
    _taken bigint := 0;
    _came_short boolean;
BEGIN
    PERFORM outbox_check_format();
    _places := outbox_advance_notes(_places, _note_names, _note_versions);
    IF _through >= ANY (_places.note_times) THEN
        PERFORM outbox_place_notes(_places, _note_names, _note_versions, _through, 10000);
    END IF;
    -- Not later than `_through`, or a job could be due whose note was left for later.
    _now := coalesce(_clock, _through);
    _places := outbox_advance_places(_places, _now, _names, _versions);
    _dues := _places.dues;
    _seqs := _places.seqs;

    -- It goes round again only if other transactions have locked all that was left of a lane.
    WHILE _now >= ANY (_dues) LOOP
        _rows := '{}';
        _came_short := false;
        FOR _lane IN
            SELECT n::int AS kind, priority AS rank, (n * 3 - 3 + priority)::int AS n,
                   count(*) AS jobs
            FROM (
                SELECT n, priority, row_number() OVER line AS place, sum(bytes) OVER line AS bytes
                FROM unnest(_names, _versions, _maxima)
                    WITH ORDINALITY kind (name, version, maximum, n)
                CROSS JOIN LATERAL (
                    SELECT lane.*
                    FROM generate_series(1, _lowest_priority) rank
                    CROSS JOIN LATERAL (
                        SELECT priority, due, seq, octet_length(payload) AS bytes
                        FROM outbox_jobs
                        WHERE NOT waits AND name = kind.name AND version = kind.version
                            AND priority = rank AND due <= _now
                            AND (due, seq) >= (_dues[n * 3 - 3 + rank], _seqs[n * 3 - 3 + rank])
                            AND (token IS NULL OR lease_end <= _now)
                        ORDER BY due, seq LIMIT kind.maximum
                    ) lane
                    WHERE _dues[n * 3 - 3 + rank] <= _now
                        AND NOT EXISTS (SELECT FROM outbox_paused_names WHERE name = kind.name)
                    LIMIT kind.maximum
                ) job
                WINDOW line AS (ORDER BY job.priority, job.due, job.seq ROWS UNBOUNDED PRECEDING)
            ) candidate
            WHERE _taken + place <= _total AND (_taken + place = 1 OR bytes <= _byte_budget)
            GROUP BY candidate.priority, candidate.n
            ORDER BY candidate.priority, candidate.n
        LOOP
            -- The budget is checked again, as a job that is locked gives way to another.
            SELECT array_agg(ctid), max(bytes) INTO _locked, _bytes
            FROM (
                SELECT ctid, row_number() OVER line AS place, sum(bytes) OVER line AS bytes
                FROM (
                    SELECT ctid, octet_length(payload) AS bytes
                    FROM outbox_jobs
                    WHERE NOT waits AND name = _names[_lane.kind]
                        AND version = _versions[_lane.kind] AND priority = _lane.rank
                        AND due <= _now AND (due, seq) >= (_dues[_lane.n], _seqs[_lane.n])
                        AND (token IS NULL OR lease_end <= _now)
                    ORDER BY due, seq LIMIT _lane.jobs
                    FOR UPDATE SKIP LOCKED
                ) job
                WINDOW line AS (ROWS UNBOUNDED PRECEDING)
            ) job
            WHERE _taken + place = 1 OR bytes <= _byte_budget;

            _locked := coalesce(_locked, '{}');
            _rows := _rows || _locked;
            _taken := _taken + cardinality(_locked);
            _byte_budget := _byte_budget - coalesce(_bytes, 0);
            _maxima[_lane.kind] := _maxima[_lane.kind] - cardinality(_locked);
            IF cardinality(_locked) < _lane.jobs THEN
                _dues[_lane.n] := _none;
                _came_short := true;
            END IF;
        END LOOP;

        RETURN QUERY
        UPDATE outbox_jobs SET
            attempts = CASE WHEN token IS NULL THEN least(attempts, 4294967294) + 1
                ELSE attempts END,
            lapses = CASE WHEN token IS NULL THEN lapses ELSE least(lapses, 4294967294) + 1 END,
            token = _token,
            lease_end = outbox_time_after((SELECT outbox_read_clock(_clock)), _ttl)
        WHERE ctid = ANY (_rows)
        RETURNING id, seq, version, due, attempts, lapses, token, lease_end, priority, waits,
            name COLLATE "default", ordering_key COLLATE "default", group_name COLLATE "default",
            last_error, headers, payload, NULL::outbox_places;
        EXIT WHEN NOT _came_short;
    END LOOP;

    -- With nothing else to do, it places jobs that are due later. Stats read every note.
    IF _taken = 0 AND _none > ANY (_places.note_times) THEN
        PERFORM outbox_place_notes(_places, _note_names, _note_versions, _none - 1, 1000);
    END IF;
    PERFORM outbox_prune_arrivals(_places);
    places := _places;
    RETURN NEXT;
END
$$;

-- For callers that remember no places: release 1, and claims on the application's connection.
CREATE OR REPLACE FUNCTION outbox_claim_jobs(
    _clock bigint, _names text[], _versions bigint[], _maxima bigint[], _lowest_priority smallint,
    _total bigint, _byte_budget bigint, _token bigint, _ttl bigint
) RETURNS SETOF outbox_jobs LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    SELECT id, seq, version, due, attempts, lapses, token, lease_end, priority, waits, name,
        ordering_key, group_name, last_error, headers, payload
    FROM outbox_claim_from(NULL, _clock, _names, _versions, _maxima, _lowest_priority, _total,
        _byte_budget, _token, _ttl)
    WHERE id IS NOT NULL;
END
$$;
