//! Support shared by the tests that span crates.
