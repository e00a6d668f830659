//! The SQL of a put on SQLite. `?1` is the injected time, or null for SQLite's own.

use std::sync::LazyLock;

/// The Unix time in milliseconds. SQLite reads its clock once it has the write lock, and then keeps
/// it for the statement.
const NOW: &str = "coalesce(?1, CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER))";

static NEXT_SEQ: LazyLock<String> = LazyLock::new(|| {
    format!("max(coalesce((SELECT max(seq) FROM outbox_jobs), 0) + 1, {NOW} << 15)")
});

/// One job without a unique key. It has no trigger, `SELECT` or `RETURNING`, each of which costs
/// more than the insert itself, so the new rowid is all that it can tell.
///
/// It stores nothing if that would not be the head of the job's id, as when the clock is behind, or
/// if the format is another: `OR IGNORE` skips a row whose nonce is null.
pub(super) static PUT_ONE: LazyLock<String> = LazyLock::new(|| {
    let next_seq = &*NEXT_SEQ;
    format!(
        "INSERT OR IGNORE INTO outbox_jobs (
            seq, id_nonce, name, version, lane, ready_at, token, priority, due, attempts, lapses,
            ordering_key, job_group, headers, payload
        ) VALUES ({next_seq},
            iif({next_seq} >> 15 = {NOW}
                AND (SELECT max(version) >= 2 AND max(oldest_compatible) <= 2 FROM outbox_migrations),
                ?2, NULL),
            ?3, ?4,
            iif(?8 IS NOT NULL AND EXISTS (
                SELECT 1 FROM outbox_jobs INDEXED BY outbox_jobs_by_key WHERE ordering_key = ?8), 14, 10 + ?5),
            coalesce(?6, min({NOW} + ?7, 253402300799999)), -9223372036854775807, ?5,
            coalesce(?6, min({NOW} + ?7, 253402300799999)), 0, 0, ?8, ?9, ?10, ?11)"
    )
});

/// Any jobs and pages. `?2` has a JSON array for each, and their bytes are all in `?3`. A page has
/// its job's key, so that it is stored only if the job is, and no name.
pub(super) static PUT_MANY: LazyLock<String> = LazyLock::new(|| {
    let next_seq = &*NEXT_SEQ;
    format!(
        "WITH listed AS MATERIALIZED (
            SELECT json_extract(value, '$[0]') AS stores, json_extract(value, '$[1]') AS number,
                json_extract(value, '$[2]') AS nonce, json_extract(value, '$[3]') AS name,
                json_extract(value, '$[4]') AS version, json_extract(value, '$[5]') AS priority,
                json_extract(value, '$[6]') AS instant, json_extract(value, '$[7]') AS delay,
                json_extract(value, '$[8]') AS ordering_key, json_extract(value, '$[9]') AS job_group,
                json_extract(value, '$[10]') AS space, json_extract(value, '$[11]') AS key,
                json_extract(value, '$[12]') AS start, json_extract(value, '$[13]') AS fingerprint_bytes,
                json_extract(value, '$[14]') AS header_bytes, json_extract(value, '$[15]') AS payload_bytes,
                json_each.key AS place
            FROM json_each(?2)
        ), put AS MATERIALIZED (
            SELECT listed.*, substr(?3, start, fingerprint_bytes) AS fingerprint,
                job_head, job_nonce, known.fingerprint AS known_fingerprint
            FROM listed LEFT JOIN outbox_keys AS known USING (space, key)
        )
        INSERT INTO outbox_checked_put (
            stores, seq, last_head, nonce, name, version, priority, due, ordering_key, job_group,
            headers, payload, space, key, fingerprint, number, known_head, known_nonce, known_fingerprint
        ) SELECT
            CASE
                WHEN EXISTS (SELECT 1 FROM outbox_migrations WHERE oldest_compatible > 2) THEN 'too new'
                WHEN EXISTS (
                    SELECT 1 FROM put WHERE iif(job_head IS NULL,
                        stores = 'conflict', known_fingerprint NOT IN (fingerprint, x'00')))
                THEN 'conflict'
                WHEN job_head IS NOT NULL THEN 'repeat'
                ELSE stores
            END,
            {next_seq} + iif(stores = 'page', 0, number), {NOW} << 15 | 32767,
            nonce, name, version, priority, coalesce(instant, min({NOW} + delay, 253402300799999)),
            ordering_key, job_group,
            nullif(substr(?3, start + fingerprint_bytes, header_bytes), x''),
            substr(?3, start + fingerprint_bytes + header_bytes, payload_bytes),
            space, key, fingerprint, number, job_head, job_nonce, known_fingerprint
        FROM put ORDER BY place
        RETURNING stores = 'too new', iif(name IS NULL, NULL, number), min(seq, last_head),
            known_head, known_nonce, known_fingerprint"
    )
});
