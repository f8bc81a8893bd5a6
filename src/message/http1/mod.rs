//! The HTTP/1 that robotgate reads and writes itself.
