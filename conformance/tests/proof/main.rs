//! Tests of the kit itself.

mod backend;
mod bugs;
mod faults;
mod runner;
mod rustdoc;

/// With no bug switched on the backend passes, so a failure under one is that bug's doing.
mod sound {
    conformance::suite!(
        crate::backend::Disk,
        fanout,
        durability,
        policies,
        history,
        editing
    );
}

/// The same backend with no optional part.
mod bare {
    conformance::suite!(crate::backend::Bare);
}
