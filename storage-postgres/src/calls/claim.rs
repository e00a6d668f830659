//! Claims.

use diesel::QueryableByName;
use diesel::deserialize;
use diesel::pg::Pg;
use diesel::row::NamedRow;
use diesel::sql_types::{Array, BigInt, Nullable, SmallInt};
use storage_core::backend::RowReader;
use storage_core::{Claim, Kind, LeasedJob, Result, Timestamp, Token, Verdict};

use super::row::JobRow;
use super::{Query, Session, bigint, bind_kinds, millis};
use crate::places::{PlacesSql, RECALL, Report};

#[derive(QueryableByName)]
struct Claimed {
    #[diesel(embed)]
    job: JobRow,
    #[diesel(sql_type = BigInt)]
    seq: i64,
    #[diesel(sql_type = BigInt)]
    lease_end: i64,
}

/// A row of `outbox_claim_from`.
enum Row {
    Job(Claimed),
    Places(Report),
}

impl QueryableByName<Pg> for Row {
    fn build<'a>(row: &impl NamedRow<'a, Pg>) -> deserialize::Result<Self> {
        match NamedRow::get::<Nullable<PlacesSql>, _>(row, "places")? {
            Some(report) => Ok(Self::Places(report)),
            None => Claimed::build(row).map(Self::Job),
        }
    }
}

impl Session<'_> {
    pub(crate) fn claim(&mut self, claim: &Claim) -> Result<Vec<LeasedJob>> {
        loop {
            let token = Token::random()?;
            let (mut jobs, mut damaged) = (Vec::new(), Vec::new());
            for row in self.lease_rows(claim, token)? {
                let mut reader = RowReader::new();
                let lease_end = Timestamp::clamped(row.lease_end);
                let leased = LeasedJob::new(row.job.read(&mut reader), token, lease_end);
                match reader.damage(leased.job.id) {
                    Some(reason) => damaged.push(leased.lease().settle(Verdict::Dead(reason))),
                    None => jobs.push((row.seq, leased)),
                }
            }
            self.settle(&damaged)?;
            // An empty claim means that nothing is due, so damaged rows must not cause one.
            if damaged.is_empty() || !jobs.is_empty() {
                jobs.sort_by_key(|(seq, leased)| (leased.job.priority, leased.job.due, *seq));
                return Ok(jobs.into_iter().map(|(_, leased)| leased).collect());
            }
        }
    }

    fn lease_rows(&mut self, claim: &Claim, token: Token) -> Result<Vec<Claimed>> {
        let kinds = Vec::from_iter(claim.kinds().iter().map(|(kind, _)| kind));
        let Some(places) = &self.places else {
            let sql = "SELECT * FROM outbox_claim_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9)";
            return self.rows(bind_claim(
                self.settings.timed_query(sql),
                claim,
                &kinds,
                token,
            ));
        };
        let query = self.settings.query(&format!(
            "SELECT * FROM outbox_claim_from({RECALL}, $11, $12, $13, $14, $15, $16, $17, $18, $19)"
        ));
        let query = self.settings.bind_clock(places.bind(query, &kinds));

        let rows = self.rows(bind_claim(query, claim, &kinds, token))?;
        let mut jobs = Vec::with_capacity(rows.len());
        for row in rows {
            match row {
                Row::Job(job) => jobs.push(job),
                Row::Places(report) => self.learn_places(&kinds, &report),
            }
        }
        Ok(jobs)
    }

    pub(super) fn learn_places(&mut self, kinds: &[&Kind], report: &Report) {
        if let Some(places) = &mut self.places {
            places.learn(kinds, report);
        }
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
