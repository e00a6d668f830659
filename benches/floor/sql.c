// Statements, the time and random numbers. Any failure ends the program.

#include "floor.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

sqlite3 *db;
sqlite3_stmt *begin, *commit;

double seconds(void) {
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return time.tv_sec + time.tv_nsec / 1e9;
}

void require(int holds) {
    if (!holds) {
        fprintf(stderr, "floor: %s\n", sqlite3_errmsg(db));
        exit(1);
    }
}

sqlite3_stmt *prepare(const char *sql) {
    sqlite3_stmt *statement;
    require(sqlite3_prepare_v2(db, sql, -1, &statement, 0) == SQLITE_OK);
    return statement;
}

void run(sqlite3_stmt *statement) {
    require(sqlite3_step(statement) == SQLITE_DONE);
    sqlite3_reset(statement);
}

int64_t nonce(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state >> 5;
}
