//! The names of the soak's jobs. Each job's payload is a number that no other has.

/// Several names and versions under one route, with priorities, delays, headers and unique keys.
pub(super) const MAILS: [&str; 3] = ["mail.welcome", "mail.receipt", "mail.digest"];
/// Under caps and turns, with progress and a result.
pub(super) const REPORT: &str = "report.build";
/// The deliveries of events, under rates.
pub(super) const HOOK: &str = "fanout.hook.placed";
/// Has an ordering key, which it holds when it fails.
pub(super) const SYNC: &str = "account.sync";
/// Has a transactional handler.
pub(super) const CREDIT: &str = "account.credit";
/// Is coalesced.
pub(super) const REINDEX: &str = "doc.reindex";
/// May expire.
pub(super) const CODE: &str = "code.send";
/// May die.
pub(super) const CHARGE: &str = "card.charge";
/// Is put by plain SQL, and has a batch handler.
pub(super) const IMPORT: &str = "import.row";
/// Is due in a day, until the operator moves it.
pub(super) const REMIND: &str = "later.remind";
/// Is due in a day, until the operator cancels it or its workflow.
pub(super) const NAG: &str = "later.nag";
/// The first step of a workflow. It adds the part with the next number.
pub(super) const LIST: &str = "export.list";
/// The second step.
pub(super) const PART: &str = "export.part";
/// The last step, with a transactional handler.
pub(super) const ZIP: &str = "export.zip";
/// The job of each schedule. Its payload is the schedule's name.
pub(super) const TICK: &str = "tick";
