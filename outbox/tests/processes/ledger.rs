//! Every committed lease, as triggers in the database saw it. It takes no worker's word for anything.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::site::{Engine, Site};

/// Each row is a job, its group, a token, and a time until which that lease lasts. The row that
/// grants or extends a lease has its end, and the row that ends it has the time of that.
const TABLES: &str = "
    CREATE TABLE ledger (job text, tenant text, token bigint, at bigint, lease_end bigint);
    CREATE TABLE writes (what text);";

const SQLITE_TRIGGERS: &str = "
    CREATE VIEW clock AS SELECT CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) AS ms;
    CREATE TRIGGER changed AFTER UPDATE ON outbox_jobs BEGIN
        INSERT INTO ledger SELECT OLD.seq, OLD.job_group, OLD.token, ms, NULL FROM clock
        WHERE OLD.token >= 0 AND OLD.token <> NEW.token;
        INSERT INTO ledger SELECT NEW.seq, NEW.job_group, NEW.token, ms, NEW.ready_at FROM clock
        WHERE NEW.token >= 0;
        INSERT INTO writes VALUES ('job');
    END;
    CREATE TRIGGER removed AFTER DELETE ON outbox_jobs WHEN OLD.token >= 0 BEGIN
        INSERT INTO ledger SELECT OLD.seq, OLD.job_group, OLD.token, ms, NULL FROM clock;
    END;
    CREATE TRIGGER recorded AFTER INSERT ON outbox_records BEGIN
        INSERT INTO writes VALUES ('record');
    END;";

#[cfg(feature = "postgres")]
const POSTGRES_TRIGGERS: &str = "
    CREATE FUNCTION note_lease() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO ledger SELECT OLD.id, OLD.group_name, OLD.token, outbox_read_clock(NULL), NULL
        WHERE OLD.token IS NOT NULL AND OLD.token IS DISTINCT FROM NEW.token;
        INSERT INTO ledger
        SELECT NEW.id, NEW.group_name, NEW.token, outbox_read_clock(NULL), NEW.lease_end
        WHERE NEW.token IS NOT NULL;
        RETURN NULL;
    END $$;
    CREATE FUNCTION note_write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO writes VALUES (TG_TABLE_NAME);
        RETURN NULL;
    END $$;
    CREATE TRIGGER lease AFTER UPDATE OR DELETE ON outbox_jobs
        FOR EACH ROW EXECUTE FUNCTION note_lease();
    CREATE TRIGGER write AFTER UPDATE ON outbox_jobs FOR EACH ROW EXECUTE FUNCTION note_write();
    CREATE TRIGGER write AFTER INSERT OR UPDATE ON outbox_records
        FOR EACH ROW EXECUTE FUNCTION note_write();
    CREATE TRIGGER write AFTER INSERT ON outbox_leases FOR EACH ROW EXECUTE FUNCTION note_write();";

/// One job under one token. Times are Unix milliseconds.
#[derive(Clone, Debug)]
pub(crate) struct Lease {
    pub(crate) group: String,
    pub(crate) granted_at: i64,
    /// The end that its claim gave it.
    pub(crate) first_end: i64,
    /// When it was settled or taken over, or lapsed for good.
    pub(crate) ended_at: i64,
    pub(crate) has_lapsed: bool,
}

pub(crate) fn start(site: &Site) -> Result<()> {
    site.execute(TABLES)?;
    site.execute(match site.engine {
        Engine::Sqlite => SQLITE_TRIGGERS,
        #[cfg(feature = "postgres")]
        Engine::Postgres => POSTGRES_TRIGGERS,
    })
}

pub(crate) fn leases(site: &Site) -> Result<Vec<Lease>> {
    let rows = site.texts(
        "SELECT coalesce(min(tenant), '') || ' ' || min(at) || ' ' || min(lease_end) || ' '
            || max(lease_end) || ' '
            || coalesce(max(CASE WHEN lease_end IS NULL THEN at END), max(lease_end))
         FROM ledger GROUP BY job, token",
    )?;
    let read = |row: &String| {
        let (group, times) = row.split_once(' ').context("no group")?;
        let times = times.split(' ').map(str::parse);
        let times: Vec<i64> = times.collect::<Result<_, _>>()?;
        Ok(Lease {
            group: group.to_owned(),
            granted_at: times[0],
            first_end: times[1],
            ended_at: times[2].min(times[3]),
            has_lapsed: times[2] <= times[3],
        })
    };
    rows.iter().map(read).collect()
}

/// For each group, the most leases that were live at one time.
pub(crate) fn peaks(leases: &[Lease]) -> BTreeMap<&str, i32> {
    let mut changes = Vec::new();
    for lease in leases.iter().filter(|it| it.granted_at < it.ended_at) {
        changes.push((&lease.group[..], lease.granted_at, 1));
        changes.push((&lease.group[..], lease.ended_at, -1));
    }
    changes.sort_unstable();
    let (mut peaks, mut live) = (BTreeMap::new(), 0);
    for (group, _, change) in changes {
        live += change;
        let peak = peaks.entry(group).or_insert(0);
        *peak = live.max(*peak);
    }
    peaks
}

/// How many rows of jobs and of policies' state have been written.
pub(crate) fn writes(site: &Site) -> Result<usize> {
    Ok(site.texts("SELECT what FROM writes")?.len())
}
