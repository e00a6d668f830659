-- A queue goes from empty to huge faster than its statistics do. Every statement in these functions
-- has one index that fits, and these settings leave the planner no other choice. They last for the
-- call alone, and hold in the functions that it calls.
DO $$
DECLARE
    _function regproc;
BEGIN
    FOREACH _function IN ARRAY ARRAY[
        'outbox_put_jobs', 'outbox_take_page', 'outbox_claim_jobs', 'outbox_extend_leases',
        'outbox_settle_leases', 'outbox_cancel_job', 'outbox_hurry_job', 'outbox_prune_keys',
        'outbox_sweep_dead', 'outbox_next_due'
    ] LOOP
        EXECUTE format(
            'ALTER FUNCTION %s SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off '
            'SET plan_cache_mode = force_generic_plan', _function);
    END LOOP;
END
$$;
