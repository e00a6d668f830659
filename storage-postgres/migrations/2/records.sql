-- Policies, pauses and the like, in layouts that storage-core owns. Some are rewritten by every
-- claim, so pages keep room for that.
CREATE TABLE outbox_records (key bytea PRIMARY KEY, expires_at bigint, value bytea NOT NULL) WITH (
    fillfactor = 60,
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    vacuum_truncate = false
);
CREATE INDEX outbox_records_by_expiry ON outbox_records (expires_at) WHERE expires_at IS NOT NULL;

-- The values of `_keys`, and the time. Both are null if it was to lock them, and gave up waiting.
--
-- The locks are advisory, since a key need have no row, and a claim that takes nothing must write
-- nothing. Only a wait pays for the subtransaction that lets the transaction go on after it.
CREATE FUNCTION outbox_get_records(
    _clock bigint, _keys bytea[], _lock boolean, OUT now bigint, OUT contents bytea[]
) LANGUAGE plpgsql AS $$
DECLARE
    _table int;
    _hash int;
BEGIN
    IF _lock THEN
        _table := 'outbox_records'::regclass::oid::int;
        FOR _hash IN SELECT hashtext(encode(key, 'hex')) FROM unnest(_keys) key ORDER BY 1 LOOP
            CONTINUE WHEN pg_try_advisory_xact_lock(_table, _hash);
            BEGIN
                PERFORM pg_advisory_xact_lock(_table, _hash);
            EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
                RETURN;
            END;
        END LOOP;
    END IF;
    contents := ARRAY(
        SELECT (SELECT value FROM outbox_records WHERE key = wanted) FROM unnest(_keys) wanted);
    now := outbox_read_clock(_clock);
END
$$;

-- A null value deletes its key.
CREATE FUNCTION outbox_change_records(_keys bytea[], _values bytea[], _expiries bigint[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF array_position(_values, NULL) IS NOT NULL THEN
        DELETE FROM outbox_records WHERE key = ANY (ARRAY(
            SELECT key FROM unnest(_keys, _values) change (key, value) WHERE value IS NULL));
    END IF;
    INSERT INTO outbox_records (key, value, expires_at)
    SELECT * FROM unnest(_keys, _values, _expiries) change (key, value, expires_at)
    WHERE value IS NOT NULL
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at;
END
$$;

CREATE FUNCTION outbox_purge_records(_clock bigint, _limit bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    _now bigint := outbox_read_clock(_clock);
    _rows tid[] := ARRAY(
        SELECT ctid FROM outbox_records WHERE expires_at <= _now
        ORDER BY expires_at LIMIT _limit FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM outbox_records WHERE ctid = ANY (_rows);
    RETURN cardinality(_rows);
END
$$;
