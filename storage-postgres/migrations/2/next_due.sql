-- Checks what is remembered of the leased jobs before each place, as they may have ended since.
-- If `_exact`, a place goes back to them unless the first proves the remembered time right.
CREATE FUNCTION outbox_check_leased(
    _places outbox_places, _exact boolean, _names text[], _versions bigint[]
) RETURNS outbox_places LANGUAGE plpgsql STABLE AS $$
DECLARE
    _job record;
BEGIN
    FOR n IN 1 .. 3 * cardinality(_names) LOOP
        CONTINUE WHEN (_places.lease_ends[n] < 9223372036854775807) IS NOT TRUE;
        SELECT due, seq, lease_end INTO _job FROM outbox_jobs
        WHERE NOT waits AND name = _names[(n + 2) / 3] AND version = _versions[(n + 2) / 3]
            AND priority = (n - 1) % 3 + 1
            AND (due, seq) >= (_places.leased_dues[n], _places.leased_seqs[n])
        ORDER BY due, seq LIMIT 1;

        _places.leased_dues[n] := _job.due;
        _places.leased_seqs[n] := _job.seq;
        IF _exact AND _job.lease_end IS DISTINCT FROM _places.lease_ends[n]
            AND (_job.due, _job.seq) < (_places.dues[n], _places.seqs[n])
        THEN
            _places.dues[n] := _job.due;
            _places.seqs[n] := _job.seq;
        END IF;
    END LOOP;
    RETURN _places;
END
$$;

-- The earliest time at which a claim for these kinds can take a job, and the new places.
--
-- Unless `_exact`, it stops at the first job that is due, and may give the end of a lease that has
-- been extended or settled since.
CREATE FUNCTION outbox_next_due_from(
    INOUT places outbox_places, _clock bigint, _exact boolean, _names text[], _versions bigint[],
    OUT earliest bigint
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    _none constant bigint := 9223372036854775807;
    _server_now bigint := outbox_read_clock(NULL);
    _now bigint := coalesce(_clock, _server_now);
    _note_names text[] := _names || ''::text;
    _note_versions bigint[] := _versions || 0::bigint;
    _paused text[];
    _note record;
    _head record;
    _notes_left int;
    _pages bigint := outbox_pages_read();
BEGIN
    IF places.since IS NOT NULL THEN
        places := outbox_check_leased(places, _exact, _names, _versions);
    END IF;
    -- Of several lapsed leases the earliest must be found, so an exact search passes over them all.
    places := outbox_advance_places(places, CASE WHEN _exact THEN -1 ELSE _now END, _names, _versions);

    _paused := ARRAY(SELECT name FROM outbox_paused_names WHERE name = ANY (_names));
    earliest := _none;
    FOR n IN 1 .. 3 * cardinality(_names) LOOP
        IF _names[(n + 2) / 3] <> ALL (_paused) THEN
            earliest := least(earliest, places.dues[n], places.lease_ends[n]);
        END IF;
    END LOOP;

    -- A note whose time is ahead has its job's due time, so those from `earliest` on cannot matter.
    places := outbox_advance_notes(places, _names, _versions, greatest(earliest - 1, _server_now));
    places.pages := outbox_pages_read() - _pages;
    FOR n IN 1 .. cardinality(_note_names) LOOP
        CONTINUE WHEN places.note_ids[n] = 0 OR _note_names[n] = ANY (_paused);
        -- Past so many notes a claim is the cheaper way to find out, and it deletes them too. Those
        -- with no kind may be another worker's, and must not call this one to claim all the time.
        _notes_left := CASE WHEN _exact OR _note_names[n] = '' THEN 10000 ELSE 100 END;
        FOR _note IN
            SELECT at, ordering_key FROM outbox_unplaced
            WHERE name = _note_names[n] AND version = _note_versions[n]
                AND (at, id) >= (places.note_times[n], places.note_ids[n])
                AND at <= greatest(earliest - 1, _server_now)
            ORDER BY at, id
        LOOP
            EXIT WHEN _note.at > _server_now AND _note.at >= earliest;
            EXIT WHEN earliest <= _now AND NOT _exact;
            IF _notes_left = 0 THEN
                earliest := least(earliest, _now);
                EXIT;
            END IF;
            _notes_left := _notes_left - 1;

            SELECT name, version, due INTO _head FROM outbox_first_of_key(_note.ordering_key) job
            WHERE waits;
            IF _head.name <> ALL (_paused) AND _head.due < earliest THEN
                PERFORM FROM unnest(_names, _versions) kind (name, version)
                WHERE name = _head.name AND version = _head.version;
                IF FOUND THEN
                    earliest := _head.due;
                END IF;
            END IF;
        END LOOP;
    END LOOP;
    earliest := nullif(earliest, _none);
END
$$;

-- For callers that remember no places.
CREATE OR REPLACE FUNCTION outbox_next_due(_clock bigint, _names text[], _versions bigint[])
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (outbox_next_due_from(NULL, _clock, true, _names, _versions)).earliest;
END
$$;
