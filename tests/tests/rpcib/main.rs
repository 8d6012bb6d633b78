//! RPC over RDMA, through the drivers and the models.

mod calls;
mod connections;
mod load;
mod parts;
mod raw;
mod rig;
mod strange_clients;
mod strange_servers;
