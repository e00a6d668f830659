-- oldest-compatible: 1

-- Policies, pauses and the like, in layouts that storage-core owns.
CREATE TABLE outbox_records (
    key BLOB PRIMARY KEY,
    expires_at INTEGER,
    value BLOB NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX outbox_records_by_expiry ON outbox_records (expires_at) WHERE expires_at IS NOT NULL;

-- The index outbox_jobs_by_turn is part of this format too. The store makes it with the first policy
-- or pause that goes by group, since it costs a page write for each claimed job that has a group.

-- What became of jobs. storage-core owns the layout of `data`.
CREATE TABLE outbox_history (
    id BLOB NOT NULL,
    -- 0 while the job is in the queue, and `at` is then its due time.
    outcome INTEGER NOT NULL,
    at INTEGER NOT NULL,
    name TEXT NOT NULL,
    job_group TEXT,
    data BLOB NOT NULL
) STRICT;

CREATE UNIQUE INDEX outbox_history_by_id ON outbox_history (id);
CREATE INDEX outbox_history_by_time ON outbox_history (outcome, at, id);
CREATE INDEX outbox_history_by_name ON outbox_history (name, outcome, at, id);
CREATE INDEX outbox_history_by_group ON outbox_history (job_group, outcome, at, id)
WHERE job_group IS NOT NULL;
CREATE INDEX outbox_history_by_both ON outbox_history (name, job_group, outcome, at, id)
WHERE job_group IS NOT NULL;

-- Run times are in microseconds.
CREATE TABLE outbox_tallies (
    name TEXT NOT NULL,
    minute INTEGER NOT NULL,
    done INTEGER NOT NULL,
    dead INTEGER NOT NULL,
    cancelled INTEGER NOT NULL,
    expired INTEGER NOT NULL,
    retried INTEGER NOT NULL,
    runs INTEGER NOT NULL,
    run_time INTEGER NOT NULL,
    longest_run INTEGER NOT NULL,
    PRIMARY KEY (name, minute)
) STRICT, WITHOUT ROWID;

-- Puts for callers that cannot run the store's own code. Each is an insert into a view that has no
-- rows, so one statement does all of it or nothing. This must run on SQLite 3.37, where an error's
-- text is a constant and no function makes a byte from a number.

-- A job that is within every limit, from `outbox_put` or from a driver's adapter. Released adapters
-- name these columns, so a later format may only add more.
CREATE VIEW outbox_checked_put (
    -- 'job' or 'page'. Any other text stores nothing, and tells an adapter why.
    stores,
    -- The head of the id is `seq`, but at most the last head in the millisecond of the put.
    seq, last_head, nonce,
    name, version, priority, due, ordering_key, job_group, headers, payload,
    space, key, fingerprint,
    -- The place of a job in its batch, or of a page in its event.
    number,
    -- What is stored under the key already. RETURNING can give an adapter only columns of the view.
    known_head, known_nonce, known_fingerprint
) AS SELECT
    NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
    NULL, NULL, NULL
WHERE 0;

CREATE TRIGGER outbox_checked_put_job INSTEAD OF INSERT ON outbox_checked_put
WHEN NEW.stores = 'job'
BEGIN
    INSERT INTO outbox_jobs (
        seq, id_head, id_nonce, name, version, lane, ready_at, token, priority, due, attempts,
        lapses, ordering_key, job_group, headers, payload
    ) VALUES (
        NEW.seq, CASE WHEN NEW.seq > NEW.last_head THEN NEW.last_head END, NEW.nonce,
        NEW.name, NEW.version,
        CASE
            WHEN NEW.ordering_key IS NOT NULL AND EXISTS (
                SELECT 1 FROM outbox_jobs INDEXED BY outbox_jobs_by_key
                WHERE ordering_key = NEW.ordering_key)
            THEN 14
            ELSE 10 + NEW.priority
        END,
        NEW.due, -9223372036854775807, NEW.priority, NEW.due, 0, 0, NEW.ordering_key,
        NEW.job_group, NEW.headers, NEW.payload
    );
END;

CREATE TRIGGER outbox_checked_put_key INSTEAD OF INSERT ON outbox_checked_put
WHEN NEW.key IS NOT NULL AND NEW.stores = 'job'
BEGIN
    INSERT INTO outbox_keys (space, key, job_head, job_nonce, fingerprint)
    VALUES (NEW.space, NEW.key, min(NEW.seq, NEW.last_head), NEW.nonce, NEW.fingerprint);
END;

CREATE TRIGGER outbox_checked_put_page INSTEAD OF INSERT ON outbox_checked_put
WHEN NEW.stores = 'page'
BEGIN
    INSERT INTO outbox_pages (job_head, job_nonce, number, page)
    VALUES (min(NEW.seq, NEW.last_head), NEW.nonce, NEW.number, NEW.payload);
END;

-- The public way to put a job. Its columns never change.
CREATE VIEW outbox_put (
    name, payload, payload_bytes, schema_version, priority, delay_ms, due_at_ms, unique_key,
    ordering_key, group_name, headers
) AS SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL WHERE 0;

-- It is one trigger because SQLite runs several in no set order. A number may come as text or as a
-- float, as some drivers bind it, and a text may come as an integer, as PostgreSQL allows.
CREATE TRIGGER outbox_put_job INSTEAD OF INSERT ON outbox_put
BEGIN
    SELECT CASE
        WHEN CAST('a' AS BLOB) <> x'61' THEN RAISE(ABORT,
            'outbox_put needs a database whose encoding is UTF-8; convert it, or put from Rust')
        WHEN NEW.name IS NULL THEN RAISE(ABORT,
            'outbox_put.name is missing; give 1 to 255 bytes of text')
        WHEN NEW.name = 'outbox.fanout' THEN RAISE(ABORT,
            'outbox_put.name "outbox.fanout" is reserved for fan-out; use another')
        WHEN (NEW.payload IS NULL) = (NEW.payload_bytes IS NULL) THEN RAISE(ABORT,
            'outbox_put needs exactly one of payload and payload_bytes')
        WHEN NEW.payload IS NOT NULL AND (typeof(NEW.payload) IN ('blob', 'real')
            OR length(CAST(NEW.payload AS BLOB)) > 16777216) THEN RAISE(ABORT,
            'outbox_put.payload must be text of at most 16777216 bytes; a blob goes in payload_bytes')
        WHEN NEW.payload_bytes IS NOT NULL AND (typeof(NEW.payload_bytes) <> 'blob'
            OR length(NEW.payload_bytes) > 16777216) THEN RAISE(ABORT,
            'outbox_put.payload_bytes must be a blob of at most 16777216 bytes; text goes in payload')
        WHEN NEW.schema_version IS NOT NULL
            AND (CAST(NEW.schema_version AS INTEGER) <> NEW.schema_version
                OR CAST(NEW.schema_version AS INTEGER) NOT BETWEEN 1 AND 4294967295) THEN RAISE(ABORT,
            'outbox_put.schema_version must be a whole number from 1 to 4294967295')
        WHEN NEW.priority <> 'high' AND NEW.priority <> 'normal' AND NEW.priority <> 'low'
            THEN RAISE(ABORT, 'outbox_put.priority must be high, normal or low')
        WHEN NEW.delay_ms IS NOT NULL AND NEW.due_at_ms IS NOT NULL THEN RAISE(ABORT,
            'outbox_put takes at most one of delay_ms and due_at_ms')
        WHEN NEW.delay_ms IS NOT NULL AND (CAST(NEW.delay_ms AS INTEGER) <> NEW.delay_ms
            OR CAST(NEW.delay_ms AS INTEGER)
                NOT BETWEEN 0 AND 253402300799999 - 1000 * strftime('%s', 'now') - 999) THEN RAISE(ABORT,
            'outbox_put.delay_ms must be a whole number from 0, and end by the year 9999')
        WHEN NEW.due_at_ms IS NOT NULL AND (CAST(NEW.due_at_ms AS INTEGER) <> NEW.due_at_ms
            OR CAST(NEW.due_at_ms AS INTEGER) NOT BETWEEN 0 AND 253402300799999) THEN RAISE(ABORT,
            'outbox_put.due_at_ms must be a whole number from 0 to 253402300799999')
        WHEN NEW.headers IS NULL THEN NULL
        WHEN length(CAST(NEW.headers AS BLOB)) > 1048576 THEN RAISE(ABORT,
            'outbox_put.headers must have at most 1048576 bytes of JSON, and 65536 of names and values')
        WHEN CASE
            WHEN typeof(NEW.headers) <> 'text' OR instr(CAST(NEW.headers AS BLOB), x'00') THEN 1
            WHEN NOT json_valid(NEW.headers) THEN 1
            ELSE json_type(NEW.headers) <> 'object'
        END THEN RAISE(ABORT, 'outbox_put.headers must be the text of a JSON object of strings')
        ELSE (
            SELECT CASE
                WHEN max(type <> 'text') THEN RAISE(ABORT,
                    'outbox_put.headers must be the text of a JSON object of strings')
                WHEN sum(length(CAST(key || value AS BLOB))) > 65536 THEN RAISE(ABORT,
                    'outbox_put.headers must have at most 65536 bytes of names and values')
            END
            FROM (
                -- Of a name that is given twice, the last value counts. Older versions end a JSON
                -- string at a NUL, so another control character stands for it.
                SELECT key, value, type, max(id)
                FROM json_each(replace(replace(NEW.headers, '\\', '\u005c'), '\u0000', '\u0001'))
                GROUP BY key
            )
        )
    END;

    SELECT CASE field
        WHEN 'name' THEN RAISE(ABORT,
            'outbox_put.name must be 1 to 255 bytes of UTF-8 text without control characters')
        WHEN 'unique_key' THEN RAISE(ABORT,
            'outbox_put.unique_key must be 1 to 1024 bytes of UTF-8 text without control characters')
        WHEN 'ordering_key' THEN RAISE(ABORT,
            'outbox_put.ordering_key must be 1 to 1024 bytes of UTF-8 text without control characters')
        WHEN 'group_name' THEN RAISE(ABORT,
            'outbox_put.group_name must be 1 to 1024 bytes of UTF-8 text without control characters')
        ELSE RAISE(ABORT,
            'outbox_put.headers must be UTF-8 text, and have no name that is empty or has a control character')
    END
    FROM (
        SELECT 'name' AS field, NEW.name AS value, 255 AS most_bytes
        UNION ALL SELECT 'unique_key', NEW.unique_key, 1024 WHERE NEW.unique_key IS NOT NULL
        UNION ALL SELECT 'ordering_key', NEW.ordering_key, 1024 WHERE NEW.ordering_key IS NOT NULL
        UNION ALL SELECT 'group_name', NEW.group_name, 1024 WHERE NEW.group_name IS NOT NULL
        UNION ALL SELECT part, iif(part = 'header name', key, value), 65536
            FROM (
                SELECT key, value, max(id)
                FROM json_each(replace(replace(NEW.headers, '\\', '\u005c'), '\u0000', '\u0001'))
                GROUP BY key
            ), (SELECT 'header name' AS part UNION ALL SELECT 'header value')
            WHERE NEW.headers IS NOT NULL AND (part = 'header name' OR value <> '')
        -- This keeps the test below from being copied into each part above.
        LIMIT -1
    )
    WHERE typeof(value) IN ('blob', 'real')
        OR length(CAST(value AS BLOB)) NOT BETWEEN 1 AND most_bytes
        OR instr(CAST(value AS BLOB), x'00')
        OR value GLOB '*[^ -~]*' AND (
            field <> 'header value'
                AND value GLOB '*[' || char(1) || '-' || char(31, 127) || '-' || char(159) || ']*'
            -- Halves the text down to characters. One is valid if it encodes to its own bytes, or
            -- is one of two that SQLite cannot decode.
            OR EXISTS (
                WITH RECURSIVE parts (part) AS (
                    SELECT value
                    UNION SELECT substr(part, 1, length(part) / 2) FROM parts WHERE length(part) > 1
                    UNION SELECT substr(part, length(part) / 2 + 1) FROM parts WHERE length(part) > 1)
                SELECT 1 FROM parts
                WHERE length(part) = 1 AND part NOT IN (char(unicode(part)), char(65534), char(65535))));

    INSERT INTO outbox_checked_put (
        stores, seq, last_head, nonce, name, version, priority, due, ordering_key, job_group,
        payload, space, key, fingerprint, headers
    ) VALUES (
        CASE
            WHEN NEW.unique_key IS NOT NULL AND EXISTS (
                SELECT 1 FROM outbox_keys WHERE space = 0 AND key = CAST(NEW.unique_key AS TEXT))
            THEN 'nothing'
            ELSE 'job'
        END,
        -- The Unix time in milliseconds. 'now' stands still for a whole statement.
        max(coalesce((SELECT max(seq) FROM outbox_jobs), 0) + 1,
            CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER) << 15),
        CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER) << 15 | 32767,
        random() & 576460752303423487,
        CAST(NEW.name AS TEXT),
        coalesce(CAST(NEW.schema_version AS INTEGER), 1),
        CASE NEW.priority WHEN 'high' THEN 1 WHEN 'low' THEN 3 ELSE 2 END,
        coalesce(CAST(NEW.due_at_ms AS INTEGER),
            CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER)
                + coalesce(CAST(NEW.delay_ms AS INTEGER), 0)),
        CAST(NEW.ordering_key AS TEXT),
        CAST(NEW.group_name AS TEXT),
        coalesce(NEW.payload_bytes, CAST(NEW.payload AS BLOB)),
        -- SQL has no SHA-256 here. This fingerprint says that the content is not known.
        0, CAST(NEW.unique_key AS TEXT), x'00',
        -- Each name and value, after its length in four bytes, in the order of the names.
        CASE WHEN NEW.headers IS NOT NULL THEN (
            SELECT CAST(group_concat(
                x'00' || substr(bytes, (size >> 16) + 1, 1)
                    || substr(bytes, (size >> 8 & 255) + 1, 1)
                    || substr(bytes, (size & 255) + 1, 1) || part, '') AS BLOB)
            FROM (
                SELECT part, length(CAST(part AS BLOB)) AS size, CAST(
                    x'000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f'
                    || x'202122232425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3f'
                    || x'404142434445464748494a4b4c4d4e4f505152535455565758595a5b5c5d5e5f'
                    || x'606162636465666768696a6b6c6d6e6f707172737475767778797a7b7c7d7e7f'
                    || x'808182838485868788898a8b8c8d8e8f909192939495969798999a9b9c9d9e9f'
                    || x'a0a1a2a3a4a5a6a7a8a9aaabacadaeafb0b1b2b3b4b5b6b7b8b9babbbcbdbebf'
                    || x'c0c1c2c3c4c5c6c7c8c9cacbcccdcecfd0d1d2d3d4d5d6d7d8d9dadbdcdddedf'
                    || x'e0e1e2e3e4e5e6e7e8e9eaebecedeeeff0f1f2f3f4f5f6f7f8f9fafbfcfdfeff' AS BLOB
                ) AS bytes
                FROM (
                    -- A NUL crosses the JSON parser as the characters 1 and 3, and a 1 as 1 and 2.
                    SELECT key, is_value, replace(replace(iif(is_value, value, key),
                        char(1, 3), char(0)), char(1, 2), char(1)) AS part
                    FROM (
                        SELECT key, value, max(id)
                        FROM json_each(replace(replace(replace(NEW.headers,
                            '\\', '\u005c'), '\u0001', '\u0001\u0002'), '\u0000', '\u0001\u0003'))
                        GROUP BY key
                    ), (SELECT 0 AS is_value UNION ALL SELECT 1)
                )
                ORDER BY key, is_value
            )
        ) END
    );
END;
