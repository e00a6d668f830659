-- Bringing places up to date.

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
        WHERE NOT waits AND name = _names[outbox_kind_of(n)]
            AND version = _versions[outbox_kind_of(n)] AND priority = outbox_priority_of(n)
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

-- Moves each place back as far as a job may have become free since the caller's last call.
CREATE FUNCTION outbox_rewind_places(
    _places outbox_places, _now bigint, _names text[], _versions bigint[]
) RETURNS outbox_places LANGUAGE plpgsql STABLE AS $$
DECLARE
    _front constant bigint := -9223372036854775808;
    _none constant bigint := 9223372036854775807;
    _lanes int := 3 * cardinality(_names);
    _dues bigint[] := _places.dues;
    _seqs bigint[] := _places.seqs;
BEGIN
    IF _places.since IS NULL THEN
        _places.dues := array_fill(_front, ARRAY[_lanes]);
        _places.seqs := _places.dues;
        _places.leased_dues := array_fill(_none, ARRAY[_lanes]);
        _places.leased_seqs := _places.leased_dues;
        _places.lease_ends := _places.leased_dues;
        _places.stragglers := '{}';
        RETURN _places;
    END IF;

    FOR n IN 1 .. _lanes LOOP
        IF _dues[n] >= _places.since THEN
            _dues[n] := _places.since;
            _seqs[n] := _front;
        END IF;
        IF _places.lease_ends[n] <= _now
            AND (_places.leased_dues[n], _places.leased_seqs[n]) < (_dues[n], _seqs[n])
        THEN
            _dues[n] := _places.leased_dues[n];
            _seqs[n] := _places.leased_seqs[n];
        END IF;
    END LOOP;
    SELECT * INTO _dues, _seqs, _places.stragglers
    FROM outbox_add_arrivals(_places.since, _names, _versions, _dues, _seqs, _places.stragglers);

    -- Leased jobs from the place on are about to be read again.
    FOR n IN 1 .. _lanes LOOP
        CONTINUE WHEN _places.lease_ends[n] = _none
            OR (_places.leased_dues[n], _places.leased_seqs[n]) < (_dues[n], _seqs[n]);
        _places.leased_dues[n] := _none;
        _places.leased_seqs[n] := _none;
        _places.lease_ends[n] := _none;
    END LOOP;
    _places.dues := _dues;
    _places.seqs := _seqs;
    RETURN _places;
END
$$;

-- Moves each place on to the first job that is free, or whose lease had ended by `_now`.
--
-- That job may stay for long, with very many leased or finished ones behind it: it may be locked,
-- or one of a line of old jobs with an ordering key. So with `_look_ahead` up to 100 due jobs
-- become stragglers, if it takes many pages to get past them.
CREATE FUNCTION outbox_advance_places(
    _places outbox_places, _now bigint, _look_ahead boolean, _names text[], _versions bigint[]
) RETURNS outbox_places LANGUAGE plpgsql STABLE AS $$
DECLARE
    _none constant bigint := 9223372036854775807;
    _dues bigint[] := array_fill(_none, ARRAY[3 * cardinality(_names)]);
    _seqs bigint[] := _dues;
    _first record;
    _job record;
    _lease_end bigint;
    _pages bigint;
    _passed bigint[];
    _may_pass boolean;
BEGIN
    FOR _first IN
        SELECT n, job.*
        FROM generate_series(1, 3 * cardinality(_names)) n
        CROSS JOIN LATERAL (
            SELECT name, version, priority, due, seq,
                   token IS NOT NULL AND lease_end > _now AS is_leased
            FROM outbox_jobs
            WHERE NOT waits AND name = _names[outbox_kind_of(n)]
                AND version = _versions[outbox_kind_of(n)] AND priority = outbox_priority_of(n)
                AND (due, seq) >= (_places.dues[n], _places.seqs[n])
            ORDER BY due, seq LIMIT 1
        ) job
    LOOP
        IF _first.is_leased IS NOT TRUE AND NOT _look_ahead THEN
            _dues[_first.n] := _first.due;
            _seqs[_first.n] := _first.seq;
            CONTINUE;
        END IF;

        _lease_end := _places.lease_ends[_first.n];
        _pages := outbox_pages_read();
        _passed := '{}';
        -- Behind a leased job, the pages would be those of reaching the place.
        _may_pass := _first.is_leased IS NOT TRUE;
        FOR _job IN
            SELECT due, seq, token IS NOT NULL AND lease_end > _now AS is_leased, lease_end
            FROM outbox_jobs
            WHERE NOT waits AND name = _first.name AND version = _first.version
                AND priority = _first.priority AND (due, seq) >= (_first.due, _first.seq)
            ORDER BY due, seq
        LOOP
            IF _job.is_leased THEN
                IF _lease_end = _none THEN
                    _places.leased_dues[_first.n] := _job.due;
                    _places.leased_seqs[_first.n] := _job.seq;
                END IF;
                _lease_end := least(_lease_end, _job.lease_end);
            ELSIF _may_pass AND _job.due <= _now AND cardinality(_passed) < 3 * 100 THEN
                _passed := _passed || ARRAY[_first.n, _job.due, _job.seq];
            ELSE
                _dues[_first.n] := _job.due;
                _seqs[_first.n] := _job.seq;
                EXIT;
            END IF;
        END LOOP;
        _places.lease_ends[_first.n] := _lease_end;

        -- Each job may have a page of its own. With no pages at all, the server keeps no count.
        IF _passed <> '{}' AND outbox_pages_read() - _pages BETWEEN 1 AND 32 + 100 THEN
            _dues[_first.n] := _passed[2];
            _seqs[_first.n] := _passed[3];
        ELSE
            _places.stragglers := _places.stragglers || _passed;
        END IF;
    END LOOP;

    _places.dues := _dues;
    _places.seqs := _seqs;
    RETURN _places;
END
$$;

-- Forgets the stragglers that are gone, and gives the earliest time at which one that is not paused
-- can be claimed. Every call looks each of them up, so all but two of those that are leased past
-- `_now` join the other leased jobs before the place.
CREATE FUNCTION outbox_check_stragglers(
    INOUT places outbox_places, _now bigint, _paused text[], _names text[], _versions bigint[],
    OUT earliest bigint
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    _kept bigint[] := '{}';
    _leased int := 0;
    _job record;
BEGIN
    FOR _job IN
        SELECT n, due, seq, ready_at, ready_at > greatest(due, _now) AS is_leased
        FROM generate_series(1, 3 * cardinality(_names)) n, outbox_stragglers(
            places.stragglers, n, _names[outbox_kind_of(n)], _versions[outbox_kind_of(n)],
            places.dues[n], places.seqs[n])
    LOOP
        IF _names[outbox_kind_of(_job.n)] <> ALL (_paused) THEN
            earliest := least(earliest, _job.ready_at);
        END IF;
        _leased := _leased + _job.is_leased::int;
        IF _leased <= 2 OR NOT _job.is_leased THEN
            _kept := _kept || ARRAY[_job.n, _job.due, _job.seq];
            CONTINUE;
        END IF;
        IF (_job.due, _job.seq) < (places.leased_dues[_job.n], places.leased_seqs[_job.n]) THEN
            places.leased_dues[_job.n] := _job.due;
            places.leased_seqs[_job.n] := _job.seq;
        END IF;
        places.lease_ends[_job.n] := least(places.lease_ends[_job.n], _job.ready_at);
    END LOOP;
    places.stragglers := _kept;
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
