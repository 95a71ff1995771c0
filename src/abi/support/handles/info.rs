//! The handles of info objects. They work at any time and on any thread, whatever the thread level.

use std::sync::LazyLock;

use super::table::HandleTable;
use crate::abi::support::prelude::*;

/// The only kind of memory that rmpi can tell apart is the system's, which includes what MPI allocates.
pub const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

/// An info object. A call that takes hints shares the current ones, and a change copies them if need be.
#[derive(Default)]
pub struct InfoObject(pub Mutex<Arc<Info>>);

// SAFETY: it changes only under `CHANGING`.
pub static INFOS: HandleTable<InfoObject> =
    unsafe { HandleTable::new(MPI_INFO_NULL, "MPI_INFO_NULL", "an info object", ErrorClass::Info) };
pub static CHANGING: Mutex<()> = Mutex::new(());
/// `MPI_INFO_ENV`, which is empty until MPI starts.
static ENV: LazyLock<InfoObject> = LazyLock::new(InfoObject::default);

impl InfoObject {
    pub fn now(&self) -> Arc<Info> {
        lock(&self.0).clone()
    }
}

pub fn lookup(handle: MPI_Info, name: &str) -> Result<&'static InfoObject> {
    if handle == MPI_INFO_ENV { Ok(&ENV) } else { INFOS.get(handle, name) }
}

/// The hints that a call was given. `MPI_INFO_NULL` has none.
pub fn hints(handle: MPI_Info, name: &str) -> Result<Arc<Info>> {
    if handle == MPI_INFO_NULL { Ok(Arc::default()) } else { lookup(handle, name).map(InfoObject::now) }
}

/// A body that returns an [`Info`] gives the program a new object.
impl Output<MPI_Info> for Info {
    fn store(self, to: &mut MPI_Info, _name: &str) -> Result<()> {
        let _changing = lock(&CHANGING);
        *to = INFOS.insert(InfoObject(Mutex::new(Arc::new(self))))?;
        Ok(())
    }
}

pub fn set_env(info: Info) {
    *lock(&ENV.0) = Arc::new(info);
}
