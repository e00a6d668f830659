//! Fan-out's stored layouts and derived names. All of them are frozen.
//!
//! - An event job's payload is an envelope: format 1, id, topic, version, time (-1 for "when
//!   published"), payload. The groups that targets name follow it; see `groups`.
//! - A page is targets, one after another: kind, id, snapshot.
//! - A delivery's payload is the envelope with its time filled in, then one target.

use sha2::{Digest, Sha256};

use crate::encoding::{Decoder, Encoder};
use crate::job::text;
use crate::{DeliveryId, Error, Key, Kind, Result, Target, Timestamp, limits};

const FORMAT: u8 = 1;

#[derive(Clone, Copy)]
pub(crate) struct Envelope<'a> {
    pub(crate) id: &'a str,
    pub(crate) topic: &'a str,
    pub(crate) version: u32,
    pub(crate) occurred_at: Option<Timestamp>,
    pub(crate) payload: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.u8(FORMAT)
            .bytes(self.id)
            .bytes(self.topic)
            .u32(self.version);
        out.i64(self.occurred_at.map_or(-1, Timestamp::as_millis))
            .bytes(self.payload);
        out
    }

    pub(crate) fn read(input: &mut Decoder<'a>) -> Option<Self> {
        input.u8().filter(|&format| format == FORMAT)?;
        Some(Self {
            id: input.text()?,
            topic: input.text()?,
            version: input.u32()?,
            occurred_at: match input.i64()? {
                -1 => None,
                millis => Some(Timestamp::from_millis(millis).ok()?),
            },
            payload: input.bytes()?,
        })
    }
}

pub(crate) fn write_target(out: &mut impl Encoder, target: &Target) {
    out.bytes(&target.kind)
        .bytes(&target.id)
        .bytes(&target.snapshot);
}

pub(crate) fn read_target(input: &mut Decoder<'_>) -> Option<Target> {
    Some(Target::new(input.text()?, input.text()?).snapshot(input.bytes()?))
}

pub(crate) fn delivery_size(envelope_bytes: usize, target: &Target) -> usize {
    let lengths = 3 * size_of::<u32>();
    envelope_bytes + lengths + target.kind.len() + target.id.len() + target.snapshot.len()
}

/// What routes, groups and orders one delivery.
pub(crate) struct Address {
    pub(crate) kind: Kind,
    pub(crate) group: Key,
    pub(crate) ordering_key: Option<Key>,
}

/// `key` and `group` are the event's.
pub(crate) fn address(
    event: &Envelope<'_>,
    key: Option<&Key>,
    group: Option<&Key>,
    target: &Target,
) -> Result<Address> {
    let Target { kind, id, .. } = target;
    text::check("the target id", id, limits::KEY_BYTES)?;
    // The id's length says where it ends, since both it and the key may hold dots.
    let ordering_key = key.map(|key| format!("fanout.{kind}.{}.{id}.{key}", id.len()));
    // Checked even if it is not used, since a dispatcher of release 1 would use it.
    let default_group = Key::named("a delivery's group", &default_group(target))?;
    Ok(Address {
        kind: delivery_kind(kind, event.topic, event.version)?,
        group: match &target.group {
            Some(own) => Key::named("a target's group", own)?,
            None => group.cloned().unwrap_or(default_group),
        },
        ordering_key: ordering_key
            .map(|key| Key::named("a delivery's ordering key", &key))
            .transpose()?,
    })
}

pub(crate) fn default_group(target: &Target) -> String {
    format!("{}.{}", target.kind, target.id)
}

/// What the name of every delivery starts with.
pub const DELIVERY_PREFIX: &str = "fanout.";

pub(crate) fn delivery_kind(target_kind: &str, topic: &str, version: u32) -> Result<Kind> {
    text::check("the target kind", target_kind, limits::NAME_BYTES)?;
    if target_kind.contains('.') {
        return Err(Error::invalid(format!(
            "the target kind {target_kind:?} has a dot; remove it"
        )));
    }
    let name = format!("{DELIVERY_PREFIX}{target_kind}.{topic}");
    text::check("a delivery's name", &name, limits::NAME_BYTES)?;
    Kind::new(name, version)
}

/// A UUIDv8 from the SHA-256 of a label, the event's id, and the target's kind and id.
pub(crate) fn delivery_id(event_id: &str, target: &Target) -> DeliveryId {
    let mut hash = Sha256::new();
    hash.bytes("outbox.delivery.1")
        .bytes(event_id)
        .bytes(&target.kind)
        .bytes(&target.id);
    let digest = hash.finalize();
    let id = uuid::Builder::from_custom_bytes(std::array::from_fn(|index| digest[index]));
    DeliveryId::from_u128(id.into_uuid().as_u128())
}
