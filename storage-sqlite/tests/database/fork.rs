//! Children of `fork`.
#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use storage_core::{ErrorKind, Result};
use storage_sqlite::database::{Column, Table};

use crate::peer::alone;
use crate::support::*;

/// Makes file permissions count, even where the tests run as root.
pub(crate) fn give_up_root() {
    const NOBODY: libc::uid_t = 65534;
    // SAFETY: neither call touches memory.
    unsafe { assert!(libc::geteuid() != 0 || libc::setuid(NOBODY) == 0) };
}

/// The child's id in the parent, and `None` in the child.
fn fork() -> Option<libc::pid_t> {
    // SAFETY: each test here has the process to itself, and its other threads are idle.
    let id = unsafe { libc::fork() };
    assert!(id >= 0);
    if id == 0 {
        // SAFETY: it touches no memory. A child that hangs is ended, and so fails its test.
        unsafe { libc::alarm(60) };
    }
    (id > 0).then_some(id)
}

/// Ends a child, without running the parent's destructors.
fn exit_after(checks: impl FnOnce()) -> ! {
    let has_failed = catch_unwind(AssertUnwindSafe(checks)).is_err();
    // SAFETY: it touches no memory.
    unsafe { libc::_exit(has_failed.into()) }
}

fn wait_for(child: libc::pid_t) {
    let mut status = -1;
    // SAFETY: `status` lives for the call.
    unsafe { libc::waitpid(child, &raw mut status, 0) };
    assert_eq!(status, 0, "the child failed");
}

#[track_caller]
fn is_refused<T>(outcome: Result<T>) {
    refused(outcome, ErrorKind::Misuse, "forked");
}

#[cfg(target_os = "linux")]
fn open_files() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn an_inherited_pool_gives_an_error_and_closes_nothing() {
    alone(|| {
        let scratch = Scratch::new();
        let db = scratch.open();
        assert_eq!(count(&db), 0);
        let Some(child) = fork() else {
            exit_after(|| {
                #[cfg(target_os = "linux")]
                let before = open_files();
                is_refused(write(&db, INSERT));
                is_refused(db.read(|conn| run(conn, COUNT)));
                db.close();
                drop(db);
                #[cfg(target_os = "linux")]
                assert_eq!(open_files(), before);
            })
        };
        wait_for(child);
        assert!(scratch.beside("-wal").exists());
        write(&db, INSERT).unwrap();
        assert_eq!(count(&db), 1);
    });
}

/// If it could, the parent's close would delete the WAL that holds the child's commits.
#[test]
fn a_child_cannot_open_a_file_again_that_was_open_at_the_fork() {
    alone(|| {
        let (scratch, unrelated) = (Scratch::new(), Scratch::new());
        let link = scratch.folder.path().join("link.db");
        std::os::unix::fs::symlink(&scratch.path, &link).unwrap();
        let (_pooled, unpooled) = (scratch.open(), with_items(scratch.builder().max_idle(0)));
        let Some(child) = fork() else {
            exit_after(|| {
                is_refused(scratch.builder().open());
                is_refused(storage_sqlite::database::Database::open(link));
                is_refused(write(&unpooled, INSERT));
                write(&unrelated.open(), INSERT).unwrap();
            })
        };
        wait_for(child);
        assert_eq!(count(&unrelated.open()), 1);
    });
}

#[test]
fn a_file_that_was_closed_before_the_fork_can_be_opened_by_both() {
    alone(|| {
        let scratch = Scratch::new();
        let db = scratch.open();
        assert_eq!(count(&db), 0);
        db.close();
        let add = || write(&scratch.open(), INSERT).unwrap();
        let child = fork().unwrap_or_else(|| exit_after(add));
        add();
        wait_for(child);
        assert_eq!(count(&scratch.open()), 2);
    });
}

/// Whether a thread asleep at the fork can hang the child depends on addresses, hence the rounds.
#[test]
fn idle_pools_of_the_parent_never_hang_the_pools_of_a_child() {
    alone(|| {
        let (scratch, unrelated) = (Scratch::new(), Scratch::new());
        let open_several = |scratch: &Scratch| {
            let handles = [(); 8].map(|()| scratch.open());
            assert!(handles.iter().all(|db| count(db) == 0));
            handles
        };
        for _ in 0..30 {
            let handles = open_several(&scratch);
            handles.iter().step_by(2).for_each(|db| db.close());
            wait_for(fork().unwrap_or_else(|| exit_after(|| drop(open_several(&unrelated)))));
        }
    });
}

#[test]
fn a_connection_per_transaction_works_in_children_and_their_children() {
    alone(|| {
        let (scratch, other) = (Scratch::new(), Scratch::new());
        let db = with_items(scratch.builder().max_idle(0));
        let table = Table::builder(&other.path, "items").column(Column::untyped("value"));
        let table = table.open().unwrap();
        let add_ten = || {
            for _ in 0..10 {
                write(&db, INSERT).unwrap();
                table.run(|conn| run(conn, INSERT)).unwrap();
            }
        };
        let with_a_child = || {
            assert_eq!(db.read(|conn| integer(conn, "SELECT 1")).unwrap(), 1);
            let grandchild = fork().unwrap_or_else(|| exit_after(add_ten));
            add_ten();
            wait_for(grandchild);
        };
        let children = [(); 2].map(|()| fork().unwrap_or_else(|| exit_after(with_a_child)));
        add_ten();
        children.into_iter().for_each(wait_for);
        assert_eq!((count(&db), count(table.database())), (50, 50));
    });
}

#[test]
fn a_fork_inside_a_transaction_leaves_it_to_the_parent() {
    alone(|| {
        let scratch = Scratch::new();
        let db = with_items(scratch.builder().max_idle(0));
        let (mut is_done, mut done) = std::io::pipe().unwrap();
        let outcome = db.write(|conn| {
            run(conn, INSERT)?;
            Ok(fork().inspect(|_| is_done.read_exact(&mut [0]).unwrap()))
        });
        let Ok(Some(child)) = outcome else {
            exit_after(|| {
                done.write_all(&[0]).unwrap();
                is_refused(outcome);
                is_refused(write(&db, INSERT));
            })
        };
        wait_for(child);
        assert_eq!(count(&db), 1);
    });
}
