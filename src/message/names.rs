//! The standard header names that the rules look for. As plain text, they are compared without a call.

pub const ACCEPT: &str = "accept";
pub const ACCEPT_ENCODING: &str = "accept-encoding";
pub const ACCEPT_LANGUAGE: &str = "accept-language";
pub const CONNECTION: &str = "connection";
pub const CONTENT_LENGTH: &str = "content-length";
pub const CONTENT_TYPE: &str = "content-type";
pub const COOKIE: &str = "cookie";
pub const EXPECT: &str = "expect";
pub const HOST: &str = "host";
pub const ORIGIN: &str = "origin";
pub const REFERER: &str = "referer";
pub const TRANSFER_ENCODING: &str = "transfer-encoding";
pub const UPGRADE: &str = "upgrade";
pub const USER_AGENT: &str = "user-agent";
