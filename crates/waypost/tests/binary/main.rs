//! The `waypost` binary, used as its users use it.

mod api;
mod backends;
mod cli;
mod client;
mod configuration;
mod consul;
mod crashes;
mod examples;
mod limits;
mod resolvers;
mod router;
mod run;
mod scale;
mod support;
mod watches;
