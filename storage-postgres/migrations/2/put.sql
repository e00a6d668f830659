-- Its arguments and results are those of format 1.
CREATE OR REPLACE FUNCTION outbox_put_jobs(
    _clock bigint, _notify boolean,
    _names text[], _versions bigint[], _priorities smallint[], _instants bigint[], _delays bigint[],
    _ordering_keys text[], _groups text[], _headers bytea[], _payloads bytea[],
    _spaces smallint[], _keys text[], _fingerprints bytea[], _pages bytea[],
    OUT ids uuid[], OUT known bytea[]
) LANGUAGE plpgsql AS $$
DECLARE
    -- The id must come before the clock; see places.sql.
    _xid xid8 := pg_current_xact_id();
    _server_now bigint := outbox_read_clock(NULL);
    _now bigint := coalesce(_clock, _server_now);
    _seqs bigint[];
    _conflicts boolean;
BEGIN
    PERFORM outbox_check_format();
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

    IF cardinality(_ordering_keys) > 0 OR _now < _server_now OR _server_now > ANY (_instants) THEN
        PERFORM outbox_announce_jobs(array_agg((
            name, version, priority, coalesce(instant, outbox_time_after(_now, coalesce(delay, 0))),
            seq, ordering_key)::outbox_entry))
        FROM (
            SELECT unnest(known), unnest(_seqs), unnest(_names), unnest(_versions),
                   unnest(_priorities), unnest(_instants), unnest(_delays), unnest(_ordering_keys)
        ) put (repeats, seq, name, version, priority, instant, delay, ordering_key)
        WHERE repeats IS NULL;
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

-- One job without a unique key, for the adapters. Plain values take a good part less time than the
-- arrays above, and it has no statement that needs the planner's settings.
CREATE FUNCTION outbox_put_job(
    _clock bigint, _notify boolean, _name text, _version bigint, _priority bigint, _instant bigint,
    _delay bigint, _ordering_key text, _group text, _headers bytea, _payload bytea
) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    -- The id must come before the clock; see places.sql.
    _xid xid8 := pg_current_xact_id();
    _server_now bigint := outbox_read_clock(NULL);
    _now bigint := coalesce(_clock, _server_now);
    _due bigint := coalesce(_instant, outbox_time_after(_now, _delay));
    _seq bigint := nextval('outbox_put_order');
    _id uuid := outbox_make_id(_now, _seq);
BEGIN
    PERFORM outbox_check_format();
    INSERT INTO outbox_jobs
        (id, seq, name, version, priority, due, waits, ordering_key, group_name, headers, payload)
    VALUES (_id, _seq, _name, _version, _priority, _due, _ordering_key IS NOT NULL, _ordering_key,
            _group, _headers, _payload);
    IF _ordering_key IS NOT NULL OR _due < _server_now THEN
        PERFORM outbox_announce_jobs(
            ARRAY[(_name, _version, _priority, _due, _seq, _ordering_key)::outbox_entry]);
    END IF;
    IF _notify THEN
        NOTIFY outbox_new_work;
    END IF;
    RETURN _id;
END
$$;
