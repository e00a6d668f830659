-- Records the unique keys of a put, whose jobs would get `_ids`. For each job, `ids` is the job
-- that its key belongs to, and `known` is that job's fingerprint if it is another one.
CREATE FUNCTION outbox_reserve_keys(
    _ids uuid[], _spaces smallint[], _keys text[], _fingerprints bytea[],
    OUT ids uuid[], OUT known bytea[], OUT conflicts boolean
) LANGUAGE plpgsql AS $$
BEGIN
    LOOP
        -- In key order, so that two batches cannot deadlock.
        INSERT INTO outbox_unique_keys (job, space, key, fingerprint)
        SELECT DISTINCT ON (put.key COLLATE "C", put.space) id, space, key, fingerprint
        FROM unnest(_ids, _spaces, _keys, _fingerprints)
            WITH ORDINALITY put (id, space, key, fingerprint, n)
        WHERE put.key IS NOT NULL AND NOT EXISTS (
            SELECT FROM outbox_unique_keys WHERE key = put.key AND space = put.space OFFSET 0)
        ORDER BY put.key COLLATE "C", put.space, n
        ON CONFLICT DO NOTHING;

        SELECT array_agg(CASE WHEN put.key IS NULL THEN put.id ELSE stored.job END ORDER BY n),
               array_agg(CASE WHEN stored.job <> put.id THEN stored.fingerprint END ORDER BY n),
               bool_or(stored.fingerprint <> put.fingerprint)
        INTO ids, known, conflicts
        FROM unnest(_ids, _spaces, _keys, _fingerprints)
            WITH ORDINALITY put (id, space, key, fingerprint, n)
        LEFT JOIN LATERAL (
            SELECT * FROM outbox_unique_keys WHERE key = put.key AND space = put.space LIMIT 1
        ) stored ON true;

        -- A key that was pruned between the two statements is free again.
        EXIT WHEN array_position(ids, NULL) IS NULL;
    END LOOP;

    -- Undone by hand: an error would end the caller's transaction, and a savepoint for every put
    -- would slow the whole server.
    IF conflicts THEN
        DELETE FROM outbox_unique_keys WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM outbox_unique_keys
                    WHERE key = put.key AND space = put.space AND job::text = put.id::text)
            FROM unnest(_ids, _spaces, _keys) put (id, space, key)));
    END IF;
END
$$;

-- Stores a batch, given by column; an array that is too short is read as nulls. `_pages` belong to
-- the first job. The results are those of outbox_reserve_keys; after a conflict nothing is stored.
CREATE FUNCTION outbox_put_jobs(
    _clock bigint, _notify boolean,
    _names text[], _versions bigint[], _priorities smallint[], _instants bigint[], _delays bigint[],
    _ordering_keys text[], _groups text[], _headers bytea[], _payloads bytea[],
    _spaces smallint[], _keys text[], _fingerprints bytea[], _pages bytea[],
    OUT ids uuid[], OUT known bytea[]
) LANGUAGE plpgsql AS $$
DECLARE
    _now bigint := outbox_read_clock(_clock);
    _seqs bigint[];
    _conflicts boolean;
BEGIN
    SELECT array_agg(seq), array_agg(outbox_make_id(_now, seq)), '{}' INTO _seqs, ids, known
    FROM (SELECT nextval('outbox_put_order') AS seq FROM generate_series(1, cardinality(_names))) s;

    IF cardinality(_keys) > 0 THEN
        SELECT * INTO ids, known, _conflicts
        FROM outbox_reserve_keys(ids, _spaces, _keys, _fingerprints);
        IF _conflicts THEN
            RETURN;
        END IF;
    END IF;

    INSERT INTO outbox_jobs
        (id, seq, name, version, priority, due, waits, ordering_key, group_name, headers, payload)
    SELECT id, seq, name, version, priority,
           coalesce(instant, outbox_time_after(_now, coalesce(delay, 0))),
           ordering_key IS NOT NULL, ordering_key, group_name, coalesce(headers, ''), payload
    FROM (
        SELECT unnest(ids), unnest(known), unnest(_seqs), unnest(_names), unnest(_versions),
               unnest(_priorities), unnest(_instants), unnest(_delays), unnest(_ordering_keys),
               unnest(_groups), unnest(_headers), unnest(_payloads)
    ) put (id, repeats, seq, name, version, priority, instant, delay, ordering_key, group_name,
           headers, payload)
    WHERE repeats IS NULL;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    IF cardinality(_ordering_keys) > 0 THEN
        INSERT INTO outbox_unplaced (ordering_key)
        SELECT DISTINCT key FROM unnest(_ordering_keys) key WHERE key IS NOT NULL;
    END IF;
    IF cardinality(_pages) > 0 THEN
        INSERT INTO outbox_event_pages (job, number, page)
        SELECT ids[1], number, page FROM unnest(_pages) WITH ORDINALITY pages (page, number);
    END IF;
    IF _notify THEN
        NOTIFY outbox_new_work;
    END IF;
END
$$;

CREATE FUNCTION outbox_take_page(_job uuid) RETURNS SETOF bytea LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    DELETE FROM outbox_event_pages
    WHERE ctid = (
        SELECT ctid FROM outbox_event_pages WHERE job = _job ORDER BY number LIMIT 1 FOR UPDATE)
    RETURNING page;
END
$$;
