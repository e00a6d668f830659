//! The groups that targets name for their deliveries.
//!
//! They follow the envelope in the event job's payload, where release 1 passes over them; in a page
//! it would take them for damage. There is one section for each page that has any: the kind and id
//! of the page's first target, and then as one field each target's group, empty for none.

use crate::Target;
use crate::encoding::{Decoder, Encoder};

/// Adds the section for a page of `targets`, if it needs one.
pub(super) fn write_section(out: &mut Vec<u8>, targets: &[Target]) {
    let has_any = targets.iter().any(|target| target.group.is_some());
    let Some(first) = targets.first().filter(|_| has_any) else {
        return;
    };
    let mut groups = Vec::new();
    for target in targets {
        groups.bytes(target.group.as_deref().unwrap_or_default());
    }
    out.bytes(&first.kind).bytes(&first.id).bytes(groups);
}

/// Gives a page of `targets` the groups that `sections` has for them. `None` if it is damaged.
pub(super) fn assign(mut sections: Decoder<'_>, targets: &mut [Target]) -> Option<()> {
    while let Some(first) = targets.first().filter(|_| !sections.is_empty()) {
        let (kind, id) = (sections.text()?, sections.text()?);
        let mut groups = Decoder(sections.bytes()?);
        if (kind, id) == first.identity() {
            for target in targets {
                let group = groups.text()?;
                target.group = (!group.is_empty()).then(|| group.to_owned());
            }
            break;
        }
    }
    Some(())
}
