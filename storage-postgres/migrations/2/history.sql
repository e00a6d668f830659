-- What became of jobs. storage-core owns the layout of `data`. The outcome is 0 while the job is in
-- the queue, and `at` is then its due time.
CREATE TABLE outbox_history (
    id uuid PRIMARY KEY,
    at bigint NOT NULL,
    outcome smallint NOT NULL,
    name text COLLATE "C" NOT NULL,
    group_name text COLLATE "C",
    data bytea NOT NULL
) WITH (
    autovacuum_vacuum_scale_factor = 0.05,
    autovacuum_vacuum_threshold = 5000,
    vacuum_index_cleanup = on,
    vacuum_truncate = false
);

-- Each has its own expression for the outcome, so that no statistics can make a scan choose another.
CREATE INDEX outbox_history_by_time ON outbox_history ((outcome + 0), at, id);
CREATE INDEX outbox_history_by_name ON outbox_history (name, (outcome + 1), at, id);
CREATE INDEX outbox_history_by_group ON outbox_history (group_name, (outcome + 2), at, id)
    WHERE group_name IS NOT NULL;
CREATE INDEX outbox_history_by_both ON outbox_history (group_name, name, (outcome + 3), at, id)
    WHERE group_name IS NOT NULL;

-- A name and minute has as many rows as there were transactions adding to it at once, so that none
-- waits for another. Run times are in microseconds.
CREATE TABLE outbox_tallies (
    minute bigint NOT NULL,
    done bigint NOT NULL,
    dead bigint NOT NULL,
    cancelled bigint NOT NULL,
    expired bigint NOT NULL,
    retried bigint NOT NULL,
    runs bigint NOT NULL,
    run_time bigint NOT NULL,
    longest_run bigint NOT NULL,
    name text COLLATE "C" NOT NULL
) WITH (fillfactor = 70, vacuum_truncate = false);
CREATE INDEX outbox_tallies_by_name ON outbox_tallies (name, minute);
-- A table with no key needs this to allow changes, if the database publishes all its tables.
ALTER TABLE outbox_tallies REPLICA IDENTITY FULL;

-- The rows of `_ids`, and then one that has only the time, in `at`.
CREATE FUNCTION outbox_get_history(_clock bigint, _ids uuid[]) RETURNS SETOF outbox_history
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM outbox_history WHERE id = ANY (_ids)
    UNION ALL SELECT NULL, outbox_read_clock(_clock), NULL, NULL, NULL, NULL;
END
$$;

