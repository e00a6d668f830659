-- The earliest time at which a claim for these kinds can take a job.
CREATE FUNCTION outbox_next_due(_clock bigint, _names text[], _versions bigint[]) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        WITH kind AS (
            SELECT * FROM unnest(_names, _versions) kind (name, version)
            WHERE NOT EXISTS (SELECT FROM outbox_paused_names WHERE name = kind.name)
        ), note AS (
            SELECT ordering_key FROM outbox_unplaced ORDER BY id LIMIT 10001
        )
        SELECT least(
            -- A lease ends after its job's due time, so only those ahead of the first free job count.
            (SELECT min(least(free.due, (
                SELECT min(lease_end) FROM outbox_jobs
                WHERE NOT waits AND name = kind.name AND version = kind.version AND priority = rank
                    AND due < coalesce(free.due, 9223372036854775807))))
             FROM kind
             CROSS JOIN generate_series(1, 3) rank
             LEFT JOIN LATERAL (
                SELECT due FROM outbox_jobs
                WHERE NOT waits AND name = kind.name AND version = kind.version AND priority = rank
                    AND token IS NULL
                ORDER BY due LIMIT 1
             ) free ON true),
            (SELECT min(head.due)
             FROM (SELECT DISTINCT ordering_key FROM note) note
             CROSS JOIN LATERAL outbox_first_of_key(note.ordering_key) head
             WHERE head.waits AND (head.name, head.version) IN (SELECT * FROM kind)),
            -- More than one claim places: any of the rest may be due, so the caller should claim.
            (SELECT outbox_read_clock(_clock) FROM note OFFSET 10000)));
END
$$;
