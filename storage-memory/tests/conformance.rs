//! The conformance kit, on the memory backend.

use storage_core::{BoxError, ManualClock};
use storage_memory::MemoryStore;

struct Memory(MemoryStore);

impl conformance::Fixture for Memory {
    type Store = MemoryStore;

    fn create(clock: ManualClock) -> Result<Self, BoxError> {
        Ok(Self(MemoryStore::with_clock(clock)))
    }

    fn open(&self) -> Result<MemoryStore, BoxError> {
        Ok(self.0.clone())
    }
}

conformance::suite!(Memory, fanout, policies, history, editing);
