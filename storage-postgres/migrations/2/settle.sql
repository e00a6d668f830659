-- Follows up on deleted jobs: `_keys` may now lack a head, and `_events` leave their pages behind.
CREATE FUNCTION outbox_after_removal(_keys text[], _events uuid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF _events IS NOT NULL THEN
        DELETE FROM outbox_event_pages WHERE job = ANY (_events);
    END IF;
    IF _keys IS NOT NULL THEN
        INSERT INTO outbox_unplaced (ordering_key) SELECT unnest(_keys);
    END IF;
END
$$;

-- Deletes locked rows, and tells whether that may have freed an ordering key.
CREATE OR REPLACE FUNCTION outbox_remove_jobs(_rows tid[], _keep_pages boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    _keys text[];
    _events uuid[];
BEGIN
    WITH gone AS (DELETE FROM outbox_jobs WHERE ctid = ANY (_rows) RETURNING id, name, ordering_key)
    SELECT array_agg(ordering_key) FILTER (WHERE ordering_key IS NOT NULL),
           array_agg(id) FILTER (WHERE name = 'outbox.fanout' AND NOT _keep_pages)
    INTO _keys, _events FROM gone;
    PERFORM outbox_after_removal(_keys, _events);
    RETURN _keys IS NOT NULL;
END
$$;

-- No lease may appear twice. `wakes` tells whether a job may have become claimable.
CREATE OR REPLACE FUNCTION outbox_settle_leases(
    _clock bigint, _notify boolean, _ids uuid[], _tokens bigint[], _verdicts text[],
    _instants bigint[], _delays bigint[], _errors text[],
    OUT applied boolean[], OUT wakes boolean
) LANGUAGE plpgsql AS $$
DECLARE
    _rows tid[];
    _now bigint;
    _done tid[];
    _dead tid[];
    _freed outbox_entry[];
    _keys text[];
    _events uuid[];
BEGIN
    -- Most batches are all successes, and for those the delete is the fence. The index gives the
    -- rows in id order, and `IS TRUE` keeps the planner from making a join that would not.
    IF 'done' = ALL (_verdicts) THEN
        WITH gone AS (
            DELETE FROM outbox_jobs
            WHERE id = ANY (_ids)
                AND ((id, token) IN (SELECT unnest(_ids), unnest(_tokens))) IS TRUE
            RETURNING id, token, name, ordering_key)
        SELECT ARRAY(SELECT (id, token) IN (SELECT id, token FROM gone)
                     FROM (SELECT unnest(_ids), unnest(_tokens)) lease (id, token)),
               array_agg(ordering_key) FILTER (WHERE ordering_key IS NOT NULL),
               array_agg(id) FILTER (WHERE name = 'outbox.fanout')
        INTO applied, _keys, _events FROM gone;
        wakes := _keys IS NOT NULL;
        IF wakes OR _events IS NOT NULL THEN
            PERFORM outbox_after_removal(_keys, _events);
            IF wakes AND _notify THEN
                NOTIFY outbox_new_work;
            END IF;
        END IF;
        RETURN;
    END IF;

    _rows := outbox_hold_leases(_ids, _tokens);
    _now := outbox_read_clock(_clock);
    SELECT array_agg(held IS NOT NULL),
           array_agg(held) FILTER (WHERE held IS NOT NULL AND verdict = 'done'),
           array_agg(held) FILTER (WHERE held IS NOT NULL AND verdict = 'dead'),
           bool_or(held IS NOT NULL AND verdict IN ('retry', 'defer', 'release'))
    INTO applied, _done, _dead, wakes
    FROM (SELECT unnest(_rows), unnest(_verdicts)) item (held, verdict);

    IF wakes THEN
        WITH freed AS (
            UPDATE outbox_jobs job SET
                token = NULL,
                lease_end = NULL,
                due = CASE verdict WHEN 'release' THEN due
                    ELSE coalesce(instant, outbox_time_after(_now, delay)) END,
                attempts = CASE verdict WHEN 'retry' THEN attempts
                    ELSE greatest(attempts - 1, 0) END,
                lapses = CASE verdict WHEN 'release' THEN lapses ELSE 0 END,
                last_error = coalesce(error, last_error)
            FROM unnest(_rows, _verdicts, _instants, _delays, _errors)
                item (held, verdict, instant, delay, error)
            WHERE job.ctid = held AND verdict IN ('retry', 'defer', 'release')
            RETURNING (name, version, priority, due, seq, NULL)::outbox_entry AS entry)
        SELECT array_agg(entry) INTO _freed FROM freed;
        PERFORM outbox_announce_jobs(_freed);
    END IF;

    IF _dead IS NOT NULL THEN
        INSERT INTO outbox_dead_letters (id, reason, job, name, version, priority, due, attempts,
            lapses, ordering_key, group_name, last_error, headers, payload)
        SELECT outbox_make_id(_now, death), error, id, name, version, priority, due, attempts,
            lapses, ordering_key, group_name, last_error, headers, payload
        FROM (
            SELECT held, error, nextval('outbox_put_order') AS death
            FROM unnest(_rows, _verdicts, _errors) item (held, verdict, error)
            WHERE verdict = 'dead'
        ) item
        JOIN outbox_jobs job ON job.ctid = held;
        wakes := outbox_remove_jobs(_dead, true) OR wakes;
    END IF;

    IF _done IS NOT NULL THEN
        wakes := outbox_remove_jobs(_done, false) OR wakes;
    END IF;
    IF wakes AND _notify THEN
        NOTIFY outbox_new_work;
    END IF;
END
$$;
