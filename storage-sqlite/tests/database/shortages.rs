//! A full disk and too few descriptors are named as the cause.

use std::fs::File;

use storage_core::ErrorKind;

use crate::peer;
use crate::support::*;

/// Opens files until no descriptor is left.
#[allow(unsafe_code)]
fn use_up_descriptors() -> Vec<File> {
    let limit = libc::rlimit {
        rlim_cur: 64,
        rlim_max: 64,
    };
    // SAFETY: `limit` lives for the call.
    let code = unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit) };
    assert_eq!(code, 0);
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

#[test]
fn whichever_file_gets_no_descriptor_the_error_says_so() {
    peer::alone(|| {
        let scratch = Scratch::new();
        drop(scratch.open());
        // The database, its `-wal` and its `-shm`.
        let mut taken = use_up_descriptors();
        for _ in 0..3 {
            refused(
                scratch.builder().open(),
                ErrorKind::Unavailable,
                "ulimit -n",
            );
            taken.pop();
        }
        let db = scratch.builder().open().unwrap();
        // A later connection shares the `-shm`.
        for _ in 0..2 {
            refused(
                db.read(|conn| run(conn, COUNT)),
                ErrorKind::Unavailable,
                "ulimit -n",
            );
            taken.pop();
        }
        drop(taken);
        assert_eq!(count(&db), 0);
    });
}

/// Makes these variants of `pwrite` fail in SQLite as they do on a full disk.
#[allow(unsafe_code)]
fn fill_the_disk(calls: &[&std::ffi::CStr]) {
    use std::ffi::{c_char, c_int, c_void};

    fn no_space() -> c_int {
        // SAFETY: it is this thread's own `errno`.
        unsafe { *libc::__errno_location() = libc::ENOSPC };
        -1
    }
    extern "C" fn pwrite(_: c_int, _: *const c_void, _: usize, _: i64) -> isize {
        no_space() as isize
    }
    for call in calls {
        // SAFETY: no connection is in use, and the function has the signature of the call.
        unsafe {
            let vfs = libsqlite3_sys::sqlite3_vfs_find(std::ptr::null::<c_char>());
            let replacement = std::mem::transmute::<*const (), unsafe extern "C" fn()>(pwrite as _);
            (*vfs).xSetSystemCall.unwrap()(vfs, call.as_ptr(), Some(replacement));
        }
    }
}

#[test]
fn a_disk_with_no_room_for_the_shm_is_full() {
    peer::alone(|| {
        let scratch = Scratch::new();
        drop(scratch.open());
        let (reopening, copy) = (
            scratch.builder().max_idle(0).open().unwrap(),
            Scratch::new(),
        );
        let memory = with_items(storage_sqlite::database::Database::builder(":memory:"));
        fill_the_disk(&[c"pwrite", c"pwrite64"]);
        refused(
            scratch.builder().open(),
            ErrorKind::Full,
            "the disk is full",
        );
        refused(
            write(&reopening, INSERT),
            ErrorKind::Full,
            "the disk is full",
        );
        refused(memory.backup(&copy.path), ErrorKind::Full, "is full");
        assert_eq!(copy.files(), [""; 0]);
    });
}
