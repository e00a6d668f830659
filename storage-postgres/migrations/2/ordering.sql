-- Makes each of `_jobs` the head of its ordering key, and returns the keys for which that worked.
--
-- Another transaction may be doing the same for a job that it saw first. The index
-- outbox_jobs_one_head then refuses this one, or makes it wait, and only that key is left out.
CREATE FUNCTION outbox_make_heads(_jobs uuid[]) RETURNS text[] LANGUAGE plpgsql
SET lock_timeout = '10ms' AS $$
DECLARE
    _rows tid[];
    _keys text[];
    _heads outbox_entry[];
    _half int := cardinality(_jobs) / 2;
BEGIN
    -- A row that nobody has touched is not locked first. That lock would stay in the head's xmax,
    -- and outbox_place_notes could not tell it from another transaction's.
    SELECT array_agg(ctid) INTO _rows FROM unnest(_jobs) wanted, LATERAL (
        SELECT ctid FROM outbox_jobs
        WHERE id = wanted AND waits AND CASE WHEN xmax = 0 THEN true
            ELSE EXISTS (SELECT FROM outbox_jobs WHERE id = wanted FOR UPDATE SKIP LOCKED) END
        LIMIT 1) job;
    WITH head AS (
        UPDATE outbox_jobs SET waits = false WHERE ctid = ANY (_rows) AND waits
        RETURNING (name, version, priority, due, seq, NULL)::outbox_entry AS entry, ordering_key)
    SELECT array_agg(entry), array_agg(ordering_key) INTO _heads, _keys FROM head;
    PERFORM outbox_announce_jobs(_heads);
    RETURN _keys;
EXCEPTION WHEN unique_violation OR lock_not_available THEN
    IF _half = 0 THEN
        RETURN NULL;
    END IF;
    RETURN outbox_make_heads(_jobs[:_half]) || outbox_make_heads(_jobs[_half + 1:]);
END
$$;

-- Works off up to `_limit` notes, of these kinds or of none, whose time is `_through` or earlier:
-- gives their keys a head, and deletes them. It waits for no lock for more than a moment.
--
-- No job is stranded. A note goes only if its key gets a head here, or is seen to have one or to be
-- empty, and whatever ends either state adds a note. One race remains: a transaction removes a head
-- and finds the key empty, while another sees a new job behind that head. Both would delete their
-- notes, so each does that only under one of 256 advisory locks. No lock is needed to make a head,
-- nor for a head whose row no later transaction has touched.
CREATE FUNCTION outbox_place_notes(
    _names text[], _versions bigint[], _note_times bigint[], _note_ids bigint[], _through bigint,
    _limit bigint
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _timeout bigint := extract(epoch FROM current_setting('statement_timeout')::interval) * 1000;
    -- Above READ COMMITTED the snapshot is older than the advisory lock, which then proves nothing.
    _sees_commits boolean := current_setting('transaction_isolation') = 'read committed';
    _notes tid[];
    _keys text[];
    _have_lock boolean[];
    _are_committed boolean[];
    _first_jobs uuid[];
    _empty_keys text[];
    _headless_keys text[];
    _steady_keys text[];
    _placed_keys text[];
BEGIN
    -- A note takes some 50 microseconds. A claim that is always cancelled would place none.
    IF _timeout > 0 THEN
        _limit := least(_limit, _timeout * 4);
    END IF;

    SELECT array_agg(ctid), array_agg(ordering_key), array_agg(age(xmin) > 0), array_agg(
        _sees_commits AND pg_try_advisory_xact_lock(tableoid::int, hashtext(ordering_key) & 255))
    INTO _notes, _keys, _are_committed, _have_lock
    FROM (
        SELECT note.*
        -- Those with no kind come first, as they keep the lines moving that have begun.
        FROM generate_series(cardinality(_names) + 1, 1, -1) n
        CROSS JOIN LATERAL (
            SELECT ctid, tableoid, xmin, ordering_key FROM outbox_unplaced
            WHERE name = coalesce(_names[n], '') AND version = coalesce(_versions[n], 0)
                AND (at, id) >= (_note_times[n], _note_ids[n]) AND at <= _through
            ORDER BY at, id FOR UPDATE SKIP LOCKED
        ) note
        LIMIT _limit
    ) note;
    IF _notes IS NULL THEN
        RETURN;
    END IF;

    SELECT array_agg(oldest.id) FILTER (WHERE oldest.waits),
           array_agg(key) FILTER (WHERE oldest.waits),
           array_agg(key) FILTER (WHERE oldest.id IS NULL),
           array_agg(key) FILTER (WHERE NOT oldest.waits AND oldest.is_untouched)
    INTO _first_jobs, _headless_keys, _empty_keys, _steady_keys
    FROM (SELECT DISTINCT unnest(_keys)) note (key)
    LEFT JOIN LATERAL (
        -- A row that was locked and then updated keeps its writer's id in xmax.
        SELECT id, waits, xmax = 0 OR xmax = xmin AS is_untouched
        FROM outbox_jobs WHERE ordering_key = key ORDER BY waits, seq LIMIT 1
    ) oldest ON true;
    IF _first_jobs IS NOT NULL THEN
        _placed_keys := outbox_make_heads(_first_jobs);
    END IF;

    DELETE FROM outbox_unplaced WHERE ctid = ANY (ARRAY(
        SELECT note
        FROM unnest(_notes, _keys, _have_lock, _are_committed) n (note, key, has_lock, is_committed)
        WHERE key IN (SELECT unnest(_placed_keys || _steady_keys))
            OR (has_lock AND key NOT IN (SELECT unnest(_headless_keys)))
            OR (is_committed AND key IN (SELECT unnest(_empty_keys)))));
END
$$;
