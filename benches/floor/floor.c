// The floor under a SQLite queue: prepared statements through the C API, and no worker.
//
// usage: floor own|lean DB put|drain JOBS BATCH NORMAL|FULL
//
//   own   the store's schema, which DB must have, under the fastest statements that we know
//   lean  the least that a queue needs: one table and one index, which a claim does not touch.
//         It has no priorities or listing, steps over leased rows and cannot find lapsed ones.
//
// A round of a drain is one transaction: delete the last batch under its token, and lease the next.

#include <sqlite3.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST = 1000, WIDE = 50, PAYLOAD = 98 };

static sqlite3 *db;
static sqlite3_stmt *begin, *commit, *last_seq, *insert, *insert_wide, *pick, *lease, *finish;
static char payload[PAYLOAD];
static int is_own;

static double seconds(void) {
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void require(int holds) {
    if (!holds) {
        fprintf(stderr, "floor: %s\n", sqlite3_errmsg(db));
        exit(1);
    }
}

static sqlite3_stmt *prepare(const char *sql) {
    sqlite3_stmt *statement;
    require(sqlite3_prepare_v2(db, sql, -1, &statement, 0) == SQLITE_OK);
    return statement;
}

static void run(sqlite3_stmt *statement) {
    require(sqlite3_step(statement) == SQLITE_DONE);
    sqlite3_reset(statement);
}

static int64_t nonce(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state >> 5;
}

// ?1 is the first seq and ?2 the time; then each row has a nonce and a payload.
static sqlite3_stmt *prepare_insert(int rows) {
    sqlite3_str *sql = sqlite3_str_new(db);
    sqlite3_str_appendall(sql, is_own
        ? "INSERT OR FAIL INTO outbox_jobs (seq, id_nonce, name, version, lane, ready_at, token,"
          " priority, due, attempts, lapses, payload) SELECT ?1 + column1, column2, 'email.send',"
          " 1, 12, ?2, -9223372036854775807, 2, ?2, 0, 0, column3 FROM (VALUES "
        : "INSERT OR FAIL INTO jobs SELECT ?1 + column1, column2, 'email.send', 1, 0,"
          " -9223372036854775807, 1000000000000, ?2, column3 FROM (VALUES ");
    for (int row = 0; row < rows; row++) {
        sqlite3_str_appendf(sql, "%s(%d, ?, ?)", row ? "," : "", row);
    }
    sqlite3_str_appendall(sql, ")");
    return prepare(sqlite3_str_value(sql));
}

static void prepare_all(void) {
    begin = prepare("BEGIN IMMEDIATE");
    commit = prepare("COMMIT");
    insert_wide = prepare_insert(WIDE);
    if (is_own) {
        last_seq = prepare("SELECT max(seq) FROM outbox_jobs");
        insert = prepare("INSERT OR FAIL INTO outbox_jobs (seq, id_nonce, name, version, lane,"
            " ready_at, token, priority, due, attempts, lapses, payload) VALUES (?1, ?3,"
            " 'email.send', 1, 12, ?2, -9223372036854775807, 2, ?2, 0, 0, ?4)");
        pick = prepare("SELECT seq, id_nonce, attempts, payload FROM outbox_jobs"
            " WHERE name = 'email.send' AND version = 1 AND lane = 12 AND ready_at <= ?1"
            " ORDER BY ready_at, seq");
        lease = prepare("UPDATE OR FAIL outbox_jobs SET attempts = attempts + 1, lane = 10,"
            " ready_at = ?4, token = ?3 WHERE seq BETWEEN ?1 AND ?2");
        finish = prepare("DELETE FROM outbox_jobs WHERE seq BETWEEN ?1 AND ?2 AND token = ?3");
        return;
    }
    require(!sqlite3_exec(db, "CREATE INDEX line ON jobs (name, version, due)", 0, 0, 0));
    last_seq = prepare("SELECT max(seq) FROM jobs");
    insert = prepare("INSERT OR FAIL INTO jobs VALUES (?1, ?3, 'email.send', 1, 0,"
        " -9223372036854775807, 1000000000000, ?2, ?4)");
    pick = prepare("SELECT seq, nonce, attempts, payload FROM jobs WHERE name = 'email.send'"
        " AND version = 1 AND due <= ?1 AND lease_end <= ?1 ORDER BY due, seq");
    lease = prepare("UPDATE OR FAIL jobs SET attempts = attempts + 1, lease_end = ?4, token = ?3"
        " WHERE seq BETWEEN ?1 AND ?2");
    finish = prepare("DELETE FROM jobs WHERE seq BETWEEN ?1 AND ?2 AND token = ?3");
}

static void put(int jobs, int batch) {
    for (; jobs > 0; jobs -= batch) {
        run(begin);
        int64_t now = seconds() * 1000;
        require(sqlite3_step(last_seq) == SQLITE_ROW);
        int64_t seq = sqlite3_column_int64(last_seq, 0) + 1;
        sqlite3_reset(last_seq);
        if (is_own && seq < now << 15) {
            seq = now << 15;
        }
        for (int left = jobs < batch ? jobs : batch, rows; left > 0; left -= rows, seq += rows) {
            rows = left >= WIDE ? WIDE : 1;
            sqlite3_stmt *statement = rows == WIDE ? insert_wide : insert;
            sqlite3_bind_int64(statement, 1, seq);
            sqlite3_bind_int64(statement, 2, now);
            for (int row = 0; row < rows; row++) {
                sqlite3_bind_int64(statement, 3 + 2 * row, nonce());
                sqlite3_bind_blob(statement, 4 + 2 * row, payload, PAYLOAD, SQLITE_STATIC);
            }
            run(statement);
        }
        run(commit);
    }
}

// Runs `statement` once for each run of consecutive seqs, and returns the rows changed.
static int run_on(sqlite3_stmt *statement, const int64_t *seqs, int count, int64_t token) {
    int changed = 0;
    for (int first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && seqs[last + 1] == seqs[last] + 1) {
            last++;
        }
        sqlite3_bind_int64(statement, 1, seqs[first]);
        sqlite3_bind_int64(statement, 2, seqs[last]);
        sqlite3_bind_int64(statement, 3, token);
        run(statement);
        changed += sqlite3_changes(db);
    }
    return changed;
}

