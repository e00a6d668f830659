-- The planner's settings, for the reason that format 1 gives. Replacing a function drops them.
DO $$
DECLARE
    _function regproc;
BEGIN
    FOREACH _function IN ARRAY ARRAY[
        'outbox_put_jobs', 'outbox_claim_from', 'outbox_settle_leases', 'outbox_hurry_job',
        'outbox_sweep_dead', 'outbox_next_due_from', 'outbox_prune_arrivals'
    ] LOOP
        EXECUTE format(
            'ALTER FUNCTION %s SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off '
            'SET plan_cache_mode = force_generic_plan', _function);
    END LOOP;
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
        FROM pg_class, unnest(ARRAY['outbox_arrivals']) new_table
        WHERE oid = 'outbox_jobs'::regclass
        UNION ALL
        SELECT 'TYPE', 'outbox_places', typowner, coalesce(typacl, acldefault('T', typowner))
        FROM pg_type WHERE oid = 'outbox_jobs'::regtype
        UNION ALL
        SELECT 'FUNCTION', new_function, proowner, coalesce(proacl, acldefault('f', proowner))
        FROM pg_proc, unnest(ARRAY[
            'outbox_check_format', 'outbox_announce_jobs', 'outbox_recall_places',
            'outbox_advance_places', 'outbox_advance_notes', 'outbox_prune_arrivals',
            'outbox_make_heads', 'outbox_place_notes', 'outbox_claim_from', 'outbox_check_leased',
            'outbox_next_due_from', 'outbox_pages_read', 'outbox_has_any_ended',
            'outbox_arrivals_since', 'outbox_first_notes', 'outbox_candidates',
            'outbox_after_removal'
        ]) new_function
        WHERE oid = 'outbox_read_clock'::regproc
    LOOP
        EXECUTE format('ALTER %s %s OWNER TO %s', _object.sort, _object.name, _object.owner::regrole);
        EXECUTE format('REVOKE ALL ON %s %s FROM PUBLIC', _object.sort, _object.name);
        FOR _grant IN SELECT * FROM aclexplode(_object.acl) LOOP
            EXECUTE format(
                'GRANT %s ON %s %s TO %s %s', _grant.privilege_type, _object.sort, _object.name,
                CASE _grant.grantee WHEN 0 THEN 'PUBLIC' ELSE _grant.grantee::regrole::text END,
                CASE WHEN _grant.is_grantable THEN 'WITH GRANT OPTION' END);
        END LOOP;
    END LOOP;

    PERFORM set_config('search_path', current_setting('outbox.search_path'), true);
END
$$;
