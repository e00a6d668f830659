-- A row of outbox_unplaced is a note that an ordering key may lack a head. A note about a new job
-- has that job's kind, and only claims for that kind read it. Other notes have the empty name, and
-- every claim reads them. `at` is the server's time, or the job's due time if that is later.
ALTER TABLE outbox_unplaced
    ADD COLUMN name text COLLATE "C" NOT NULL DEFAULT '',
    ADD COLUMN version bigint NOT NULL DEFAULT 0,
    ADD COLUMN at bigint NOT NULL DEFAULT 0;
ALTER TABLE outbox_unplaced ALTER COLUMN at SET DEFAULT outbox_read_clock(NULL);
CREATE INDEX outbox_unplaced_by_kind ON outbox_unplaced (name, version, at, id);

-- Jobs that one statement has added to a lane with a due time in the past; see places.sql. They are
-- in line, and a 101st stands for all the rest. `at` is the server's time. Workers delete the rows
-- after a minute.
CREATE TABLE outbox_arrivals (
    at bigint NOT NULL,
    version bigint NOT NULL,
    priority smallint NOT NULL,
    name text COLLATE "C" NOT NULL,
    dues bigint[] NOT NULL,
    seqs bigint[] NOT NULL
) WITH (
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    vacuum_truncate = false
);
CREATE INDEX outbox_arrivals_by_time ON outbox_arrivals (at);
-- A table with no key needs this to allow deletes, if the database publishes all its tables.
ALTER TABLE outbox_arrivals REPLICA IDENTITY FULL;

-- Stops a caller that was written for this format once a later one has excluded it.
CREATE FUNCTION outbox_check_format() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- A role that only puts on its own connections has never had to read the ledger.
    IF has_table_privilege('outbox_migrations', 'SELECT') THEN
        PERFORM FROM outbox_migrations WHERE version > 2 AND oldest_compatible > 2;
        IF FOUND THEN
            RAISE 'it has been migrated past format 2' USING ERRCODE = 'OB001';
        END IF;
    END IF;
END
$$;
