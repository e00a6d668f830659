-- A lane is the part of the index outbox_jobs_line that has one kind and one priority. Its front
-- fills with leased jobs, and with finished ones that an old snapshot keeps from being removed. So
-- a store remembers its place in each lane, before which no job is free, and starts from there.
--
-- Nothing is missed, because a transaction that frees a job or adds one does one of two things:
--   - It gives the job a due time no earlier than the server's clock, read once the transaction
--     has its id. When a reader sees that a transaction has ended, it goes back to a time before
--     that id was given out.
--   - Or it calls outbox_announce_jobs, and the reader goes back to that job.
-- Notes about ordering keys are read in the same way, and always do the first.

CREATE TYPE outbox_places AS (
    -- What the caller needs in order to tell, next time, which transactions have ended.
    began bigint,
    snapshot text,
    own_xid bigint,
    next_xid bigint,
    -- Those that have ended since the caller's last call got their ids at this time or later.
    ended_since bigint,
    -- The same, since the last call for any of these kinds. Null to start from the front.
    since bigint,
    -- How many pages it took to find the places.
    pages bigint,
    -- For each lane, by kind and then priority: the place,
    dues bigint[],
    seqs bigint[],
    -- where the leased jobs before it start, and a time before which none of their leases ends.
    leased_dues bigint[],
    leased_seqs bigint[],
    lease_ends bigint[],
    -- The place in the notes of each kind, and last in the notes that have no kind.
    note_times bigint[],
    note_ids bigint[]
);

-- Tells readers of the jobs in `_rows`, which this transaction has just added or made due.
CREATE FUNCTION outbox_announce_jobs(_rows tid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _server_now bigint := outbox_read_clock(NULL);
BEGIN
    WITH job AS (
        SELECT name, version, priority, due, seq, waits, ordering_key
        FROM outbox_jobs WHERE ctid = ANY (_rows)
    ), notes AS (
        -- The later jobs of a key need none: removing the one before them leaves a note.
        INSERT INTO outbox_unplaced (ordering_key, name, version, at)
        SELECT DISTINCT ON (ordering_key) ordering_key, name, version, greatest(due, _server_now)
        FROM job WHERE waits ORDER BY ordering_key, seq
    )
    INSERT INTO outbox_arrivals (at, name, version, priority, due, seq)
    SELECT DISTINCT ON (name, version, priority) _server_now, name, version, priority, due, seq
    FROM job WHERE NOT waits AND due < _server_now ORDER BY name, version, priority, due, seq;
END
$$;

-- The server's count of the pages that this session has read where places matter.
CREATE FUNCTION outbox_pages_read() RETURNS bigint LANGUAGE sql AS $$
    SELECT pg_stat_get_xact_blocks_fetched('outbox_jobs'::regclass)
        + pg_stat_get_xact_blocks_fetched('outbox_jobs_line'::regclass)
        + pg_stat_get_xact_blocks_fetched('outbox_unplaced'::regclass)
        + pg_stat_get_xact_blocks_fetched('outbox_unplaced_by_kind'::regclass)
        + pg_stat_get_xact_blocks_fetched('outbox_arrivals'::regclass)
$$;

CREATE FUNCTION outbox_has_any_ended(_xids bigint[]) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM unnest(_xids) xid
        WHERE pg_visible_in_snapshot(xid::text::xid8, pg_current_snapshot()));
END
$$;

-- The arrivals of these kinds, each with the number of its lane.
CREATE FUNCTION outbox_arrivals_since(_since bigint, _names text[], _versions bigint[])
RETURNS TABLE (n int, due bigint, seq bigint) LANGUAGE sql STABLE AS $$
    SELECT kind * 3 - 3 + priority, due, seq
    FROM outbox_arrivals, unnest(array_positions(_names, name)) kind
    WHERE at >= _since AND version = _versions[kind]
$$;

