-- A running job is not locked, or its worker would wait for the caller's transaction.

-- Null if there is no such job, and false if it is running and was left alone.
CREATE FUNCTION outbox_cancel_job(_clock bigint, _id uuid, _force boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    _row tid;
BEGIN
    SELECT ctid INTO _row FROM outbox_jobs
    WHERE id = _id AND (_force OR token IS NULL OR lease_end <= outbox_read_clock(_clock))
    FOR UPDATE;
    IF NOT FOUND THEN
        RETURN (SELECT false FROM outbox_jobs WHERE id = _id AND NOT _force);
    END IF;
    PERFORM outbox_remove_jobs(ARRAY[_row], false);
    RETURN true;
END
$$;

-- Null if there is no such job, and false if it is running and was left alone.
CREATE FUNCTION outbox_hurry_job(_clock bigint, _id uuid) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _now bigint;
BEGIN
    PERFORM FROM outbox_jobs
    WHERE id = _id AND (token IS NULL OR lease_end <= outbox_read_clock(_clock))
    FOR UPDATE;
    IF NOT FOUND THEN
        RETURN (SELECT false FROM outbox_jobs WHERE id = _id);
    END IF;
    _now := outbox_read_clock(_clock);
    UPDATE outbox_jobs SET due = _now WHERE id = _id AND due > _now;
    RETURN true;
END
$$;

-- Forgets the oldest keys whose jobs are gone and have ids in a range. Returns those ids.
CREATE FUNCTION outbox_prune_keys(_space smallint, _from uuid, _before uuid, _limit bigint)
RETURNS SETOF uuid LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    DELETE FROM outbox_unique_keys WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM outbox_unique_keys old
        WHERE space + 0 = _space AND job >= _from AND job < _before
            AND NOT EXISTS (SELECT FROM outbox_jobs WHERE id = old.job OFFSET 0)
            AND NOT EXISTS (SELECT FROM outbox_dead_letters WHERE job = old.job OFFSET 0)
        ORDER BY job LIMIT _limit
        FOR UPDATE SKIP LOCKED))
    RETURNING job;
END
$$;

-- Replays or purges the oldest dead letters that match, and returns their ids.
CREATE FUNCTION outbox_sweep_dead(
    _clock bigint, _replay boolean, _from uuid, _through uuid, _limit bigint,
    _name text, _version bigint, _group text, _ordering_key text
) RETURNS SETOF uuid LANGUAGE plpgsql AS $$
DECLARE
    _ids uuid[] := ARRAY(
        SELECT id FROM outbox_dead_letters
        WHERE id BETWEEN _from AND _through
            AND (_name IS NULL OR name = _name)
            AND (_version IS NULL OR version = _version)
            AND (_group IS NULL OR group_name = _group)
            AND (_ordering_key IS NULL OR ordering_key = _ordering_key)
        ORDER BY id LIMIT _limit
        FOR UPDATE);
    _now bigint := outbox_read_clock(_clock);
BEGIN
    IF _replay THEN
        INSERT INTO outbox_jobs (id, seq, name, version, priority, due, waits, ordering_key,
            group_name, headers, payload)
        SELECT job, nextval('outbox_put_order'), name, version, priority, _now,
            ordering_key IS NOT NULL, ordering_key, group_name, headers, payload
        FROM outbox_dead_letters WHERE id = ANY (_ids) ORDER BY id;

        INSERT INTO outbox_unplaced (ordering_key)
        SELECT DISTINCT ordering_key FROM outbox_dead_letters
        WHERE id = ANY (_ids) AND ordering_key IS NOT NULL;
    ELSE
        DELETE FROM outbox_event_pages WHERE job = ANY (ARRAY(
            SELECT job FROM outbox_dead_letters WHERE id = ANY (_ids) AND name = 'outbox.fanout'));
    END IF;
    RETURN QUERY DELETE FROM outbox_dead_letters WHERE id = ANY (_ids) RETURNING id;
END
$$;
