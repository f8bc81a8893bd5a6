//! Seeded traffic, sent through the real guard and the real table of visitors at a modelled origin.

mod calm_tests;
mod crowd_tests;
mod origin;
mod run;
mod traffic;
