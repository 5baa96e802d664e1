//! Access to the API server: the connection, the watches that fill the cache, and the Lease.

mod cache;
mod connection;
mod lease;
pub mod ownership;
pub mod read;
pub mod watches;

pub use cache::Cache;
pub use connection::{connect, in_time};
pub use lease::Election;
