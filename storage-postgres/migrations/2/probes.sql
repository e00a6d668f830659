-- Each group's own line. It is on an expression, so that no statistics can make a search for a
-- group choose outbox_jobs_line, and step over every other group's jobs.
CREATE INDEX outbox_jobs_by_turn ON outbox_jobs (name, (version + 0), priority, group_name, due, seq)
    WHERE NOT waits AND group_name IS NOT NULL;

-- Answers probes; storage-core's `Part` says what each part is. `n` is the probe's number, and
-- `count` is how many jobs a summary has read up to that one.
CREATE FUNCTION outbox_probe(
    _clock bigint, _names text[], _versions bigint[], _priorities smallint[], _parts text[],
    _keys text[], _from_dues bigint[], _from_seqs bigint[], _through_dues bigint[],
    _through_seqs bigint[], _limits bigint[]
) RETURNS TABLE (
    n int, id uuid, due bigint, seq bigint, group_name text, bytes int, count bigint
) LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
#variable_conflict use_column
DECLARE
    _now bigint := outbox_read_clock(_clock);
    _probe int;
    _after text;
BEGIN
    IF _parts && '{all,ungrouped}' THEN
        RETURN QUERY
        SELECT i, job.*, NULL::bigint
        FROM unnest(array_positions(_parts, 'all') || array_positions(_parts, 'ungrouped')) i
        CROSS JOIN LATERAL (
            SELECT id, due, seq, group_name, octet_length(payload) FROM outbox_jobs
            WHERE NOT waits AND name = _names[i] AND version = _versions[i]
                AND priority = _priorities[i] AND (due, seq) >= (_from_dues[i], _from_seqs[i])
                AND (due, seq) <= (_through_dues[i], _through_seqs[i])
                AND (token IS NULL OR lease_end <= _now)
                AND (_parts[i] = 'all' OR group_name IS NULL)
            ORDER BY due, seq LIMIT _limits[i]
        ) job;
    END IF;

    IF 'summary' = ANY (_parts) THEN
        RETURN QUERY
        SELECT i, id, due, seq, group_name, bytes, number
        FROM unnest(array_positions(_parts, 'summary')) i
        CROSS JOIN LATERAL (
            SELECT *, row_number() OVER () AS number, lead(false, 1, true) OVER () AS is_last,
                   lag(group_name) OVER () AS previous
            FROM (
                SELECT id, due, seq, group_name, octet_length(payload) AS bytes FROM outbox_jobs
                WHERE NOT waits AND name = _names[i] AND version = _versions[i]
                    AND priority = _priorities[i] AND (due, seq) >= (_from_dues[i], _from_seqs[i])
                    AND (due, seq) <= (_through_dues[i], _through_seqs[i])
                    AND (token IS NULL OR lease_end <= _now)
                ORDER BY due, seq LIMIT _limits[i]
            ) line
        ) job
        WHERE number = 1 OR is_last OR group_name IS DISTINCT FROM previous;
    END IF;

    IF 'group' = ANY (_parts) THEN
        RETURN QUERY
        SELECT i, job.*, NULL::bigint
        FROM unnest(array_positions(_parts, 'group')) i
        CROSS JOIN LATERAL (
            SELECT id, due, seq, group_name, octet_length(payload) FROM outbox_jobs
            WHERE NOT waits AND name = _names[i] AND version + 0 = _versions[i]
                AND priority = _priorities[i] AND group_name = _keys[i]
                AND (due, seq) >= (_from_dues[i], _from_seqs[i])
                AND (due, seq) <= (_through_dues[i], _through_seqs[i])
                AND (token IS NULL OR lease_end <= _now)
            ORDER BY due, seq LIMIT _limits[i]
        ) job;
    END IF;

    IF 'ordering_key' = ANY (_parts) THEN
        RETURN QUERY
        SELECT i, id, due, seq, group_name, octet_length(payload), NULL::bigint
        FROM unnest(array_positions(_parts, 'ordering_key')) i, outbox_first_of_key(_keys[i])
        WHERE NOT waits AND name = _names[i] AND version = _versions[i]
            AND priority = _priorities[i] AND (due, seq) >= (_from_dues[i], _from_seqs[i])
            AND (due, seq) <= (_through_dues[i], _through_seqs[i])
            AND (token IS NULL OR lease_end <= _now);
    END IF;

    FOREACH _probe IN ARRAY array_positions(_parts, 'groups_after') LOOP
        _after := _keys[_probe];
        FOR _step IN 1 .. least(_limits[_probe], 2147483647) LOOP
            SELECT _probe, id, due, seq, group_name, octet_length(payload)
            INTO n, id, due, seq, group_name, bytes
            FROM outbox_jobs
            WHERE NOT waits AND name = _names[_probe] AND version + 0 = _versions[_probe]
                AND priority = _priorities[_probe] AND group_name > _after
                AND (token IS NULL OR lease_end <= _now)
            ORDER BY group_name, due, seq LIMIT 1;
            EXIT WHEN NOT FOUND;
            _after := group_name;
            RETURN NEXT;
        END LOOP;
    END LOOP;
END
$$;
