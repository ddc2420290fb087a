//! Programs that run a repository's own code, each in a child process with limits.

mod helm;
pub mod jobs;
mod kustomize;
pub mod nickel;
mod program;
pub mod worker;
