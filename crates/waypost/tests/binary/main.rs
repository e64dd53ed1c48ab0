//! The `waypost` binary, used as its users use it.

mod api;
mod cli;
mod client;
mod configuration;
mod crashes;
mod limits;
mod resolvers;
mod scale;
mod support;
mod watches;