-- The first note from each place to the time `_through`: for each kind, and last for no kind.
CREATE FUNCTION outbox_first_notes(
    _names text[], _versions bigint[], _times bigint[], _ids bigint[], _through bigint
) RETURNS TABLE (n int, at bigint, id bigint) LANGUAGE sql STABLE AS $$
    SELECT n, at, id
    FROM generate_series(1, cardinality(_names) + 1) n
    CROSS JOIN LATERAL (
        SELECT at, id FROM outbox_unplaced
        WHERE name = coalesce(_names[n], '') AND version = coalesce(_versions[n], 0)
            AND (at, id) >= (_times[n], _ids[n]) AND at <= _through
        ORDER BY at, id LIMIT 1
    ) note
$$;

-- Takes up what a caller remembers. `_xids` are the transactions that were open at its last call,
-- and last the first id that was yet to end. `_floors` are times before each was given out.
CREATE FUNCTION outbox_recall_places(
    _xids bigint[], _floors bigint[], _since bigint,
    _dues bigint[], _seqs bigint[], _leased_dues bigint[], _leased_seqs bigint[],
    _lease_ends bigint[], _note_times bigint[], _note_ids bigint[]
) RETURNS outbox_places LANGUAGE plpgsql STABLE AS $$
DECLARE
    _began bigint := floor(extract(epoch FROM transaction_timestamp()) * 1000);
    _snapshot pg_snapshot := pg_current_snapshot();
    _xmax bigint := pg_snapshot_xmax(_snapshot)::text;
    _last int := cardinality(_xids);
    _ended_since bigint := _began;
BEGIN
    FOR n IN 1 .. _last - 1 LOOP
        IF pg_visible_in_snapshot(_xids[n]::text::xid8, _snapshot) THEN
            _ended_since := least(_ended_since, _floors[n]);
        END IF;
    END LOOP;
    IF _xmax > _xids[_last] THEN
        _ended_since := least(_ended_since, _floors[_last]);
    END IF;
    -- The caller is new, or the server's ids or its clock have gone back.
    IF _last = 0 OR _xmax < _xids[_last] OR _began < ANY (_floors) THEN
        _ended_since := 0;
    END IF;

    _since := least(_since, _ended_since);
    -- The arrivals of a time so long ago may have been deleted.
    IF _since < _began - 30000 THEN
        _since := NULL;
    END IF;
    RETURN ROW(
        _began, _snapshot::text, pg_current_xact_id_if_assigned()::text::bigint,
        _xmax + age(pg_snapshot_xmax(_snapshot)::xid), _ended_since, _since, 0::bigint,
        _dues, _seqs, _leased_dues, _leased_seqs, _lease_ends, _note_times, _note_ids);
END
$$;

-- Moves each place to the first job of its lane that is free, or whose lease had ended by `_now`.
CREATE FUNCTION outbox_advance_places(
    _places outbox_places, _now bigint, _names text[], _versions bigint[]
) RETURNS outbox_places LANGUAGE plpgsql STABLE AS $$
DECLARE
    _front constant bigint := -9223372036854775808;
    _none constant bigint := 9223372036854775807;
    _since bigint := coalesce(_places.since, _front);
    _dues bigint[] := _places.dues;
    _seqs bigint[] := _places.seqs;
    _leased_dues bigint[] := _places.leased_dues;
    _leased_seqs bigint[] := _places.leased_seqs;
    _lease_ends bigint[] := _places.lease_ends;
    _lane record;
    _job record;
    _free_dues bigint[] := array_fill(_none, ARRAY[3 * cardinality(_names)]);
    _free_seqs bigint[] := _free_dues;
