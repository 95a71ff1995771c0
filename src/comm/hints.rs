//! The hints that a communicator keeps and reports. None changes how its messages travel.

use crate::base::Info;

const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

/// The hint that names a kind of hardware.
pub const RESOURCE_KEY: &str = "mpi_hw_resource_type";
const ASSERTED_MEMORY: &str = "mpi_assert_memory_alloc_kinds";

#[derive(Default)]
pub struct CommHints {
    asserted: [bool; ASSERTIONS.len()],
    memory: Option<String>,
    /// The hardware that the communicator was split by.
    pub resource: Option<&'static str>,
}

impl CommHints {
    /// Ignores unknown keys, and values that mean nothing for their key.
    pub fn update(&mut self, info: &Info) {
        for (key, asserted) in ASSERTIONS.iter().zip(&mut self.asserted) {
            *asserted = info.get(key).and_then(|value| value.trim().parse().ok()).unwrap_or(*asserted);
        }
        let known = |kind: &str| matches!(kind.trim().split(':').next(), Some("mpi" | "system"));
        if let Some(kinds) = info.get(ASSERTED_MEMORY).filter(|kinds| kinds.split(',').all(known)) {
            self.memory = Some(kinds.to_owned());
        }
    }

    pub fn report(&self) -> Info {
        let mut info = Info::default();
        for (key, asserted) in ASSERTIONS.iter().zip(self.asserted) {
            info.set(key, &asserted.to_string());
        }
        info.set("mpi_memory_alloc_kinds", "mpi,system");
        self.memory.iter().for_each(|kinds| info.set(ASSERTED_MEMORY, kinds));
        self.resource.iter().for_each(|resource| info.set(RESOURCE_KEY, resource));
        info
    }
}
