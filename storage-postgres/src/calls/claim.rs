//! Claims.

use std::collections::HashMap;

use diesel::QueryableByName;
use diesel::deserialize;
use diesel::pg::Pg;
use diesel::row::NamedRow;
use diesel::sql_types::{Array, BigInt, Bool, Nullable, SmallInt};
use storage_core::backend::RowReader;
use storage_core::backend::history::{self, Lapse};
use storage_core::{
    Claim, ErrorText, Fenced, JobId, Kind, LeaseTtl, LeasedJob, Result, Timestamp, Token, Verdict,
};

use super::row::JobRow;
use super::{Query, Session, bigint, bind_ids, bind_kinds, millis};
use crate::ledger::Format;
use crate::places::{Check, is_cheap};

#[derive(QueryableByName)]
struct Claimed {
    #[diesel(embed)]
    job: JobRow,
    #[diesel(sql_type = BigInt)]
    seq: i64,
    #[diesel(sql_type = BigInt)]
    lease_end: i64,
    /// The token and the end of the lease that it has taken over.
    #[diesel(sql_type = Nullable<Array<Nullable<BigInt>>>)]
    lapsed: Option<Vec<Option<i64>>>,
}

fn read_lease(lease: &[Option<i64>]) -> Option<(Token, Timestamp)> {
    let &[Some(token), Some(end)] = lease else {
        return None;
    };
    Some((Token::from_i64(token)?, Timestamp::clamped(end)))
}

/// A row of `outbox_claim_from`: a job, or last the pages that it took to find them.
struct Row {
    job: Option<Claimed>,
    pages: Option<i64>,
}

impl QueryableByName<Pg> for Row {
    fn build<'a>(row: &impl NamedRow<'a, Pg>) -> deserialize::Result<Self> {
        let pages = NamedRow::get::<Nullable<BigInt>, Option<i64>>(row, "pages")?;
        let job = match pages {
            Some(_) => None,
            None => Some(Claimed::build(row)?),
        };
        Ok(Self { job, pages })
    }
}

impl Session<'_> {
    pub(crate) fn claim(&mut self, claim: &Claim) -> Result<Vec<LeasedJob>> {
        loop {
            let token = claim.token()?;
            let rows = self.lease_rows(claim, token)?;
            let has_rows = !rows.is_empty();
            let mut jobs = self.follow_up(rows, token)?;
            // An empty claim means that nothing is due, so damaged rows must not cause one.
            if !has_rows || !jobs.is_empty() {
                jobs.sort_by_key(|(seq, leased)| (leased.job.priority, leased.job.due, *seq));
                return Ok(jobs.into_iter().map(|(_, leased)| leased).collect());
            }
        }
    }

    pub(crate) fn lease(
        &mut self,
        jobs: &[JobId],
        token: Token,
        ttl: LeaseTtl,
    ) -> Result<Vec<LeasedJob>> {
        self.require_format_2()?;
        let sql = "SELECT * FROM outbox_lease_jobs($1, $2, $3, $4)";
        let query = bind_ids(self.settings.timed_query(sql), jobs)
            .bind::<BigInt, _>(token.as_i64())
            .bind::<BigInt, _>(millis(ttl.get()));
        let rows = self.rows(query)?;
        let leased = self.follow_up(rows, token)?.into_iter();
        let mut leased = HashMap::<_, _>::from_iter(leased.map(|(_, it)| (it.job.id, it)));
        Ok(jobs.iter().filter_map(|id| leased.remove(id)).collect())
    }

    /// Buries the rows that are damaged, and tells the history of them and of lapses. Returns the
    /// other jobs, each with its seq.
    fn follow_up(&mut self, rows: Vec<Claimed>, token: Token) -> Result<Vec<(i64, LeasedJob)>> {
        let (mut jobs, mut lapses, mut damaged) = (Vec::new(), Vec::new(), Vec::new());
        for row in rows {
            let mut reader = RowReader::new();
            let lease_end = Timestamp::clamped(row.lease_end);
            let leased = LeasedJob::new(row.job.read(&mut reader), token, lease_end);
            let lapsed = row.lapsed.as_deref().and_then(read_lease);
            lapses.extend(lapsed.map(|lease| Lapse::of(&leased.job, lease)));
            match reader.damage(leased.job.id) {
                Some(reason) => damaged.push((leased, reason)),
                None => jobs.push((row.seq, leased)),
            }
        }
        history::lapsed(self, &lapses)?;
        if !damaged.is_empty() {
            self.atomically(|session| session.bury(&damaged))?;
        }
        Ok(jobs)
    }

    fn bury(&mut self, damaged: &[(LeasedJob, ErrorText)]) -> Result<()> {
        let death = |(leased, reason): &(LeasedJob, ErrorText)| {
            leased.lease().settle(Verdict::Dead(reason.clone()))
        };
        let results = self.settle(&Vec::from_iter(damaged.iter().map(death)))?;
        if history::is_in_use(self)? {
            for ((leased, reason), result) in damaged.iter().zip(results) {
                if result == Fenced::Applied {
                    history::buried(self, &leased.job, reason)?;
                }
            }
        }
        Ok(())
    }

    fn lease_rows(&mut self, claim: &Claim, token: Token) -> Result<Vec<Claimed>> {
        let kinds = Vec::from_iter(claim.kinds().iter().map(|(kind, _)| kind));
        let Some(places) = &self.places else {
            let sql = match self.format {
                Format::Second => {
                    "SELECT * FROM outbox_claim_afresh($1, $2, $3, $4, $5, $6, $7, $8, $9)"
                }
                Format::First | Format::MayBeFirst => {
                    "SELECT *, NULL::bigint[] AS lapsed
                     FROM outbox_claim_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9)"
                }
            };
            return self.rows(bind_claim(
                self.settings.timed_query(sql),
                claim,
                &kinds,
                token,
            ));
        };
        let (mut memory, mut check) = (places.memory(), Check::Yes);
        let place_ahead = places.may_place_ahead();
        let (rows, pages) = loop {
            let sql = "SELECT * FROM outbox_claim_from(
                $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)";
            let query = memory.bind_starts(self.settings.query(sql), &kinds, check);
            let query = self.settings.bind_clock(query.bind::<Bool, _>(place_ahead));
            let mut rows: Vec<Row> = self.rows(bind_claim(query, claim, &kinds, token))?;
            match rows.pop().and_then(|last| last.pages) {
                Some(pages) => break (rows, pages),
                // The remembered places are out of date, so the statement claimed nothing.
                None => (memory, check) = (self.advance_places(&kinds)?, Check::No),
            }
        };

        if let Some(places) = &mut self.places {
            if place_ahead && rows.is_empty() {
                places.placed_ahead();
            }
            if check == Check::No || !is_cheap(pages, kinds.len(), rows.len()) {
                places.advance_later(&kinds);
            }
        }
        Ok(rows.into_iter().filter_map(|row| row.job).collect())
    }
}

fn bind_claim(query: Query, claim: &Claim, kinds: &[&Kind], token: Token) -> Query {
    let maxima = claim.kinds().iter().map(|(_, max)| bigint(*max));
    bind_kinds(query, kinds)
        .bind::<Array<BigInt>, _>(Vec::from_iter(maxima))
        .bind::<SmallInt, _>(claim.lowest_priority().rank() as i16)
        .bind::<BigInt, _>(bigint(claim.total()))
        .bind::<BigInt, _>(bigint(claim.byte_budget()))
        .bind::<BigInt, _>(token.as_i64())
        .bind::<BigInt, _>(millis(claim.ttl().get()))
}
