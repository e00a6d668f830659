//! Puts two jobs into the SQLite file that it is given, which another program has migrated.

#![forbid(unsafe_code)]

use outbox::{BoxError, ErrorKind, NewJob, Producer};

fn main() -> Result<(), BoxError> {
    let path = std::env::args_os().nth(1).ok_or("give a SQLite file")?;
    let mut connection = rusqlite::Connection::open(path)?;
    let tx = connection.transaction()?;
    let producer = Producer::new();
    let put = |job: NewJob| producer.on_rusqlite(&tx).put(job);
    let unique = |payload: &'static str| NewJob::new("work", payload).unique_key("once");

    put(NewJob::new("work", "from rusqlite "))?;
    assert_eq!(put(unique("0.44"))?.id, put(unique("0.44"))?.id);
    assert!(put(unique("other")).is_err_and(|error| error.kind() == ErrorKind::Conflict));
    Ok(tx.commit()?)
}
