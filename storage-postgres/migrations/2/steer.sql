-- Null if there is no such job, and false if it is running and was left alone.
CREATE OR REPLACE FUNCTION outbox_hurry_job(_clock bigint, _id uuid) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    _now bigint;
    _moved outbox_entry;
BEGIN
    PERFORM FROM outbox_jobs
    WHERE id = _id AND (token IS NULL OR lease_end <= outbox_read_clock(_clock))
    FOR UPDATE;
    IF NOT FOUND THEN
        RETURN (SELECT false FROM outbox_jobs WHERE id = _id);
    END IF;
    _now := outbox_read_clock(_clock);
    UPDATE outbox_jobs SET due = _now WHERE id = _id AND due > _now
    RETURNING name, version, priority, due, seq, CASE WHEN waits THEN ordering_key END INTO _moved;
    IF FOUND THEN
        PERFORM outbox_announce_jobs(ARRAY[_moved]);
    END IF;
    RETURN true;
END
$$;

-- Replays or purges the oldest dead letters that match, and returns their ids and enough of their
-- jobs for core to follow up.
CREATE FUNCTION outbox_take_dead(
    _clock bigint, _replay boolean, _from uuid, _through uuid, _limit bigint,
    _name text, _version bigint, _group text, _ordering_key text
) RETURNS TABLE (letter uuid, job_id uuid, job_name text, job_headers bytea) LANGUAGE plpgsql AS $$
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
    _replayed outbox_entry[];
BEGIN
    IF _replay THEN
        WITH replayed AS (
            INSERT INTO outbox_jobs (id, seq, name, version, priority, due, waits, ordering_key,
                group_name, headers, payload)
            SELECT job, nextval('outbox_put_order'), name, version, priority, _now,
                ordering_key IS NOT NULL, ordering_key, group_name, headers, payload
            FROM outbox_dead_letters WHERE id = ANY (_ids) ORDER BY id
            RETURNING (name, version, priority, due, seq, ordering_key)::outbox_entry AS entry)
        SELECT array_agg(entry) INTO _replayed FROM replayed;
        PERFORM outbox_announce_jobs(_replayed);
    ELSE
        DELETE FROM outbox_event_pages WHERE job = ANY (ARRAY(
            SELECT job FROM outbox_dead_letters WHERE id = ANY (_ids) AND name = 'outbox.fanout'));
    END IF;
    RETURN QUERY
    DELETE FROM outbox_dead_letters WHERE id = ANY (_ids) RETURNING id, job, name, headers;
END
$$;

-- The same with only their own ids, as format 1 has it.
CREATE OR REPLACE FUNCTION outbox_sweep_dead(
    _clock bigint, _replay boolean, _from uuid, _through uuid, _limit bigint,
    _name text, _version bigint, _group text, _ordering_key text
) RETURNS SETOF uuid LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT letter FROM outbox_take_dead(
        _clock, _replay, _from, _through, _limit, _name, _version, _group, _ordering_key);
END
$$;
