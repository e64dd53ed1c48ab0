//! Real registries, on loopback and with update checks off.

mod consul;

pub use self::consul::Consul;
