-- The planner's settings, for the reason that format 1 gives. Replacing a function drops them.
DO $$
DECLARE
    _function regproc;
BEGIN
    FOREACH _function IN ARRAY ARRAY[
        'outbox_put_jobs', 'outbox_claim_from', 'outbox_settle_leases', 'outbox_hurry_job',
        'outbox_next_due_from', 'outbox_prune_arrivals',
        'outbox_reserve_key', 'outbox_get_records', 'outbox_change_records', 'outbox_purge_records',
        'outbox_probe', 'outbox_track_leases', 'outbox_lease_jobs', 'outbox_survey',
        'outbox_take_dead', 'outbox_get_history', 'outbox_save_history', 'outbox_scan_history',
        'outbox_history_names', 'outbox_read_tallies', 'outbox_prune_history',
        'outbox_lock_records', 'outbox_find_jobs', 'outbox_edit_jobs', 'outbox_queued_kinds'
    ] LOOP
        EXECUTE format(
            'ALTER FUNCTION %s SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off '
            'SET plan_cache_mode = force_generic_plan', _function);
    END LOOP;
    -- With few rows at the last ANALYZE, a sort would look cheaper than the index's own order.
    ALTER FUNCTION outbox_scan_history SET enable_sort = off;
    ALTER FUNCTION outbox_history_names SET enable_sort = off;
    ALTER FUNCTION outbox_read_tallies SET enable_sort = off;
END
$$;

-- Each new object gets the owner and the grants of one like it in format 1, so that every role goes
-- on working, whichever role migrates.
DO $$
DECLARE
    _object record;
    _grant record;
BEGIN
    FOR _object IN
        SELECT 'TABLE' AS sort, new_table AS name, relowner AS owner, relacl AS acl
        FROM pg_class, unnest(ARRAY[
            'outbox_arrivals', 'outbox_put', 'outbox_leases', 'outbox_history', 'outbox_tallies'
        ]) new_table
        WHERE oid = 'outbox_jobs'::regclass
        UNION ALL
        -- Whoever may pause may set policies.
        SELECT 'TABLE', 'outbox_records', relowner, relacl
        FROM pg_class WHERE oid = 'outbox_paused_names'::regclass
        UNION ALL
        SELECT 'TYPE', new_type, typowner, coalesce(typacl, acldefault('T', typowner))
        FROM pg_type, unnest(ARRAY['outbox_entry', 'outbox_places', 'outbox_finding']) new_type
        WHERE oid = 'outbox_jobs'::regtype
        UNION ALL
        SELECT 'FUNCTION', new_function, proowner, coalesce(proacl, acldefault('f', proowner))
        FROM pg_proc, unnest(ARRAY[
            'outbox_add_arrivals', 'outbox_advance_notes', 'outbox_advance_places',
            'outbox_after_removal', 'outbox_announce_jobs', 'outbox_candidates',
            'outbox_check_format', 'outbox_check_leased', 'outbox_claim_from', 'outbox_first_notes',
            'outbox_has_any_ended', 'outbox_kind_of', 'outbox_lane', 'outbox_make_heads',
            'outbox_next_due_from', 'outbox_pages_read', 'outbox_place_notes', 'outbox_priority_of',
            'outbox_prune_arrivals', 'outbox_recall_places', 'outbox_rewind_places',
            'outbox_stragglers', 'outbox_check_stragglers', 'outbox_is_valid_text',
            'outbox_encode_headers', 'outbox_fingerprint', 'outbox_refuse', 'outbox_reserve_key',
            'outbox_sized', 'outbox_check_options', 'outbox_put_job', 'outbox_get_records',
            'outbox_change_records', 'outbox_purge_records', 'outbox_probe', 'outbox_track_leases',
            'outbox_lease_jobs', 'outbox_add_heads', 'outbox_end_lapsed', 'outbox_survey',
            'outbox_claim_afresh', 'outbox_take_dead', 'outbox_get_history', 'outbox_save_history',
            'outbox_scan_history', 'outbox_history_names', 'outbox_read_tallies',
            'outbox_prune_history', 'outbox_put_waiting', 'outbox_lock_records',
            'outbox_lock_unclaimed', 'outbox_find_jobs', 'outbox_edit_jobs', 'outbox_queued_kinds'
        ]) new_function
        WHERE oid = 'outbox_read_clock'::regproc
        UNION ALL
        -- This one has its owner's rights, which must be those on the tables.
        SELECT 'FUNCTION', 'outbox_put_row', relowner, coalesce(proacl, acldefault('f', proowner))
        FROM pg_class, pg_proc
        WHERE pg_class.oid = 'outbox_jobs'::regclass AND pg_proc.oid = 'outbox_read_clock'::regproc
    LOOP
        EXECUTE format(
            'ALTER %s %s OWNER TO %s', _object.sort, _object.name, _object.owner::regrole);
        EXECUTE format('REVOKE ALL ON %s %s FROM PUBLIC', _object.sort, _object.name);
        FOR _grant IN SELECT * FROM aclexplode(_object.acl) LOOP
            EXECUTE format(
                'GRANT %s ON %s %s TO %s %s', _grant.privilege_type, _object.sort, _object.name,
                CASE _grant.grantee WHEN 0 THEN 'PUBLIC' ELSE _grant.grantee::regrole::text END,
                CASE WHEN _grant.is_grantable THEN 'WITH GRANT OPTION' END);
        END LOOP;
    END LOOP;

    -- A role may have no more than its calls needed in format 1. The same calls now need these.
    FOR _grant IN
        SELECT grantee, needs
        FROM (VALUES
            ('outbox_jobs', 'UPDATE', 'SELECT, INSERT, UPDATE, DELETE ON outbox_arrivals'),
            ('outbox_jobs', 'UPDATE', 'SELECT, INSERT, UPDATE, DELETE ON outbox_leases'),
            ('outbox_jobs', 'UPDATE', 'SELECT, INSERT, UPDATE, DELETE ON outbox_records'),
            ('outbox_jobs', 'UPDATE', 'INSERT ON outbox_unplaced'),
            ('outbox_jobs', 'UPDATE', 'SELECT, INSERT, UPDATE, DELETE ON outbox_history'),
            ('outbox_jobs', 'UPDATE', 'SELECT, INSERT, UPDATE, DELETE ON outbox_tallies'),
            ('outbox_jobs', 'SELECT', 'SELECT ON outbox_records'),
            ('outbox_dead_letters', 'DELETE', 'SELECT, INSERT, UPDATE ON outbox_history'),
            ('outbox_dead_letters', 'DELETE', 'SELECT ON outbox_records'),
            ('outbox_paused_names', 'INSERT', 'SELECT, INSERT, UPDATE, DELETE ON outbox_records'),
            ('outbox_paused_names', 'DELETE', 'SELECT, INSERT, UPDATE, DELETE ON outbox_records'),
            ('outbox_unplaced', 'DELETE', 'UPDATE ON outbox_unplaced')
        ) rule (old_table, has, needs)
        JOIN pg_class ON oid = old_table::regclass
        JOIN aclexplode(relacl) ON privilege_type = has
    LOOP
        EXECUTE format('GRANT %s TO %s', _grant.needs,
            CASE _grant.grantee WHEN 0 THEN 'PUBLIC' ELSE _grant.grantee::regrole::text END);
    END LOOP;

    PERFORM set_config('search_path', current_setting('outbox.search_path'), true);
END
$$;
