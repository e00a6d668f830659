-- The earliest time at which a claim for these kinds can take a job, and the new places.
--
-- Unless `_exact`, it stops at the first job that is due, and may give the end of a lease that has
-- been extended or settled since. `_look_ahead` is for a caller that wants the places alone.
CREATE FUNCTION outbox_next_due_from(
    INOUT places outbox_places, _clock bigint, _exact boolean, _look_ahead boolean,
    _names text[], _versions bigint[], OUT earliest bigint
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    _none constant bigint := 9223372036854775807;
    _server_now bigint := outbox_read_clock(NULL);
    _now bigint := coalesce(_clock, _server_now);
    _note_names text[] := _names || ''::text;
    _note_versions bigint[] := _versions || 0::bigint;
    -- Of several lapsed leases the earliest must be found, so an exact search passes over them all.
    _lapsed_by bigint := CASE WHEN _exact THEN -1 ELSE _now END;
    _pages bigint := outbox_pages_read();
    _paused text[] := ARRAY(SELECT name FROM outbox_paused_names WHERE name = ANY (_names));
    _checked record;
    _job record;
    _note record;
    _notes_left int;
BEGIN
    IF places.since IS NOT NULL AND NOT _look_ahead THEN
        places := outbox_check_leased(places, _exact, _names, _versions);
    END IF;
    places := outbox_rewind_places(places, _lapsed_by, _names, _versions);
    places := outbox_advance_places(places, _lapsed_by, _look_ahead, _names, _versions);

    earliest := _none;
    FOR n IN 1 .. 3 * cardinality(_names) LOOP
        IF _names[outbox_kind_of(n)] <> ALL (_paused) THEN
            earliest := least(earliest, places.dues[n], places.lease_ends[n]);
        END IF;
    END LOOP;
    IF places.stragglers <> '{}' THEN
        _checked := outbox_check_stragglers(places, _now, _paused, _names, _versions);
        places := _checked.places;
        earliest := least(earliest, _checked.earliest);
    END IF;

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
            _notes_left := _notes_left - 1;
            IF _notes_left < 0 AND _note.at <= _server_now THEN
                earliest := least(earliest, _now);
                EXIT;
            ELSIF _notes_left < 0 AND NOT _exact THEN
                -- The other notes' jobs are due no earlier than this one's, if it is still there.
                PERFORM FROM outbox_jobs
                WHERE ordering_key = _note.ordering_key AND waits AND name = _note_names[n]
                    AND version = _note_versions[n] LIMIT 1;
                earliest := least(earliest, CASE WHEN FOUND THEN _note.at ELSE _now END);
                EXIT;
            END IF;

            SELECT name, version, due INTO _job FROM outbox_first_of_key(_note.ordering_key)
            WHERE waits;
            IF _job.name <> ALL (_paused) AND _job.due < earliest THEN
                PERFORM FROM unnest(_names, _versions) kind (name, version)
                WHERE name = _job.name AND version = _job.version;
                IF FOUND THEN
                    earliest := _job.due;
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
    RETURN (outbox_next_due_from(NULL, _clock, true, false, _names, _versions)).earliest;
END
$$;

-- The kinds from the name `_first` to `_last` that have a job in line, or one that may be the next
-- head of its key. A kind can come twice. Each is found from its end, since its front is where
-- deleted rows gather. It may stop once it has `_enough` different ones.
CREATE FUNCTION outbox_queued_kinds(_first text, _last text, _enough int)
RETURNS TABLE (found_name text, found_version bigint) LANGUAGE plpgsql STABLE AS $$
DECLARE
    _none constant bigint := 9223372036854775807;
BEGIN
    SELECT _last, _none INTO found_name, found_version;
    FOR n IN 1 .. _enough LOOP
        SELECT name, version INTO found_name, found_version FROM outbox_jobs
        WHERE NOT waits AND name >= _first AND (name, version) < (found_name, found_version)
        ORDER BY name DESC, version DESC, priority DESC, due DESC, seq DESC LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT;
    END LOOP;

    SELECT _last, _none INTO found_name, found_version;
    FOR n IN 1 .. _enough LOOP
        SELECT name, version INTO found_name, found_version FROM outbox_unplaced
        WHERE name >= _first AND name > '' AND (name, version) < (found_name, found_version)
        ORDER BY name DESC, version DESC, at DESC, id DESC LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT;
    END LOOP;

    RETURN QUERY
    SELECT DISTINCT head.name, head.version
    FROM (SELECT DISTINCT ordering_key FROM outbox_unplaced WHERE name = '' AND version = 0) note,
        outbox_first_of_key(note.ordering_key) head
    WHERE head.name COLLATE "C" BETWEEN _first AND _last;
END
$$;
