//! A VFS that passes calls on to SQLite's default one, and records those that change the disk.
//!
//! Files, locks and shared memory are therefore the real ones. Syncs are only recorded, with the
//! syncs of the folder that the unix VFS would add. All of this test's `unsafe` is here.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{ptr, slice};

use anyhow::Result;
use libsqlite3_sys::{self as ffi, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use storage_sqlite::database::Location;

use crate::disk::{Change, File, Operation};
use crate::history::Recorder;

/// What the unix VFS reports.
const SECTOR_SIZE: c_int = 4096;
const CHARACTERISTICS: c_int = ffi::SQLITE_IOCAP_POWERSAFE_OVERWRITE | IOCAP_SUBPAGE_READ;
/// The bindings for the system's SQLite are older than this flag.
const IOCAP_SUBPAGE_READ: c_int = 0x8000;

pub(crate) fn url(path: &Path, parameter: &str) -> String {
    let path = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    format!("file:{path}?{parameter}")
}

/// Records what is done to the database in one folder, until it is dropped.
pub(crate) struct Recording {
    folder: PathBuf,
}

impl Recording {
    pub(crate) fn start(folder: &Path, recorder: &Recorder) -> Result<Self> {
        static REGISTER: Once = Once::new();
        REGISTER.call_once(register);
        let folder = folder.canonicalize()?;
        recorders().insert(folder.clone(), recorder.clone());
        Ok(Self { folder })
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.folder.join(File::Database.name())
    }

    pub(crate) fn location(&self) -> Result<Location> {
        Ok(Location::url(&url(&self.path(), "vfs=recording"))?)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        recorders().remove(&self.folder);
    }
}

/// By folder.
fn recorders() -> MutexGuard<'static, BTreeMap<PathBuf, Recorder>> {
    static RECORDERS: Mutex<BTreeMap<PathBuf, Recorder>> = Mutex::new(BTreeMap::new());
    RECORDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` for a temporary file. `name` must be null or a C string.
unsafe fn recorder_of(name: *const c_char) -> Option<(File, Recorder)> {
    if name.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    let path = Path::new(unsafe { CStr::from_ptr(name) }.to_str().ok()?);
    let file = (File::ALL.into_iter()).find(|file| path.ends_with(file.name()))?;
    let folder = path.parent()?.canonicalize().ok()?;
    Some((file, recorders().get(&folder)?.clone()))
}

fn default_vfs() -> *mut sqlite3_vfs {
    // SAFETY: a null name asks for the default.
    unsafe { ffi::sqlite3_vfs_find(ptr::null()) }
}

fn register() {
    // SAFETY: the default VFS lasts as long as the process, and so does the leaked copy. The
    // methods that the copy keeps find the same `pAppData` and `mxPathname` in it.
    let code = unsafe {
        let default = *default_vfs();
        let vfs = sqlite3_vfs {
            szOsFile: size_of::<Handle>() as c_int + default.szOsFile,
            pNext: ptr::null_mut(),
            zName: c"recording".as_ptr(),
            xOpen: Some(open),
            xDelete: Some(delete),
            ..default
        };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(vfs)), 0)
    };
    assert_eq!(code, ffi::SQLITE_OK);
}

/// An open file. The default VFS's own follows it, in the same allocation of SQLite's.
#[repr(C, align(8))]
struct Handle {
    base: sqlite3_file,
    recorder: Option<(File, Recorder)>,
    next_sync_includes_folder: bool,
}

impl Handle {
    fn record(&self, operation: impl FnOnce(File) -> Operation) {
        if let Some((file, recorder)) = &self.recorder {
            recorder.operation(operation(*file));
        }
    }
}

fn inner(file: *mut sqlite3_file) -> *mut sqlite3_file {
    file.cast::<Handle>().wrapping_add(1).cast()
}

/// Calls a method of the default VFS's file.
macro_rules! pass_on {
    ($file:ident.$method:ident($($argument:ident),*)) => {{
        let method = (*(*inner($file)).pMethods).$method;
        method.expect("the default VFS has this method")(inner($file), $($argument),*)
    }};
}

unsafe extern "C" fn open(
    _: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    flags_out: *mut c_int,
) -> c_int {
    // SAFETY: `file` has `szOsFile` bytes, aligned to 8. The other arguments are SQLite's own.
    unsafe {
        let open = (*default_vfs()).xOpen.expect("every VFS opens files");
        let code = open(default_vfs(), name, inner(file), flags, flags_out);
        if code != ffi::SQLITE_OK {
            (*file).pMethods = ptr::null();
            return code;
        }
        let may_create = flags & ffi::SQLITE_OPEN_CREATE != 0;
        let is_log = flags & (ffi::SQLITE_OPEN_MAIN_JOURNAL | ffi::SQLITE_OPEN_WAL) != 0;
        let handle = Handle {
            base: sqlite3_file { pMethods: &METHODS },
            recorder: recorder_of(name),
            next_sync_includes_folder: may_create && is_log,
        };
        if may_create {
            handle.record(Operation::Create);
        }
        file.cast::<Handle>().write(handle);
        code
    }
}

unsafe extern "C" fn delete(_: *mut sqlite3_vfs, name: *const c_char, sync_folder: c_int) -> c_int {
    // SAFETY: `name` is a C string of SQLite's.
    let (code, recorder) = unsafe {
        let delete = (*default_vfs()).xDelete.expect("every VFS deletes files");
        (delete(default_vfs(), name, 0), recorder_of(name))
    };
    if let (ffi::SQLITE_OK, Some((file, recorder))) = (code, recorder) {
        recorder.operation(Operation::Delete(file));
        if sync_folder & 1 != 0 {
            recorder.operation(Operation::SyncFolder);
        }
    }
    code
}

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    // SAFETY: `open` filled `file`, and SQLite does not use it after this.
    unsafe {
        (*file.cast::<Handle>()).recorder = None;
        pass_on!(file.xClose())
    }
}

unsafe extern "C" fn write(
    file: *mut sqlite3_file,
    data: *const c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: `open` filled `file`, and `data` has `length` bytes.
    unsafe {
        let change = Change::Write {
            offset: offset as usize,
            bytes: slice::from_raw_parts(data.cast::<u8>(), length as usize).into(),
        };
        (*file.cast::<Handle>()).record(|file| Operation::Change(file, change));
        pass_on!(file.xWrite(data, length, offset))
    }
}

unsafe extern "C" fn truncate(file: *mut sqlite3_file, size: i64) -> c_int {
    let change = Change::Truncate {
        size: size as usize,
    };
    // SAFETY: `open` filled `file`.
    unsafe {
        (*file.cast::<Handle>()).record(|file| Operation::Change(file, change));
        pass_on!(file.xTruncate(size))
    }
}

unsafe extern "C" fn sync(file: *mut sqlite3_file, _flags: c_int) -> c_int {
    // SAFETY: `open` filled `file`, and SQLite uses it from one thread at a time.
    let handle = unsafe { &mut *file.cast::<Handle>() };
    handle.record(Operation::Sync);
    if std::mem::take(&mut handle.next_sync_includes_folder) {
        handle.record(|_| Operation::SyncFolder);
    }
    ffi::SQLITE_OK
}

extern "C" fn sector_size(_: *mut sqlite3_file) -> c_int {
    SECTOR_SIZE
}

extern "C" fn characteristics(_: *mut sqlite3_file) -> c_int {
    CHARACTERISTICS
}

/// A method that does nothing but call the default VFS's.
macro_rules! unchanged {
    ($method:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?) => {{
        unsafe extern "C" fn method(file: *mut sqlite3_file, $($argument: $type),*) $(-> $result)? {
            // SAFETY: `open` filled `file`, and the arguments are SQLite's own.
            unsafe { pass_on!(file.$method($($argument),*)) }
        }
        Some(method)
    }};
}

static METHODS: sqlite3_io_methods = sqlite3_io_methods {
    // With shared memory, and without memory-mapped files.
    iVersion: 2,
    xClose: Some(close),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: Some(sync),
    xSectorSize: Some(sector_size),
    xDeviceCharacteristics: Some(characteristics),
    xRead: unchanged!(xRead(data: *mut c_void, length: c_int, offset: i64) -> c_int),
    xFileSize: unchanged!(xFileSize(size: *mut i64) -> c_int),
    xLock: unchanged!(xLock(level: c_int) -> c_int),
    xUnlock: unchanged!(xUnlock(level: c_int) -> c_int),
    xCheckReservedLock: unchanged!(xCheckReservedLock(is_held: *mut c_int) -> c_int),
    xFileControl: unchanged!(xFileControl(request: c_int, argument: *mut c_void) -> c_int),
    xShmMap: unchanged!(
        xShmMap(region: c_int, size: c_int, extend: c_int, address: *mut *mut c_void) -> c_int
    ),
    xShmLock: unchanged!(xShmLock(first: c_int, count: c_int, flags: c_int) -> c_int),
    xShmBarrier: unchanged!(xShmBarrier()),
    xShmUnmap: unchanged!(xShmUnmap(delete: c_int) -> c_int),
    xFetch: None,
    xUnfetch: None,
};
