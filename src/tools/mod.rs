//! Programs that run a repository's own code, each in a child process with limits.

pub mod kustomize;
pub mod nickel;
pub mod worker;
