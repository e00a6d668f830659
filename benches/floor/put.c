// Making the jobs of harness/shape.rs, and inserting them.

#include "floor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDE = 50, PAYLOAD = 98, GROUPS = 500, HEADERS = 4 + 11 + 4 + 55 };

const char *const kind_names[KINDS] = {
    "email.send", "invoice.issue", "order.ship", "payment.capture", "report.build",
    "search.index", "sms.send", "stock.reserve", "user.export", "webhook.call",
};

struct payload {
    const char *bytes;
    int size;
};

// What a job of the mix has beside its payload.
struct labels {
    const char *name;
    char group[24], headers[HEADERS + 1];
};

static enum schema schema;
static enum shape shape;
static sqlite3_stmt *last_seq, *insert, *insert_wide;
static struct payload *payloads;
static int payload_count;
static struct labels *labels;

static void add_payload(const char *bytes, int size) {
    payloads = realloc(payloads, (payload_count + 1) * sizeof *payloads);
    require(payloads != 0);
    payloads[payload_count++] = (struct payload){bytes, size};
}

// Each line that is not blank is a payload.
static void read_payloads(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END)) {
        perror(path);
        exit(1);
    }
    size_t size = ftell(file);
    char *text = calloc(size + 1, 1);
    rewind(file);
    require(text && fread(text, 1, size, file) == size);
    fclose(file);
    for (char *line = strtok(text, "\r\n"); line; line = strtok(0, "\r\n")) {
        if (line[strspn(line, " \t")]) {
            add_payload(line, strlen(line));
        }
    }
    require(payload_count > 0);
}

static void make_labels(int jobs) {
    labels = calloc(jobs, sizeof *labels);
    require(labels != 0);
    for (unsigned job = 0; job < (unsigned)jobs; job++) {
        struct labels *it = &labels[job];
        it->name = kind_names[(job * 7 + job / 13) % KINDS];
        snprintf(it->group, sizeof it->group, "tenant-%u", job * 31 % GROUPS);
        // The store's encoding: the name and the value, each after its length in four bytes.
        memcpy(it->headers, "\0\0\0\013traceparent\0\0\0\067", 19);
        snprintf(it->headers + 19, sizeof it->headers - 19, "00-%032x-%016x-01", job, job);
    }
}

#define INTO_OWN "INSERT OR FAIL INTO outbox_jobs (seq, id_nonce, version, lane, ready_at, token," \
    " priority, due, attempts, lapses, payload, name"
#define WAITING "1, 12, ?2, -9223372036854775807, 2, ?2, 0, 0"

// In both inserts ?1 is the first seq and ?2 the time; then come each row's values, as
// `insert_rows` binds them.
static sqlite3_stmt *prepare_insert(void) {
    if (schema == LEAN) {
        return prepare("INSERT OR FAIL INTO jobs VALUES (?1, ?3, 'email.send', 1, 0,"
            " -9223372036854775807, 1000000000000, ?2, ?4)");
    }
    return prepare(shape == MIX
        ? INTO_OWN ", job_group, headers) VALUES (?1, ?3, " WAITING ", ?4, ?5, ?6, ?7)"
        : INTO_OWN ") VALUES (?1, ?3, " WAITING ", ?4, 'email.send')");
}

static sqlite3_stmt *prepare_wide_insert(void) {
    sqlite3_str *sql = sqlite3_str_new(db);
    if (schema == LEAN) {
        sqlite3_str_appendall(sql, "INSERT OR FAIL INTO jobs SELECT ?1 + column1, column2,"
            " 'email.send', 1, 0, -9223372036854775807, 1000000000000, ?2, column3");
    } else if (shape == MIX) {
        sqlite3_str_appendall(sql, INTO_OWN ", job_group, headers) SELECT ?1 + column1, column2, "
            WAITING ", column3, column4, column5, column6");
    } else {
        sqlite3_str_appendall(sql,
            INTO_OWN ") SELECT ?1 + column1, column2, " WAITING ", column3, 'email.send'");
    }
    for (int row = 0; row < WIDE; row++) {
        sqlite3_str_appendf(sql, "%s(%d, ?, ?%s)", row ? "," : " FROM (VALUES ", row,
            shape == MIX ? ", ?, ?, ?" : "");
    }
    sqlite3_str_appendall(sql, ")");
    return prepare(sqlite3_str_value(sql));
}

void prepare_puts(enum schema its_schema, enum shape its_shape, int jobs, const char *payload_file) {
    static char digits[PAYLOAD];
    schema = its_schema;
    shape = its_shape;
    if (payload_file) {
        read_payloads(payload_file);
    } else {
        add_payload(memset(digits, '0', PAYLOAD), PAYLOAD);
    }
    if (shape == MIX) {
        make_labels(jobs);
    }
    last_seq = prepare(schema == OWN ? "SELECT max(seq) FROM outbox_jobs" : "SELECT max(seq) FROM jobs");
    insert = prepare_insert();
    insert_wide = prepare_wide_insert();
}

// Inserts one job or WIDE, from the job `first` on.
static void insert_rows(int first, int rows, int64_t seq, int64_t now) {
    sqlite3_stmt *statement = rows == WIDE ? insert_wide : insert;
    int next = 1;
    sqlite3_bind_int64(statement, next++, seq);
    sqlite3_bind_int64(statement, next++, now);
    for (int job = first; job < first + rows; job++) {
        struct payload payload = payloads[job % payload_count];
        sqlite3_bind_int64(statement, next++, nonce());
        sqlite3_bind_blob(statement, next++, payload.bytes, payload.size, SQLITE_STATIC);
        if (shape == MIX) {
            sqlite3_bind_text(statement, next++, labels[job].name, -1, SQLITE_STATIC);
            sqlite3_bind_text(statement, next++, labels[job].group, -1, SQLITE_STATIC);
            sqlite3_bind_blob(statement, next++, labels[job].headers, HEADERS, SQLITE_STATIC);
        }
    }
    run(statement);
}

void put(int jobs, int batch) {
    for (int job = 0; job < jobs;) {
        run(begin);
        int64_t now = seconds() * 1000;
        require(sqlite3_step(last_seq) == SQLITE_ROW);
        int64_t seq = sqlite3_column_int64(last_seq, 0) + 1;
        sqlite3_reset(last_seq);
        if (schema == OWN && seq < now << 15) {
            seq = now << 15;
        }
        int end = job + batch < jobs ? job + batch : jobs;
        while (job < end) {
            int rows = end - job >= WIDE ? WIDE : 1;
            insert_rows(job, rows, seq, now);
            job += rows;
            seq += rows;
        }
        run(commit);
    }
}

// The rows that the store has after each job was put 1 ms after the one before.
void put_spaced(int jobs) {
    int64_t time = seconds() * 1000 - jobs - 1000;
    for (int job = 0; job < jobs;) {
        run(begin);
        for (int end = job + MOST; job < end && job < jobs; job++, time++) {
            insert_rows(job, 1, time << 15, time);
        }
        run(commit);
    }
}