-- `_counts` has eight numbers for each of the tallies.
CREATE FUNCTION outbox_save_history(
    _ids uuid[], _times bigint[], _outcomes smallint[], _names text[], _groups text[], _data bytea[],
    _tally_names text[], _minutes bigint[], _counts bigint[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _add bigint[];
    _row tid;
BEGIN
    INSERT INTO outbox_history
    SELECT unnest(_ids), unnest(_times), unnest(_outcomes), unnest(_names), unnest(_groups),
        unnest(_data)
    ON CONFLICT (id) DO UPDATE
    SET at = excluded.at, outcome = excluded.outcome, data = excluded.data;

    FOR _n IN 1 .. cardinality(_minutes) LOOP
        _add := _counts[8 * _n - 7 : 8 * _n];
        _row := NULL;
        -- Above READ COMMITTED, a row that another has changed would fail the transaction.
        IF current_setting('transaction_isolation') = 'read committed' THEN
            SELECT ctid INTO _row FROM outbox_tallies
            WHERE name = _tally_names[_n] AND minute = _minutes[_n] LIMIT 1 FOR UPDATE SKIP LOCKED;
        END IF;
        IF _row IS NULL THEN
            INSERT INTO outbox_tallies VALUES (_minutes[_n], _add[1], _add[2], _add[3], _add[4],
                _add[5], _add[6], _add[7], _add[8], _tally_names[_n]);
        ELSE
            UPDATE outbox_tallies SET
                done = done + _add[1], dead = dead + _add[2], cancelled = cancelled + _add[3],
                expired = expired + _add[4], retried = retried + _add[5], runs = runs + _add[6],
                run_time = run_time + _add[7], longest_run = greatest(longest_run, _add[8])
            WHERE ctid = _row;
        END IF;
    END LOOP;
END
$$;

-- The last rows before a time and id, for each scan `n`. A null name or group stands for any.
CREATE FUNCTION outbox_scan_history(
    _names text[], _groups text[], _outcomes int[], _times bigint[], _ids uuid[], _limits bigint[]
) RETURNS TABLE (n int, ended_at bigint, job uuid, bytes int) LANGUAGE plpgsql AS $$
BEGIN
    FOR _n IN 1 .. cardinality(_limits) LOOP
        IF _names[_n] IS NULL AND _groups[_n] IS NULL THEN
            RETURN QUERY SELECT _n, at, id, octet_length(data) FROM outbox_history
            WHERE outcome + 0 = _outcomes[_n] AND (at, id) < (_times[_n], _ids[_n])
            ORDER BY at DESC, id DESC LIMIT _limits[_n];
        ELSIF _groups[_n] IS NULL THEN
            RETURN QUERY SELECT _n, at, id, octet_length(data) FROM outbox_history
            WHERE name = _names[_n]
                AND outcome + 1 = _outcomes[_n] + 1 AND (at, id) < (_times[_n], _ids[_n])
            ORDER BY at DESC, id DESC LIMIT _limits[_n];
        ELSIF _names[_n] IS NULL THEN
            RETURN QUERY SELECT _n, at, id, octet_length(data) FROM outbox_history
            WHERE group_name = _groups[_n]
                AND outcome + 2 = _outcomes[_n] + 2 AND (at, id) < (_times[_n], _ids[_n])
            ORDER BY at DESC, id DESC LIMIT _limits[_n];
        ELSE
            RETURN QUERY SELECT _n, at, id, octet_length(data) FROM outbox_history
            WHERE group_name = _groups[_n] AND name = _names[_n]
                AND outcome + 3 = _outcomes[_n] + 3 AND (at, id) < (_times[_n], _ids[_n])
            ORDER BY at DESC, id DESC LIMIT _limits[_n];
        END IF;
    END LOOP;
END
$$;

-- Each name takes one seek in each table.
CREATE FUNCTION outbox_history_names() RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    _name text := '';
BEGIN
    LOOP
        _name := least(
            (SELECT name FROM outbox_history WHERE name > _name ORDER BY name LIMIT 1),
            (SELECT name FROM outbox_tallies WHERE name > _name ORDER BY name LIMIT 1));
        EXIT WHEN _name IS NULL;
        RETURN NEXT _name;
    END LOOP;
END
$$;

-- The first tallies of each range `n`.
CREATE FUNCTION outbox_read_tallies(
    _names text[], _froms bigint[], _befores bigint[], _limits bigint[]
) RETURNS TABLE (n int, starts_at bigint, counts bigint[]) LANGUAGE plpgsql AS $$
BEGIN
    FOR _n IN 1 .. cardinality(_limits) LOOP
        RETURN QUERY
        SELECT _n, minute, ARRAY[sum(done), sum(dead), sum(cancelled), sum(expired), sum(retried),
            sum(runs), sum(run_time), max(longest_run)]::bigint[]
        FROM outbox_tallies WHERE name = _names[_n] AND minute >= _froms[_n] AND minute < _befores[_n]
        GROUP BY minute ORDER BY minute LIMIT _limits[_n];
    END LOOP;
END
$$;

CREATE FUNCTION outbox_prune_history(_ids uuid[], _times bigint[], _names text[], _minutes bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _rows tid[] := ARRAY(
        SELECT found.ctid FROM unnest(_ids, _times) wanted (job, time), LATERAL (
            SELECT ctid FROM outbox_history WHERE id = job AND (at = time) IS TRUE
            FOR UPDATE SKIP LOCKED) found);
    _tallies tid[] := ARRAY(
        SELECT found.ctid FROM unnest(_names, _minutes) wanted (of_name, time), LATERAL (
            SELECT ctid FROM outbox_tallies WHERE name = of_name AND minute = time
            FOR UPDATE SKIP LOCKED) found);
BEGIN
    DELETE FROM outbox_history WHERE ctid = ANY (_rows);
    DELETE FROM outbox_tallies WHERE ctid = ANY (_tallies);
END
$$;
