//! Turning a stored event into delivery jobs.

use std::time::Duration;

use super::codec::{self, Envelope};
use super::groups;
use crate::api::put::{fanout_of, only};
use crate::backend::CheckedJob;
use crate::encoding::Decoder;
use crate::store::finish::finish;
use crate::{
    Claim, Error, ErrorKind, ErrorText, Fenced, Job, Kind, LeaseTtl, Result, Store, Verdict,
};

/// Takes one step of dispatch in the write transaction `tx`: at most 1,000 deliveries or 16 MiB of
/// the first due event. Returns how many deliveries it made, or `None` if no event is due. An event
/// whose targets are used up is finished by a step of its own, which makes none.
///
/// A worker that dispatches fan-out calls this. The claim, the deliveries and the progress commit
/// together, so a crash leaves no lease behind and costs no attempt.
///
/// # Errors
///
/// If the store fails or has no fan-out. Roll the transaction back.
pub fn dispatch_step<S: Store + ?Sized>(tx: &mut S) -> Result<Option<usize>> {
    let claim = Claim::new(1, LeaseTtl::new(Duration::from_secs(60))?)?.with_kind(Kind::event(), 1);
    let Some(event) = tx.claim(&claim)?.pop() else {
        return Ok(None);
    };
    let unreadable =
        |what| Verdict::Dead(ErrorText::new(format!("the event's {what} cannot be read")));

    let mut payload = Decoder(&event.job.payload);
    let (made, verdict) = match Envelope::read(&mut payload) {
        None => (0, unreadable("envelope")),
        Some(envelope) => match fanout_of(tx)?.take_page(event.job.id)? {
            None => (0, Verdict::Done),
            Some(page) => match deliveries(&event.job, envelope, payload, &page) {
                Some(jobs) => (tx.insert(&jobs)?.len(), Verdict::Release),
                None => (0, unreadable("next page of targets")),
            },
        },
    };
    match only(finish(tx, &[event.lease().settle(verdict)])?)? {
        Fenced::Applied => Ok(Some(made)),
        Fenced::LeaseLost => Err(Error::classified(
            ErrorKind::Busy,
            "the event was taken over",
        )),
    }
}

fn deliveries(
    event: &Job,
    mut envelope: Envelope<'_>,
    sections: Decoder<'_>,
    page: &[u8],
) -> Option<Vec<CheckedJob>> {
    envelope.occurred_at.get_or_insert(event.created_at);
    let (mut page, mut targets) = (Decoder(page), Vec::new());
    while !page.is_empty() {
        targets.push(codec::read_target(&mut page)?);
    }
    groups::assign(sections, &mut targets)?;

    let (key, group) = (event.ordering_key.as_ref(), event.group.as_ref());
    let (encoded, mut jobs) = (envelope.encode(), Vec::new());
    for target in targets {
        let address = codec::address(&envelope, key, group, &target).ok()?;
        let mut payload = Vec::with_capacity(codec::delivery_size(encoded.len(), &target));
        payload.extend_from_slice(&encoded);
        codec::write_target(&mut payload, &target);
        jobs.push(CheckedJob {
            headers: event.headers.clone(),
            priority: event.priority,
            ordering_key: address.ordering_key,
            group: Some(address.group),
            ..CheckedJob::plain(address.kind, payload).ok()?
        });
    }
    Some(jobs)
}
