-- The head of an ordering key or, if it has none, the job that the next claim will make its head.
CREATE FUNCTION outbox_first_of_key(_key text) RETURNS SETOF outbox_jobs LANGUAGE sql STABLE AS $$
    SELECT * FROM outbox_jobs WHERE ordering_key = _key ORDER BY waits, seq LIMIT 1
$$;

-- Gives a head to the keys in outbox_unplaced that need one. It waits for nobody.
--
-- No job is stranded: a row of outbox_unplaced goes only if its key is then seen to be empty or to
-- have a head, and whatever ends either state adds a new row. No key gets two heads: placing takes
-- one of 256 advisory locks, and a snapshot older than that lock runs into outbox_jobs_one_head.
CREATE FUNCTION outbox_place_heads() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _notes bigint[];
    _keys text[];
    _heads tid[];
    _busy_keys text[];
BEGIN
    SELECT array_agg(id), array_agg(DISTINCT ordering_key) INTO _notes, _keys
    FROM (
        SELECT id, ordering_key FROM outbox_unplaced
        WHERE pg_try_advisory_xact_lock(tableoid::integer, hashtext(ordering_key) & 255)
        ORDER BY id LIMIT 10000
    ) note;
    IF _notes IS NULL THEN
        RETURN;
    END IF;

    SELECT array_agg(locked.ctid) FILTER (WHERE locked.ctid IS NOT NULL),
           array_agg(key) FILTER (WHERE locked.ctid IS NULL)
    INTO _heads, _busy_keys
    FROM unnest(_keys) key
    CROSS JOIN LATERAL outbox_first_of_key(key) oldest
    LEFT JOIN LATERAL (
        SELECT ctid FROM outbox_jobs WHERE id = oldest.id FOR UPDATE SKIP LOCKED
    ) locked ON true
    WHERE oldest.waits;

    UPDATE outbox_jobs SET waits = false WHERE ctid = ANY (_heads);
    -- A snapshot older than this transaction's own rows can miss a job that they were to place.
    DELETE FROM outbox_unplaced
    WHERE id = ANY (_notes) AND ordering_key <> ALL (coalesce(_busy_keys, '{}'))
        AND (current_setting('transaction_isolation') = 'read committed' OR age(xmin) > 0);
END
$$;
