//! Collectives on plain values, as steps of the operations that make communicators and work on files.
//!
//! Each future owns the memory that its messages use, so dropping or leaking one harms no other memory.

use bytemuck::Pod;

use super::algorithm::prelude::*;
use super::algorithm::{knomial_bcast, knomial_gather};
use super::operations::{Allgather, Alltoall, Barrier, Bcast, Schedule};

impl TeamGuard<'_> {
    /// Returns once all ranks have called it.
    pub async fn barrier(&mut self) -> Result<()> {
        self.perform(&Barrier {}).await
    }

    /// Gives every member of this process's own group the root's values.
    pub async fn bcast_values<T: Pod + Send>(&mut self, values: &mut [T], root: Rank) -> Result<()> {
        let mut copy = values.to_vec();
        let data = Buffer::of_mut(&mut copy);
        if self.is_inter() {
            Box::pin(knomial_bcast::bcast(self, &data, root)).await?;
        } else {
            let is_root = root == self.team().rank();
            let role = if is_root { Role::Root(data, None) } else { Role::Member(root, data) };
            self.perform(&Bcast { role }).await?;
        }
        values.copy_from_slice(&copy);
        Ok(())
    }

    /// Collects a value from each member; on an intercommunicator, of the remote group.
    pub async fn allgather_value<T: Pod + Send>(&mut self, mine: T) -> Result<Vec<T>> {
        let size = self.team().targets().size();
        let (mut mine, mut all) = ([mine], vec![mine; size]);
        let blocks = Blocks::Even { all: Buffer::of_mut(&mut all), each: size_of::<T>() };
        self.perform(&Allgather { mine: Some(Buffer::of_mut(&mut mine)), blocks }).await?;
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
        self.perform(&Alltoall { send: None, receive }).await?;
        Ok(all)
    }

    /// Runs a collective as one step.
    async fn perform(&mut self, schedule: &impl Schedule) -> Result<()> {
        if let Some(one_round) = schedule.run_in_one_round(self) {
            return one_round.await;
        }
        schedule.run(self).await
    }
}
