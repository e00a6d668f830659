CREATE TABLE outbox_migrations (
    version bigint PRIMARY KEY,
    -- The oldest version of the code that can still use the schema.
    oldest_compatible bigint NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now()
);
