//! Every statement of the outbox.
//!
//! Each names its index, so that no statistics can change its plan. That is why a run of jobs is
//! changed through the lane index: a range of rowids becomes a scan once `ANALYZE` has seen the
//! queue nearly empty. `OR FAIL` spares SQLite a statement journal; a failed call is undone as a
//! whole anyway.
//!
//! A lane is the part of the index that holds one kind's jobs in one state: lane 10 is leased, 11
//! to 13 wait by priority, and 14 is blocked.

use storage_core::Prefix;

/// How many rows the statements in `Sql::insert` and `Sql::save_history` each take.
pub(super) const INSERT_SIZES: [usize; 3] = [64, 8, 1];

const FRAGMENTS: &[(&str, &str)] = &[
    // The columns that `rows::read_job` reads, less the id.
    (
        "{job}",
        "name, version, priority, due, attempts, lapses, ordering_key, job_group, last_error, headers, payload",
    ),
    // The same with no payload.
    (
        "{job_alone}",
        "name, version, priority, due, attempts, lapses, ordering_key, job_group, last_error, headers, NULL",
    ),
    // The columns that `Candidate` reads. A large payload is fetched only if it is taken.
    (
        "{candidate}",
        "lane, ready_at, seq, id_nonce, attempts, length(payload), \
         CASE WHEN length(payload) <= 32768 THEN payload END, \
         lane = 10 OR lane <> priority + 10 OR due <> ready_at OR lapses <> 0 \
             OR coalesce(id_head, ordering_key, job_group, last_error, headers) IS NOT NULL, \
         id_head, priority, due, lapses, ordering_key, job_group, last_error, headers, token",
    ),
    (
        "{of_kind}",
        "outbox_jobs INDEXED BY outbox_jobs_by_lane WHERE name = ?1 AND version = ?2",
    ),
    (
        "{same_lane}",
        "outbox_jobs INDEXED BY outbox_jobs_by_lane \
         WHERE name = first.name AND version = first.version AND lane = first.lane",
    ),
    // The leased jobs that have the kind and the lease's end of job `?1`.
    (
        "{leased_with}",
        "outbox_jobs INDEXED BY outbox_jobs_by_lane WHERE lane = 10 \
         AND (name, version, ready_at) = (SELECT name, version, ready_at FROM outbox_jobs WHERE seq = ?1)",
    ),
    // 0 for a paused name, and otherwise 1. A range's last lane is multiplied by it, which empties
    // the range. As a condition of its own, it would be tested on every job of the kind.
    (
        "{unpaused}",
        "(NOT EXISTS (SELECT 1 FROM outbox_paused WHERE name = ?1))",
    ),
    // A job that leaves no ordering key to free and no pages to drop, and whose seq is in its id.
    (
        "{plain}",
        "id_head IS NULL AND ordering_key IS NULL AND name <> 'outbox.fanout'",
    ),
    // The columns that `groups::read_waiting` reads.
    (
        "{waiting}",
        "ready_at, seq, job_group, coalesce(id_head, seq), id_nonce, length(payload)",
    ),
    // The index can be used only if its own condition is repeated.
    (
        "{by_turn}",
        "outbox_jobs INDEXED BY outbox_jobs_by_turn \
         WHERE name = ?1 AND version = ?2 AND lane = ?3 AND lane > 10 AND lane < 14",
    ),
    ("{own_lane}", "10 + max(1, min(3, priority))"),
    ("{no_token}", "-9223372036854775807"),
    (
        "{matches}",
        "(?1 IS NULL OR name = ?1) AND (?2 IS NULL OR version = ?2) \
         AND (?3 IS NULL OR job_group = ?3) AND (?4 IS NULL OR ordering_key = ?4)",
    ),
    // A range of the keys of one space, by their jobs' ids.
    (
        "{keys}",
        "outbox_keys AS k INDEXED BY outbox_keys_by_age \
         WHERE space = ?1 AND (job_head, job_nonce) >= (?2, ?3) AND (job_head, job_nonce) < (?4, ?5)",
    ),
    // The job of the key `k` is neither queued nor dead.
    (
        "{job_is_gone}",
        "NOT EXISTS (SELECT 1 FROM outbox_jobs \
             WHERE seq = k.job_head AND id_nonce = k.job_nonce AND id_head IS NULL) \
         AND NOT EXISTS (SELECT 1 FROM outbox_jobs INDEXED BY outbox_jobs_by_id \
             WHERE id_head = k.job_head AND id_nonce = k.job_nonce) \
         AND NOT EXISTS (SELECT 1 FROM outbox_dead INDEXED BY outbox_dead_by_job \
             WHERE job_head = k.job_head AND job_nonce = k.job_nonce)",
    ),
    (
        "{in_state}",
        "iif(ready_at = {stopped}, 14, lane) BETWEEN ?5 AND ?6 AND ready_at BETWEEN ?7 AND ?8",
    ),
    ("{stopped}", "253402300800000"),
];

