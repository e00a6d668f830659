// A round of a drain is one transaction: delete the last batch under its token, and lease the next.

#include "floor.h"

// Claimed rows with no other row between them, which one statement leases or deletes.
struct range {
    int64_t first, last;
};

// One kind's due jobs in claim order, and the first of them that is not yet taken.
struct line {
    sqlite3_stmt *cursor;
    int has_job;
    int64_t ready_at, seq;
};

static enum shape shape;
static sqlite3_stmt *pick, *rows_from, *lease, *finish;
static struct line lines[KINDS];
static struct range ranges[MOST];
static int range_count;

void prepare_drain(enum schema schema, enum shape its_shape) {
    shape = its_shape;
    if (schema == LEAN) {
        pick = prepare("SELECT seq, nonce, attempts, payload FROM jobs WHERE name = 'email.send'"
            " AND version = 1 AND due <= ?1 AND lease_end <= ?1 ORDER BY due, seq");
        lease = prepare("UPDATE OR FAIL jobs SET attempts = attempts + 1, lease_end = ?4,"
            " token = ?3 WHERE seq BETWEEN ?1 AND ?2");
        finish = prepare("DELETE FROM jobs WHERE seq BETWEEN ?1 AND ?2 AND token = ?3");
        return;
    }
    pick = prepare("SELECT seq, id_nonce, attempts, payload FROM outbox_jobs"
        " WHERE name = 'email.send' AND version = 1 AND lane = 12 AND ready_at <= ?1"
        " ORDER BY ready_at, seq");
    for (int kind = 0; kind < KINDS; kind++) {
        lines[kind].cursor = prepare(sqlite3_mprintf("SELECT ready_at, seq FROM outbox_jobs"
            " WHERE name = %Q AND version = 1 AND lane = 12 AND ready_at <= ?1"
            " ORDER BY ready_at, seq", kind_names[kind]));
    }
    rows_from = prepare("SELECT seq, id_nonce, attempts, job_group, headers, payload"
        " FROM outbox_jobs WHERE seq >= ?1 ORDER BY seq");
    lease = prepare("UPDATE OR FAIL outbox_jobs SET attempts = attempts + 1, lane = 10,"
        " ready_at = ?4, token = ?3 WHERE seq BETWEEN ?1 AND ?2");
    finish = prepare("DELETE FROM outbox_jobs WHERE seq BETWEEN ?1 AND ?2 AND token = ?3");
}

static int pick_plain(int batch, int64_t now) {
    int held = 0;
    sqlite3_bind_int64(pick, 1, now);
    for (; held < batch && sqlite3_step(pick) == SQLITE_ROW; held++) {
        int64_t seq = sqlite3_column_int64(pick, 0);
        sqlite3_column_blob(pick, 3);
        if (held == 0 || seq != ranges[range_count - 1].last + 1) {
            ranges[range_count++].first = seq;
        }
        ranges[range_count - 1].last = seq;
    }
    sqlite3_reset(pick);
    return held;
}

static void advance(struct line *line) {
    line->has_job = sqlite3_step(line->cursor) == SQLITE_ROW;
    if (line->has_job) {
        line->ready_at = sqlite3_column_int64(line->cursor, 0);
        line->seq = sqlite3_column_int64(line->cursor, 1);
    }
}

static int is_before(const struct line *a, const struct line *b) {
    return a->ready_at != b->ready_at ? a->ready_at < b->ready_at : a->seq < b->seq;
}

// Null if every line is empty.
static struct line *earliest_line(void) {
    struct line *earliest = 0;
    for (struct line *line = lines; line < lines + KINDS; line++) {
        if (line->has_job && (!earliest || is_before(line, earliest))) {
            earliest = line;
        }
    }
    return earliest;
}

// Reads a job's row. It mostly follows the last one in the table, and then needs no search.
static void take_row(int64_t seq) {
    int is_next = range_count > 0 && sqlite3_step(rows_from) == SQLITE_ROW
        && sqlite3_column_int64(rows_from, 0) == seq;
    if (!is_next) {
        sqlite3_reset(rows_from);
        sqlite3_bind_int64(rows_from, 1, seq);
        require(sqlite3_step(rows_from) == SQLITE_ROW);
        ranges[range_count++].first = seq;
    }
    ranges[range_count - 1].last = seq;
    sqlite3_column_blob(rows_from, 5);
}

// Merges the kinds' lines in the index alone, so that no row is read that is not taken.
static int pick_mix(int batch, int64_t now) {
    for (int kind = 0; kind < KINDS; kind++) {
        sqlite3_bind_int64(lines[kind].cursor, 1, now);
        advance(&lines[kind]);
    }
    int held = 0;
    for (struct line *line; (line = earliest_line()); advance(line)) {
        take_row(line->seq);
        if (++held == batch) {
            break;
        }
    }
    for (int kind = 0; kind < KINDS; kind++) {
        sqlite3_reset(lines[kind].cursor);
    }
    sqlite3_reset(rows_from);
    return held;
}

// Runs `statement` once for each range, and returns the rows changed.
static int run_on_ranges(sqlite3_stmt *statement, int64_t token) {
    int changed = 0;
    for (int index = 0; index < range_count; index++) {
        sqlite3_bind_int64(statement, 1, ranges[index].first);
        sqlite3_bind_int64(statement, 2, ranges[index].last);
        sqlite3_bind_int64(statement, 3, token);
        run(statement);
        changed += sqlite3_changes(db);
    }
    return changed;
}

int drain(int batch) {
    int held, done = 0;
    int64_t token = 0;
    do {
        run(begin);
        done += run_on_ranges(finish, token);
        int64_t now = seconds() * 1000;
        range_count = 0;
        held = shape == MIX ? pick_mix(batch, now) : pick_plain(batch, now);
        token = nonce() | INT64_C(1) << 62;
        sqlite3_bind_int64(lease, 4, now + 300000);
        require(run_on_ranges(lease, token) == held);
        run(commit);
    } while (held);
    return done;
}
