//! RPC over RDMA, through the drivers and the models.

mod adapters;
mod block_store;
mod calls;
mod connections;
mod copies;
mod load;
mod parts;
mod peers;
mod raw;
mod recovery;
mod rig;
mod sendable;
mod strange_clients;
mod strange_servers;
mod waiting;