static int drain(int batch) {
    static int64_t seqs[MOST];
    int held = 0, done = 0;
    int64_t token = 0;
    do {
        run(begin);
        done += run_on(finish, seqs, held, token);
        int64_t now = seconds() * 1000;
        sqlite3_bind_int64(pick, 1, now);
        for (held = 0; held < batch && sqlite3_step(pick) == SQLITE_ROW; held++) {
            seqs[held] = sqlite3_column_int64(pick, 0);
            sqlite3_column_blob(pick, 3);
        }
        sqlite3_reset(pick);
        token = nonce() | INT64_C(1) << 62;
        sqlite3_bind_int64(lease, 4, now + 300000);
        require(run_on(lease, seqs, held, token) == held);
        run(commit);
    } while (held);
    return done;
}

int main(int argc, char **argv) {
    int jobs = argc == 7 ? atoi(argv[4]) : 0, batch = argc == 7 ? atoi(argv[5]) : 0;
    if (jobs < 1 || batch < 1 || batch > MOST) {
        fputs("usage: floor own|lean DB put|drain JOBS BATCH NORMAL|FULL\n", stderr);
        return 2;
    }
    is_own = !strcmp(argv[1], "own");
    memset(payload, '0', PAYLOAD);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    require(!sqlite3_open_v2(argv[2], &db, flags, 0));
    // The store's own settings.
    require(!sqlite3_exec(db, sqlite3_mprintf(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = %Q; PRAGMA wal_autocheckpoint = 4000;"
        "PRAGMA cache_size = -16384;", argv[6]), 0, 0, 0));
    require(is_own || !sqlite3_exec(db, "CREATE TABLE jobs (seq INTEGER PRIMARY KEY, nonce, name,"
        " version, attempts, token, lease_end, due, payload)", 0, 0, 0));
    prepare_all();

    int is_drain = !strcmp(argv[3], "drain");
    if (is_drain) {
        put(jobs, MOST);
    }
    double start = seconds();
    if (is_drain) {
        require(drain(batch) == jobs);
    } else {
        put(jobs, batch);
    }
    printf("{\"jobs/s\": %f}\n", jobs / (seconds() - start));
    return 0;
}
