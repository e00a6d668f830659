-- Telling readers of jobs that they might not find from their places; see places.sql.

-- A job that was just added or made due. `waiting_key` is its ordering key; null for a head.
CREATE TYPE outbox_entry AS (
    name text, version bigint, priority smallint, due bigint, seq bigint, waiting_key text
);

-- It reads no table, as a role that only puts may not be allowed to.
CREATE FUNCTION outbox_announce_jobs(_jobs outbox_entry[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _server_now bigint := outbox_read_clock(NULL);
BEGIN
    INSERT INTO outbox_arrivals (at, name, version, priority, dues, seqs)
    SELECT _server_now, name, version, priority, (array_agg(due ORDER BY due, seq))[:101],
           (array_agg(seq ORDER BY due, seq))[:101]
    FROM unnest(_jobs) WHERE waiting_key IS NULL AND due < _server_now
    GROUP BY name, version, priority;

    PERFORM FROM unnest(_jobs) WHERE waiting_key IS NOT NULL LIMIT 1;
    IF FOUND THEN
        -- The later jobs of a key need no note: removing the one before them leaves one.
        INSERT INTO outbox_unplaced (ordering_key, name, version, at)
        SELECT DISTINCT ON (waiting_key COLLATE "C")
            waiting_key, name, version, greatest(due, _server_now)
        FROM unnest(_jobs) WHERE waiting_key IS NOT NULL ORDER BY waiting_key COLLATE "C", seq;
    END IF;
END
$$;

-- Makes stragglers of the jobs that have arrived before the places. If they are too many, a place
-- goes back to the first of them instead.
CREATE FUNCTION outbox_add_arrivals(
    _since bigint, _names text[], _versions bigint[],
    INOUT dues bigint[], INOUT seqs bigint[], INOUT stragglers bigint[]
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    _new record;
BEGIN
    FOR _new IN
        SELECT outbox_lane(kind, priority) AS lane, arrival.dues, arrival.seqs
        FROM outbox_arrivals arrival, unnest(array_positions(_names, name)) kind
        WHERE at >= _since AND version = _versions[kind]
    LOOP
        FOR i IN 1 .. cardinality(_new.dues) LOOP
            EXIT WHEN (_new.dues[i], _new.seqs[i]) >= (dues[_new.lane], seqs[_new.lane]);
            IF cardinality(_new.dues) > 100 OR cardinality(stragglers) >= 3 * 500 THEN
                dues[_new.lane] := _new.dues[i];
                seqs[_new.lane] := _new.seqs[i];
            ELSE
                stragglers := stragglers || ARRAY[_new.lane, _new.dues[i], _new.seqs[i]];
            END IF;
        END LOOP;
    END LOOP;
END
$$;

-- The stragglers of one lane that are still there, and are before `_due` and `_seq`; in line.
CREATE FUNCTION outbox_stragglers(
    _stragglers bigint[], _lane int, _name text, _version bigint, _due bigint, _seq bigint
) RETURNS TABLE (row_id tid, due bigint, seq bigint, bytes int, ready_at bigint)
LANGUAGE sql STABLE AS $$
    SELECT job.*
    FROM (
        SELECT DISTINCT _stragglers[i + 1] AS due, _stragglers[i + 2] AS seq
        FROM generate_series(1, cardinality(_stragglers), 3) i
        WHERE _stragglers[i] = _lane AND (_stragglers[i + 1], _stragglers[i + 2]) < (_due, _seq)
        ORDER BY 1, 2
    ) straggler
    CROSS JOIN LATERAL (
        SELECT ctid, due, seq, octet_length(payload),
               CASE WHEN token IS NULL THEN due ELSE lease_end END
        FROM outbox_jobs
        WHERE NOT waits AND name = _name AND version = _version
            AND priority = outbox_priority_of(_lane) AND due = straggler.due AND seq = straggler.seq
        LIMIT 1
    ) job
    WHERE _lane = ANY (_stragglers)
$$;

-- Deletes arrivals that are a minute old, from the time `_from` on. Returns where to go on.
CREATE FUNCTION outbox_prune_arrivals(_from bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _before bigint := outbox_read_clock(NULL) - 60000;
    _last bigint;
BEGIN
    WITH gone AS (
        DELETE FROM outbox_arrivals WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM outbox_arrivals WHERE at >= _from AND at < _before
            ORDER BY at LIMIT 50000 FOR UPDATE SKIP LOCKED))
        RETURNING at)
    SELECT max(at) INTO _last FROM gone;
    RETURN coalesce(_last, _from);
END
$$;
