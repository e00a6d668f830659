// What the files of the floor share.

#include <sqlite3.h>
#include <stdint.h>

enum { MOST = 1000, KINDS = 10 };

enum schema { OWN, LEAN };
enum shape { PLAIN, MIX };

// sql.c
extern sqlite3 *db;
extern sqlite3_stmt *begin, *commit;
double seconds(void);
void require(int holds);
sqlite3_stmt *prepare(const char *sql);
void run(sqlite3_stmt *statement);
int64_t nonce(void);

// put.c
extern const char *const kind_names[KINDS];
void prepare_puts(enum schema schema, enum shape shape, int jobs, const char *payload_file);
void put(int jobs, int batch);
void put_spaced(int jobs);

// drain.c
void prepare_drain(enum schema schema, enum shape shape);
int drain(int batch);
