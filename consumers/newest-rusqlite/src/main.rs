//! Puts one job into the SQLite file that it is given, which another program has migrated.

#![forbid(unsafe_code)]

use outbox::{BoxError, NewJob, Producer};

fn main() -> Result<(), BoxError> {
    let path = std::env::args_os().nth(1).ok_or("give a SQLite file")?;
    let mut connection = rusqlite::Connection::open(path)?;
    let tx = connection.transaction()?;
    let job = NewJob::new("work", "from rusqlite 0.44");
    Producer::new().on_rusqlite(&tx).put(job)?;
    Ok(tx.commit()?)
}