BEGIN
    IF _since > _front THEN
        FOR _lane IN SELECT * FROM outbox_arrivals_since(_since, _names, _versions) LOOP
            IF (_lane.due, _lane.seq) < (_dues[_lane.n], _seqs[_lane.n]) THEN
                _dues[_lane.n] := _lane.due;
                _seqs[_lane.n] := _lane.seq;
            END IF;
        END LOOP;
    END IF;

    FOR n IN 1 .. 3 * cardinality(_names) LOOP
        IF (_dues[n] < _since) IS NOT TRUE THEN
            _dues[n] := _since;
            _seqs[n] := _front;
        END IF;
        IF _lease_ends[n] <= _now AND (_leased_dues[n], _leased_seqs[n]) < (_dues[n], _seqs[n]) THEN
            _dues[n] := _leased_dues[n];
            _seqs[n] := _leased_seqs[n];
        END IF;
        IF ((_leased_dues[n], _leased_seqs[n]) < (_dues[n], _seqs[n])) IS NOT TRUE THEN
            _leased_dues[n] := _none;
            _leased_seqs[n] := 0;
            _lease_ends[n] := _none;
        END IF;
    END LOOP;

    FOR _lane IN
        SELECT kind.n * 3 - 3 + rank AS n, kind.name, kind.version, rank, job.*
        FROM unnest(_names, _versions) WITH ORDINALITY kind (name, version, n)
        CROSS JOIN generate_series(1, 3) rank
        CROSS JOIN LATERAL (
            SELECT due, seq, token IS NOT NULL AND lease_end > _now AS is_leased
            FROM outbox_jobs
            WHERE NOT waits AND name = kind.name AND version = kind.version AND priority = rank
                AND (due, seq) >= (_dues[kind.n * 3 - 3 + rank], _seqs[kind.n * 3 - 3 + rank])
            ORDER BY due, seq LIMIT 1
        ) job
    LOOP
        IF _lane.is_leased IS NOT TRUE THEN
            _free_dues[_lane.n] := _lane.due;
            _free_seqs[_lane.n] := _lane.seq;
            CONTINUE;
        END IF;
        IF _leased_dues[_lane.n] = _none THEN
            _leased_dues[_lane.n] := _lane.due;
            _leased_seqs[_lane.n] := _lane.seq;
        END IF;
        FOR _job IN
            SELECT due, seq, token IS NOT NULL AND lease_end > _now AS is_leased, lease_end
            FROM outbox_jobs
            WHERE NOT waits AND name = _lane.name AND version = _lane.version
                AND priority = _lane.rank AND (due, seq) >= (_lane.due, _lane.seq)
            ORDER BY due, seq
        LOOP
            IF _job.is_leased IS NOT TRUE THEN
                _free_dues[_lane.n] := _job.due;
                _free_seqs[_lane.n] := _job.seq;
                EXIT;
            END IF;
            _lease_ends[_lane.n] := least(_lease_ends[_lane.n], _job.lease_end);
        END LOOP;
    END LOOP;

    _places.dues := _free_dues;
    _places.seqs := _free_seqs;
    _places.leased_dues := _leased_dues;
    _places.leased_seqs := _leased_seqs;
    _places.lease_ends := _lease_ends;
    RETURN _places;
END
$$;

-- Moves each place in the notes to the first note, but not past the time `_through`. A place with
-- no note gets the id 0.
CREATE FUNCTION outbox_advance_notes(
    _places outbox_places, _names text[], _versions bigint[], _through bigint
) RETURNS outbox_places LANGUAGE plpgsql STABLE AS $$
DECLARE
    _since bigint := coalesce(_places.since, 0);
    _times bigint[] := _places.note_times;
    _ids bigint[] := _places.note_ids;
    _first_times bigint[] := array_fill(_through, ARRAY[cardinality(_names) + 1]);
    _first_ids bigint[] := array_fill(0, ARRAY[cardinality(_names) + 1]);
    _note record;
BEGIN
    FOR n IN 1 .. cardinality(_names) + 1 LOOP
        IF (_times[n] < _since) IS NOT TRUE THEN
            _times[n] := _since;
            _ids[n] := 0;
        END IF;
    END LOOP;
    FOR _note IN SELECT * FROM outbox_first_notes(_names, _versions, _times, _ids, _through) LOOP
        _first_times[_note.n] := _note.at;
        _first_ids[_note.n] := _note.id;
    END LOOP;
    _places.note_times := _first_times;
    _places.note_ids := _first_ids;
    RETURN _places;
END
$$;

-- Deletes arrivals that are a minute old, from the time `_from` on. Returns where to go on.
CREATE FUNCTION outbox_prune_arrivals(_from bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _before bigint := outbox_read_clock(NULL) - 60000;
    _last bigint;
BEGIN
    WITH gone AS (
        DELETE FROM outbox_arrivals WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM outbox_arrivals WHERE at >= _from AND at < _before
            ORDER BY at LIMIT 50000 FOR UPDATE SKIP LOCKED))
        RETURNING at)
    SELECT max(at) INTO _last FROM gone;
    RETURN coalesce(_last, _from);
END
$$;
