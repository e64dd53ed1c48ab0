//! Tokens and TLS.

mod tls;
mod tokens;
