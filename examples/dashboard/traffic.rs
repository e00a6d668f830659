//! What the shop's tenants put.

use outbox::prelude::*;
use outbox::{Event, Result, SqliteStore, Step, Target, Workflow};
use serde_json::json;

const TENANTS: [&str; 5] = ["acme", "acme", "globex", "initech", "umbrella"];

pub(crate) struct Traffic {
    next_order: u64,
}

impl Traffic {
    pub(crate) fn new() -> Self {
        Self { next_order: 10_000 }
    }

    pub(crate) fn order(&mut self, store: &SqliteStore) -> Result<()> {
        self.next_order += 1;
        let (order, tenant) = (self.next_order, TENANTS[fastrand::usize(..TENANTS.len())]);
        let payload = json!({
            "order": order,
            "to": format!("buyer{}@example.com", order % 97),
            "items": [{ "sku": "teapot", "quantity": 1 + order % 3 }],
        });
        let job = |name| NewJob::new(name, payload.to_string()).group(tenant);
        let hook =
            json!({ "url": format!("https://{tenant}.example/hook"), "secret": "whsec_demo" });
        let target = Target::new("webhook", tenant).snapshot(hook.to_string());
        let event = Event::new(format!("order-{order}"), "order", payload.to_string());
        store.write(|tx| {
            let receipt = job("email.receipt").unique_key(format!("receipt-{order}"));
            tx.put(receipt.header("request-id", format!("{:016x}", fastrand::u64(..))))?;
            tx.put(job("billing.charge"))?;
            tx.publish(event.group(tenant).targets([target])).map(drop)
        })
    }
}

/// It gets stuck if one of its `tables` is `invoices`.
pub(crate) fn export(id: &str, tables: &[&str]) -> Workflow {
    let job = |part: &str| NewJob::new("export.run", part.to_owned());
    let step = |name: &str| Step::new(name).job(job(name));
    Workflow::new(id)
        .step(step("plan"))
        .step(
            Step::new("tables")
                .jobs(tables.iter().map(|it| job(it)))
                .after("plan"),
        )
        .step(step("images").after("plan"))
        .step(step("zip").after("tables").after("images"))
        .step(step("notify").after("zip").after("plan"))
}
