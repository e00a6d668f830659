-- A lane is the part of the index outbox_jobs_line that has one kind and one priority. Its front
-- fills with leased jobs, and with finished ones that an old snapshot keeps from being removed. So
-- a store remembers its place in each lane, and starts from there. The few jobs before the place
-- that may be free are its stragglers, and it remembers each of them.
--
-- Nothing is missed, because a transaction that frees a job or adds one does one of two things:
--   - It gives the job a due time no earlier than the server's clock, read once the transaction
--     has its id. When a reader sees that a transaction has ended, it goes back to a time before
--     that id was given out.
--   - Or it calls outbox_announce_jobs, and the reader finds the job in outbox_arrivals.
-- Notes about ordering keys have places too, and always do the first.

-- A call numbers its kinds from 1, and their lanes from 1 by kind and then priority.
CREATE FUNCTION outbox_lane(_kind bigint, _priority int) RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT (_kind * 3 - 3 + _priority)::int
$$;
CREATE FUNCTION outbox_kind_of(_lane int) RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT (_lane + 2) / 3
$$;
CREATE FUNCTION outbox_priority_of(_lane int) RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT (_lane - 1) % 3 + 1
$$;

CREATE TYPE outbox_places AS (
    -- What the caller needs in order to tell, next time, which transactions have ended.
    began bigint,
    snapshot text,
    next_xid bigint,
    -- The transaction had written before the call, so a rollback would make its places wrong.
    has_written boolean,
    -- The transactions that have ended since the last call got their ids from this time on.
    ended_since bigint,
    -- The same, since the last call for any of these kinds. Null to start from the front.
    since bigint,
    -- How many pages it took to find the places.
    pages bigint,
    -- For each lane: the place,
    dues bigint[],
    seqs bigint[],
    -- where the leased jobs before it start, and a time before which none of their leases ends.
    leased_dues bigint[],
    leased_seqs bigint[],
    lease_ends bigint[],
    -- The place in the notes of each kind, and last in the notes that have no kind.
    note_times bigint[],
    note_ids bigint[],
    -- Three numbers for each straggler: its lane, due time and seq.
    stragglers bigint[]
);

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
    _lease_ends bigint[], _note_times bigint[], _note_ids bigint[], _stragglers bigint[]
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
    IF _since < outbox_read_clock(NULL) - 30000 THEN
        _since := NULL;
    END IF;
    RETURN ROW(
        _began, _snapshot::text, _xmax + age(pg_snapshot_xmax(_snapshot)::xid),
        pg_current_xact_id_if_assigned() IS NOT NULL, _ended_since, _since, 0::bigint, _dues, _seqs,
        _leased_dues, _leased_seqs, _lease_ends, _note_times, _note_ids, _stragglers);
END
$$;
