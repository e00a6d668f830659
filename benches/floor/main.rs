//! Links `floor.c`, which has the `main`, with the store's own build of SQLite.

#![no_main]
#![forbid(unsafe_code)]

/// Without a use from Rust, the linker would drop SQLite before it came to the C code.
#[used]
static KEEP_SQLITE: unsafe extern "C" fn() -> i32 = libsqlite3_sys::sqlite3_libversion_number;
