//! The algorithms. Each file opens with its source, when it is chosen, its restrictions and its cost.
//!
//! In those, *p* is the number of ranks, *k* the radix, *K* the number of nodes and *n* the bytes of a buffer or block.
//!
//! | where | files |
//! |---|---|
//! | one subgroup on a board | `one_round`, `sliced_reduce`, `direct_alltoall`, `direct_listed`, `direct_scan` |
//! | up and down the hierarchy | `single_copy`, `knomial_bcast`, `knomial_reduce`, `knomial_gather`, `node_aggregation` |
//! | among the nodes' leaders | `recursive_doubling`, `binomial_tree`, `rabenseifner`, `scatter_allgather` |
//! | by messages among all ranks | `bruck`, `pairwise_exchange`, `recursive_doubling_scan`, `linear` |
//! | between two groups | `intercomm` |

mod binomial_tree;
mod bruck;
pub mod direct_alltoall;
pub mod direct_listed;
pub mod direct_scan;
pub mod intercomm;
pub mod knomial_bcast;
pub mod knomial_gather;
pub mod knomial_reduce;
pub mod linear;
mod node_aggregation;
pub mod one_round;
pub mod pairwise_exchange;
pub mod prelude;
mod rabenseifner;
mod recursive_doubling;
mod recursive_doubling_scan;
mod scatter_allgather;
pub mod single_copy;
mod sliced_reduce;
