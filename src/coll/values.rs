//! Collectives on plain values, as steps of the operations that make communicators and work on files.
//!
//! Each future owns the memory that its messages use, so dropping or leaking one harms no other memory.

use bytemuck::Pod;

use super::algorithm::{knomial_bcast, knomial_gather};
use super::blocks::{Blocks, Role};
use super::forms::{Allgather, Alltoall, Barrier, Bcast, Schedule};
use super::team::guard::TeamGuard;
use crate::base::{Rank, Result};
use crate::datatype::Buffer;

impl TeamGuard<'_> {
    /// Returns once all ranks have called it.
    pub async fn barrier(&mut self) -> Result<()> {
        // SAFETY: it has no buffer.
        unsafe { self.perform(&Barrier {}).await }
    }

    /// Gives every member of this process's own group the root's values.
    pub async fn bcast_values<T: Pod + Send>(&mut self, values: &mut [T], root: Rank) -> Result<()> {
        let mut copy = values.to_vec();
        self.bcast_owned(Buffer::of_mut(&mut copy), root).await?;
        values.copy_from_slice(&copy);
        Ok(())
    }

    async fn bcast_owned(&mut self, data: Buffer<'_>, root: Rank) -> Result<()> {
        if self.team().remote().is_some() {
            return Box::pin(knomial_bcast::bcast(self, &data, root)).await;
        }
        let role = if root == self.team().rank() { Role::Root(data, None) } else { Role::Member(root, data) };
        // SAFETY: the caller's future owns the memory.
        unsafe { self.perform(&Bcast { role }).await }
    }

    /// Collects a value from each member; on an intercommunicator, of the remote group.
    pub async fn allgather_value<T: Pod + Send>(&mut self, mine: T) -> Result<Vec<T>> {
        let size = self.team().targets().size();
        let (mut mine, mut all) = ([mine], vec![mine; size]);
        let blocks = Blocks::Even { all: Buffer::of_mut(&mut all), each: size_of::<T>() };
        // SAFETY: this future owns the memory.
        unsafe { self.perform(&Allgather { mine: Some(Buffer::of_mut(&mut mine)), blocks }).await }?;
        Ok(all)
    }

    /// Collects a value from each member of an intercommunicator's local group.
    pub async fn intra_allgather_value<T: Pod + Send>(&mut self, mine: T) -> Result<Vec<T>> {
        let mut all = vec![mine; self.team().size()];
        let blocks = Blocks::Even { all: Buffer::of_mut(&mut all), each: size_of::<T>() };
        Box::pin(knomial_gather::allgather(self, None, &blocks)).await?;
        Ok(all)
    }

    /// Gives each member of an intracommunicator its value, and collects one from each.
    pub async fn alltoall_values<T: Pod + Send + Sync>(&mut self, values: &[T]) -> Result<Vec<T>> {
        let mut all = values.to_vec();
        let receive = Blocks::split(&Buffer::of_mut(&mut all), self.team().size());
        // SAFETY: this future owns the memory.
        unsafe { self.perform(&Alltoall { send: None, receive }).await }?;
        Ok(all)
    }

    /// Runs a collective as one step.
    ///
    /// # Safety
    /// As for [`Schedule::run`].
    async unsafe fn perform(&mut self, schedule: &impl Schedule) -> Result<()> {
        if let Some(one_round) = schedule.run_in_one_round(self) {
            return one_round.await;
        }
        // SAFETY: the caller's promise.
        unsafe { schedule.run(self) }.await
    }
}
