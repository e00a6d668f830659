-- New objects belong beside the old ones, and that need not be the first schema on the path.
DO $$
BEGIN
    PERFORM set_config('outbox.search_path', current_setting('search_path'), true);
    PERFORM set_config('search_path', relnamespace::regnamespace::text, true)
    FROM pg_class WHERE oid = 'outbox_jobs'::regclass;
END
$$;

-- Whoever waits for these locks holds up every worker. So the wait is short, and is repeated until
-- the transaction that is in the way has ended, or the session's own lock_timeout has passed. They
-- are in the order of a round that settles and then claims.
DO $$
DECLARE
    _lock_timeout text := current_setting('lock_timeout');
    _gives_up_at timestamptz := clock_timestamp() + nullif(_lock_timeout::interval, '0');
BEGIN
    LOOP
        BEGIN
            PERFORM set_config('lock_timeout', '500ms', true);
            LOCK TABLE outbox_jobs IN SHARE MODE;
            LOCK TABLE outbox_unplaced IN ACCESS EXCLUSIVE MODE;
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            IF clock_timestamp() + interval '2 s' > _gives_up_at THEN
                RAISE lock_not_available USING MESSAGE =
                    'a transaction that uses the outbox is still open, past lock_timeout';
            END IF;
            RAISE NOTICE 'waiting for a transaction that uses the outbox to end';
            PERFORM pg_sleep(2);
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', _lock_timeout, true);
END
$$;
