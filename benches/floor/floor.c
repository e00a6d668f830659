// The floor under a SQLite queue: prepared statements through the C API, and no worker.
//
//   own   the store's schema, which DB must have, under the fastest statements that we know
//   lean  the least that a queue needs: one table and one index, which a claim does not touch.
//         It has no priorities or listing, steps over leased rows and cannot find lapsed ones.
//         It takes only plain jobs.

#include "floor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int usage(void) {
    fputs("usage: floor own|lean DB put|drain JOBS BATCH NORMAL|FULL plain|mix [PAYLOADS]\n", stderr);
    return 2;
}

int main(int argc, char **argv) {
    if (argc != 8 && argc != 9) {
        return usage();
    }
    enum schema schema = strcmp(argv[1], "own") ? LEAN : OWN;
    enum shape shape = strcmp(argv[7], "plain") ? MIX : PLAIN;
    int jobs = atoi(argv[4]), batch = atoi(argv[5]);
    if (jobs < 1 || batch < 1 || batch > MOST) {
        return usage();
    }
    if (shape == MIX && (schema == LEAN || strcmp(argv[7], "mix"))) {
        return usage();
    }
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    require(!sqlite3_open_v2(argv[2], &db, flags, 0));
    // The store's own settings.
    require(!sqlite3_exec(db, sqlite3_mprintf(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = %Q; PRAGMA wal_autocheckpoint = 4000;"
        "PRAGMA cache_size = -16384;", argv[6]), 0, 0, 0));
    if (schema == LEAN) {
        require(!sqlite3_exec(db, "CREATE TABLE jobs (seq INTEGER PRIMARY KEY, nonce, name,"
            " version, attempts, token, lease_end, due, payload);"
            "CREATE INDEX line ON jobs (name, version, due)", 0, 0, 0));
    }
    begin = prepare("BEGIN IMMEDIATE");
    commit = prepare("COMMIT");
    prepare_puts(schema, shape, jobs, argc == 9 ? argv[8] : 0);
    prepare_drain(schema, shape);

    int is_drain = !strcmp(argv[3], "drain");
    if (is_drain && shape == MIX) {
        put_spaced(jobs);
    } else if (is_drain) {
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