fn expand(prefix: &Prefix, sql: &str) -> String {
    let sql = FRAGMENTS
        .iter()
        .fold(sql.to_owned(), |sql, (name, text)| sql.replace(name, text));
    // Diesel copies and hashes the text on every call, so it is kept short.
    prefix.apply(&sql.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Jobs that differ only in their seq (counting up from `?1`), nonce and payload.
fn insert(jobs: usize) -> String {
    let into =
        "INSERT OR FAIL INTO outbox_jobs (seq, id_head, id_nonce, lane, ready_at, token, {job})";
    let row = |seq: &str, nonce: &str, payload: &str| {
        format!(
            "{seq}, ?2, {nonce}, ?3, ?4, {{no_token}}, ?5, ?6, ?7, ?4, 0, 0, ?8, ?9, NULL, ?10, {payload}"
        )
    };
    if jobs == 1 {
        return format!("{into} VALUES ({})", row("?1", "?11", "?12"));
    }
    let values: Vec<_> = (0..jobs).map(|index| format!("({index},?,?)")).collect();
    let columns = row("?1 + column1", "column2", "column3");
    format!("{into} SELECT {columns} FROM (VALUES {})", values.join(","))
}

/// A page of the jobs whose seq is the head of their id, found through `access`.
fn list(access: &str) -> String {
    format!(
        "SELECT lane, ready_at, token, seq, id_nonce, {{job}} FROM outbox_jobs {access}
         AND id_head IS NULL AND {{matches}} AND {{in_state}}
         AND seq BETWEEN ?12 AND ?9 AND (seq < ?9 OR id_nonce < ?10)
         ORDER BY seq DESC LIMIT ?11"
    )
}

/// The jobs that `source` gives from the place `(?4, ?5)` through the due time `?6`. SQLite cannot
/// seek by a row value that ends in the rowid, so the rest of the first millisecond is read apart.
fn probe(source: &str) -> String {
    format!(
        "SELECT {{waiting}} FROM {source} AND ready_at = ?4 AND seq >= ?5
         UNION ALL SELECT {{waiting}} FROM {source} AND ready_at > ?4 AND ready_at <= ?6
         ORDER BY ready_at, seq"
    )
}

/// Rows of history that differ only in their id, group and data.
fn save_history(rows: usize) -> String {
    format!(
        "INSERT OR FAIL INTO outbox_history (outcome, at, name, id, job_group, data)
         SELECT ?1, ?2, ?3, * FROM (VALUES {}) WHERE true
         ON CONFLICT (id) DO UPDATE SET outcome = ?1, at = ?2, data = excluded.data",
        vec!["(?,?,?)"; rows].join(",")
    )
}

/// The last rows of history with one outcome, found through `access`.
fn scan_history(access: &str) -> String {
    format!(
        "SELECT at, id, length(data) FROM outbox_history INDEXED BY {access}
         outcome = ?3 AND (at, id) < (?4, ?5) ORDER BY at DESC, id DESC LIMIT ?6"
    )
}

/// Each name in `table`, at one seek for each.
fn names_in(table: &str) -> String {
    format!(
        "SELECT * FROM (
             WITH RECURSIVE found (name) AS (
                 SELECT min(name) FROM {table}
                 UNION ALL SELECT (SELECT min(name) FROM {table} WHERE name > found.name)
                 FROM found WHERE name IS NOT NULL)
             SELECT name FROM found WHERE name IS NOT NULL)"
    )
}

macro_rules! statements {
    ($($name:ident: $sql:expr,)*) => {
        pub(super) struct Sql {
            pub(super) insert: [String; INSERT_SIZES.len()],
            pub(super) save_history: [String; INSERT_SIZES.len()],
            $(pub(super) $name: String,)*
        }

        impl Sql {
            pub(super) fn new(prefix: &Prefix) -> Self {
                Self {
                    insert: INSERT_SIZES.map(|jobs| expand(prefix, &insert(jobs))),
                    save_history: INSERT_SIZES.map(|rows| expand(prefix, &save_history(rows))),
                    $($name: expand(prefix, &$sql),)*
                }
            }

            #[cfg(test)]
            pub(super) fn all(&self) -> Vec<(&'static str, &str)> {
                vec![$((stringify!($name), &self.$name),)*]
            }
        }
    };
}

statements! {
    is_too_new: "SELECT 1 FROM outbox_migrations WHERE oldest_compatible > ?1",
    has_format: "SELECT 1 FROM outbox_migrations WHERE version = ?1",
    write_nothing: "DELETE FROM outbox_paused WHERE 0",
    identity: "SELECT id FROM outbox_identity",

    last_seq: "SELECT max(seq) FROM outbox_jobs",
    has_ordering_key: "SELECT 1 FROM outbox_jobs INDEXED BY outbox_jobs_by_key WHERE ordering_key = ?1",
    find_key: "SELECT job_head, job_nonce, fingerprint FROM outbox_keys WHERE space = ?1 AND key = ?2",
    insert_key: "INSERT OR FAIL INTO outbox_keys (space, key, job_head, job_nonce, fingerprint)
                 VALUES (?1, ?2, ?3, ?4, ?5)",
    insert_page: "INSERT OR FAIL INTO outbox_pages (job_head, job_nonce, number, page) VALUES (?1, ?2, ?3, ?4)",
    first_page: "SELECT rowid, page FROM outbox_pages INDEXED BY outbox_pages_by_job
                 WHERE job_head = ?1 AND job_nonce = ?2 ORDER BY number",
    delete_page: "DELETE FROM outbox_pages WHERE rowid = ?1",
    delete_pages: "DELETE FROM outbox_pages INDEXED BY outbox_pages_by_job WHERE job_head = ?1 AND job_nonce = ?2",

    line: "SELECT {candidate} FROM {of_kind} AND lane BETWEEN ?3 AND ?4 * {unpaused}
           ORDER BY lane, ready_at, seq",
    lapsed_since: "SELECT ready_at, priority, due, seq FROM {of_kind}
                   AND lane = 10 AND ready_at > ?3 AND ready_at <= ?4",
    still_lapsed: "SELECT {candidate} FROM outbox_jobs
                   WHERE seq = ?6 AND name = ?1 AND version = ?2
                       AND lane = 10 AND ready_at <= ?3 AND priority = ?4 AND due = ?5",
    payload: "SELECT payload FROM outbox_jobs WHERE seq = ?1",
    lease: "UPDATE OR FAIL outbox_jobs
            SET attempts = attempts + (lane <> 10), lapses = lapses + (lane = 10),
                lane = 10, ready_at = ?2, token = ?3
            WHERE seq = ?1",
    lease_run: "UPDATE OR FAIL outbox_jobs INDEXED BY outbox_jobs_by_lane
                SET attempts = attempts + 1, lane = 10, ready_at = ?7, token = ?8
                WHERE name = ?1 AND version = ?2 AND lane = ?3 AND ready_at = ?4 AND seq BETWEEN ?5 AND ?6",
    lease_span: "UPDATE OR FAIL outbox_jobs INDEXED BY outbox_jobs_by_lane
                 SET attempts = attempts + 1, lane = 10, ready_at = ?6, token = ?7
                 WHERE name = ?1 AND version = ?2 AND lane = ?3 AND ready_at BETWEEN ?4 AND ?5",

    locate: "SELECT seq, lane, ready_at, token FROM outbox_jobs
                 WHERE seq = ?1 AND id_nonce = ?2 AND id_head IS NULL
             UNION ALL SELECT seq, lane, ready_at, token FROM outbox_jobs INDEXED BY outbox_jobs_by_id
                 WHERE id_head = ?1 AND id_nonce = ?2",
    extend: "UPDATE OR FAIL outbox_jobs SET ready_at = ?2 WHERE seq = ?1 AND ready_at < ?2",
    finish_plain: "DELETE FROM outbox_jobs WHERE seq = ?1 AND id_nonce = ?2 AND token = ?3 AND {plain}",
    // The nonce is NULL if the job cannot be deleted as part of a run.
    held_run: "SELECT seq, CASE WHEN token = ?2 AND {plain} THEN id_nonce END FROM {leased_with}
               AND seq >= ?1 ORDER BY seq",
    delete_run: "DELETE FROM {leased_with} AND seq BETWEEN ?1 AND ?2",
    delete: "DELETE FROM outbox_jobs WHERE seq = ?1",
    retry: "UPDATE OR FAIL outbox_jobs
            SET lane = {own_lane}, token = {no_token}, ready_at = ?2, due = ?2, lapses = 0, last_error = ?3
            WHERE seq = ?1",
    defer: "UPDATE OR FAIL outbox_jobs
            SET lane = {own_lane}, token = {no_token}, ready_at = ?2, due = ?2, lapses = 0,
                attempts = max(attempts - 1, 0)
            WHERE seq = ?1",
    release: "UPDATE OR FAIL outbox_jobs
              SET lane = {own_lane}, token = {no_token}, ready_at = due, attempts = max(attempts - 1, 0)
              WHERE seq = ?1",
    unblock_next: "UPDATE OR FAIL outbox_jobs SET lane = {own_lane} WHERE seq = (
                       SELECT seq FROM outbox_jobs INDEXED BY outbox_jobs_by_key
                       WHERE ordering_key = (SELECT ordering_key FROM outbox_jobs WHERE seq = ?1 AND lane <> 14)
                           AND seq > ?1
                       ORDER BY seq LIMIT 1)",

    probe_line: probe("{of_kind} AND lane = ?3"),
    // Each group's own line. A job leaves it when it is leased, so its end does not touch it again.
    index_groups: "CREATE INDEX IF NOT EXISTS outbox_jobs_by_turn
                   ON outbox_jobs (name, version, lane, job_group, ready_at)
                   WHERE job_group IS NOT NULL AND lane > 10 AND lane < 14",
    // From the end, as the index is likely among the last things that were made.
    has_group_index: "SELECT 1 FROM sqlite_master WHERE name = 'outbox_jobs_by_turn' COLLATE NOCASE
                      ORDER BY rowid DESC",
    scan_group: probe("{of_kind} AND lane = ?3 AND job_group = ?7"),
    scan_next_group: "SELECT {waiting} FROM {of_kind} AND lane = ?3 AND job_group > ?4
                      ORDER BY job_group, ready_at, seq LIMIT 1",
    probe_group: probe("{by_turn} AND job_group = ?7"),
    probe_next_group: "SELECT {waiting} FROM {by_turn} AND job_group > ?4 ORDER BY job_group, ready_at, seq",
    probe_key: "SELECT {waiting} FROM outbox_jobs WHERE name = ?1 AND version = ?2 AND lane = ?3 AND seq = (
                    SELECT min(seq) FROM outbox_jobs INDEXED BY outbox_jobs_by_key WHERE ordering_key = ?4)",
    slots: "SELECT job_group, ready_at FROM {of_kind} AND lane = 10 AND ready_at > ?3",
    first_lease_end: "SELECT min(ready_at) FROM {of_kind} AND lane = 10",
    is_paused: "SELECT 1 FROM outbox_paused WHERE name = ?1",
    lapsed_jobs: "SELECT due, seq, job_group, coalesce(id_head, seq), id_nonce, length(payload), priority,
                      token, ready_at
                  FROM {of_kind} AND lane = 10 AND ready_at <= ?3",
    end_lapsed: "UPDATE OR FAIL outbox_jobs
                 SET lane = {own_lane}, token = {no_token}, ready_at = due,
                     attempts = max(attempts - 1, 0), lapses = min(lapses, 4294967294) + 1
                 WHERE seq = ?1",
    chosen: "SELECT name, version, {candidate} FROM outbox_jobs
                 WHERE seq = ?1 AND id_nonce = ?2 AND id_head IS NULL
             UNION ALL SELECT name, version, {candidate} FROM outbox_jobs INDEXED BY outbox_jobs_by_id
                 WHERE id_head = ?1 AND id_nonce = ?2",
    count_groups: "SELECT name, job_group, lane, ready_at, due FROM outbox_jobs
                   WHERE ?1 IS NULL OR name = ?1",
    count_dead_groups: "SELECT name, job_group, due FROM outbox_dead WHERE ?1 IS NULL OR name = ?1",

    find_job: "SELECT lane, ready_at, token, ?1, ?2, {job_alone} FROM outbox_jobs
                   WHERE seq = ?1 AND id_nonce = ?2 AND id_head IS NULL
               UNION ALL SELECT lane, ready_at, token, ?1, ?2, {job_alone}
                   FROM outbox_jobs INDEXED BY outbox_jobs_by_id WHERE id_head = ?1 AND id_nonce = ?2",
    is_dead: "SELECT 1 FROM outbox_dead INDEXED BY outbox_dead_by_job WHERE job_head = ?1 AND job_nonce = ?2",
    save: "UPDATE OR FAIL outbox_jobs
           SET lane = iif(lane = 14, 14, {own_lane}), token = {no_token}, ready_at = ?2, due = ?2, attempts = ?3,
               lapses = ?4, last_error = ?5, headers = ?6, payload = coalesce(?7, payload)
           WHERE seq = ?1",
    unblock: "UPDATE OR FAIL outbox_jobs SET lane = {own_lane}, ready_at = ?3, due = ?3, headers = ?4
              WHERE seq = ?1 AND id_nonce = ?2",
    join_key: "UPDATE OR FAIL outbox_jobs
               SET seq = ?2, id_head = coalesce(id_head, seq), ordering_key = ?3, lane = iif(?4, 14, lane)
               WHERE seq = ?1",
    stop: "UPDATE OR FAIL outbox_jobs SET ready_at = {stopped}, due = {stopped} WHERE seq = ?1",
    forget_key: "DELETE FROM outbox_keys WHERE space = ?1 AND key = ?2",

    record: "SELECT value FROM outbox_records WHERE key = ?1",
    records: "SELECT key, value, expires_at FROM outbox_records WHERE key >= ?1 AND key < ?2
              ORDER BY key LIMIT ?3",
    put_record: "INSERT OR REPLACE INTO outbox_records (key, value, expires_at) VALUES (?1, ?2, ?3)",
    delete_record: "DELETE FROM outbox_records WHERE key = ?1",
    expired_records: "SELECT key FROM outbox_records INDEXED BY outbox_records_by_expiry
                      WHERE expires_at <= ?1 ORDER BY expires_at LIMIT ?2",

    has_history: "SELECT 1 FROM outbox_history INDEXED BY outbox_history_by_id WHERE id BETWEEN ?1 AND ?2",
    history_row: "SELECT outcome, at, name, job_group, data FROM outbox_history INDEXED BY outbox_history_by_id
                  WHERE id = ?1",
    delete_history: "DELETE FROM outbox_history INDEXED BY outbox_history_by_id WHERE id = ?1 AND at = ?2",
    scan_history: scan_history("outbox_history_by_time WHERE"),
    scan_history_name: scan_history("outbox_history_by_name WHERE name = ?1 AND"),
    scan_history_group: scan_history("outbox_history_by_group WHERE job_group = ?2 AND"),
    scan_history_both: scan_history("outbox_history_by_both WHERE name = ?1 AND job_group = ?2 AND"),
    history_names: [names_in("outbox_history INDEXED BY outbox_history_by_name"), names_in("outbox_tallies")]
        .join(" UNION ALL "),
    tallies: "SELECT minute, done, dead, cancelled, expired, retried, runs, run_time, longest_run
              FROM outbox_tallies WHERE name = ?1 AND minute >= ?2 AND minute < ?3 ORDER BY minute LIMIT ?4",
    add_tally: "INSERT OR FAIL INTO outbox_tallies VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
                ON CONFLICT DO UPDATE SET done = done + ?3, dead = dead + ?4, cancelled = cancelled + ?5,
                    expired = expired + ?6, retried = retried + ?7, runs = runs + ?8,
                    run_time = run_time + ?9, longest_run = max(longest_run, ?10)",
    delete_tally: "DELETE FROM outbox_tallies WHERE name = ?1 AND minute = ?2",

    last_death: "SELECT max(head) FROM outbox_dead INDEXED BY outbox_dead_by_id WHERE head <= ?1",
    bury: "INSERT OR FAIL INTO outbox_dead (head, nonce, reason, job_head, job_nonce, {job})
           SELECT ?2, ?3, ?4, coalesce(id_head, seq), id_nonce, {job} FROM outbox_jobs WHERE seq = ?1",
    sweep: "SELECT rowid, head, nonce, job_head, job_nonce, {job_alone} FROM outbox_dead INDEXED BY outbox_dead_by_id
            WHERE {matches} AND (head, nonce) >= (?5, ?6) AND (head, nonce) < (?7, ?8)
            ORDER BY head, nonce LIMIT ?9",
    // The length of a blob is known without reading it.
    preview_dead: "SELECT head, nonce, CASE WHEN {matches} THEN
                       length(payload) + coalesce(length(headers), 0) + length(CAST(reason AS BLOB))
                       + coalesce(length(CAST(last_error AS BLOB)), 0)
                       + (SELECT coalesce(sum(length(page)), 0) FROM outbox_pages INDEXED BY outbox_pages_by_job
                          WHERE job_head = letter.job_head AND job_nonce = letter.job_nonce) END
                   FROM outbox_dead AS letter INDEXED BY outbox_dead_by_id
                   WHERE (head, nonce) >= (?5, ?6) AND (head, nonce) < (?7, ?8)
                   ORDER BY head, nonce LIMIT ?9",
    is_key_taken: "SELECT 1 FROM outbox_jobs INDEXED BY outbox_jobs_by_key
                   WHERE ordering_key = (SELECT ordering_key FROM outbox_dead WHERE rowid = ?1)",
    revive: "INSERT OR FAIL INTO outbox_jobs (seq, id_head, id_nonce, lane, ready_at, token, {job})
             SELECT ?2, job_head, job_nonce, CASE WHEN ?4 THEN 14 ELSE {own_lane} END, ?3, {no_token},
                 name, version, priority, ?3, 0, 0, ordering_key, job_group, NULL, headers, payload
             FROM outbox_dead WHERE rowid = ?1",
    delete_dead: "DELETE FROM outbox_dead WHERE rowid = ?1",

    run_now: "UPDATE OR FAIL outbox_jobs SET due = ?2, ready_at = ?2 WHERE seq = ?1 AND due > ?2",
    pause: "INSERT OR IGNORE INTO outbox_paused (name) VALUES (?1)",
    resume: "DELETE FROM outbox_paused WHERE name = ?1",
    idle_keys: "SELECT job_head, job_nonce FROM {keys} AND {job_is_gone}
                ORDER BY job_head, job_nonce LIMIT ?6",
    preview_keys: "SELECT job_head, job_nonce, CASE WHEN {job_is_gone} THEN length(key) END FROM {keys}
                   ORDER BY job_head, job_nonce LIMIT ?6",
    delete_key: "DELETE FROM outbox_keys INDEXED BY outbox_keys_by_age
                 WHERE space = ?1 AND job_head = ?2 AND job_nonce = ?3",

    front: "SELECT lane, ready_at FROM {of_kind} AND lane BETWEEN ?3 AND 13 * {unpaused}
            ORDER BY lane, ready_at",
    paused: "SELECT name FROM outbox_paused",
    first_lane: "SELECT seq FROM outbox_jobs INDEXED BY outbox_jobs_by_lane
                 ORDER BY name, version, lane, ready_at LIMIT 1",
    // Of the lane whose first job is `?1`. Counting ranges takes half the time of a GROUP BY.
    // The unary plus drops an affinity that would limit the last seek to the name.
    count_lane: "SELECT name, version, lane, ready_at,
                     (SELECT count(*) FROM {same_lane} AND ready_at <= ?2),
                     (SELECT count(*) FROM {same_lane} AND ready_at > ?2),
                     (SELECT count(*) FROM {same_lane} AND ready_at = {stopped}),
                     (SELECT seq FROM outbox_jobs INDEXED BY outbox_jobs_by_lane
                      WHERE (name, version, lane) >= (first.name, +first.version, first.lane + 1)
                      ORDER BY name, version, lane, ready_at LIMIT 1)
                 FROM outbox_jobs AS first WHERE seq = ?1",
    first_kind: "SELECT name, version, seq FROM outbox_jobs INDEXED BY outbox_jobs_by_lane
                 WHERE name >= ?1 ORDER BY name, version LIMIT 1",
    // The kind after that of job `?1`, whose own name may be too damaged to bind. A row value would
    // step through the whole kind.
    next_kind: "SELECT name, version, seq FROM outbox_jobs WHERE seq = (
                    SELECT coalesce(
                        (SELECT seq FROM outbox_jobs INDEXED BY outbox_jobs_by_lane
                         WHERE name = last.name AND version > last.version ORDER BY version LIMIT 1),
                        (SELECT seq FROM outbox_jobs INDEXED BY outbox_jobs_by_lane
                         WHERE name > last.name ORDER BY name, version LIMIT 1))
                    FROM outbox_jobs AS last WHERE seq = ?1)",
    oldest_lapsed: "SELECT min(due) FROM {of_kind} AND lane = 10 AND ready_at <= ?3",
    count_dead: "SELECT name, version, count(*) FROM outbox_dead INDEXED BY outbox_dead_by_kind
                 GROUP BY name, version",

    job: "SELECT lane, ready_at, token, coalesce(id_head, seq), id_nonce, {job} FROM outbox_jobs WHERE seq = ?1",
    has_name: "SELECT 1 FROM outbox_jobs INDEXED BY outbox_jobs_by_lane
               WHERE name = ?1 AND version BETWEEN coalesce(?2, 1) AND coalesce(?2, 4294967295)",
    list_moved: "SELECT lane, ready_at, token, id_head, id_nonce, {job}
                 FROM outbox_jobs INDEXED BY outbox_jobs_by_id
                 WHERE id_head IS NOT NULL AND {matches} AND {in_state} AND (id_head, id_nonce) < (?9, ?10)
                 ORDER BY id_head DESC, id_nonce DESC LIMIT ?11",
    count_key: "SELECT count(*) FROM (SELECT 1 FROM outbox_jobs INDEXED BY outbox_jobs_by_key
                                      WHERE ordering_key = ?1 LIMIT ?2)",
    moved_of_key: "SELECT seq FROM outbox_jobs INDEXED BY outbox_jobs_by_key
                   WHERE ordering_key = ?4 AND id_head IS NOT NULL AND {matches} AND {in_state}
                       AND (id_head, id_nonce) < (?9, ?10)
                   ORDER BY id_head DESC, id_nonce DESC LIMIT ?11",
    list: list("NOT INDEXED WHERE 1"),
    list_group: list("INDEXED BY outbox_jobs_by_group WHERE job_group = ?3"),
    list_key: list("INDEXED BY outbox_jobs_by_key WHERE ordering_key = ?4"),
    dead_of_job: "SELECT head, nonce, reason, job_head, job_nonce, {job} FROM outbox_dead INDEXED BY outbox_dead_by_job
                  WHERE job_head = ?1 AND job_nonce = ?2",
    list_dead: "SELECT head, nonce, reason, job_head, job_nonce, {job} FROM outbox_dead INDEXED BY outbox_dead_by_id
                WHERE {matches} AND (head, nonce) >= (?5, ?6) AND (head, nonce) < (?7, ?8)
                ORDER BY head DESC, nonce DESC LIMIT ?9",
}
