//! All contact with Git: reading commits and working trees, and writing signed ones.

mod commit_files;
mod location;
mod signing;
mod source;
mod transport;
mod watch;
pub mod worktree;

pub use location::Location;
pub use signing::SigningKey;
pub use source::{Commit, Source};
pub use transport::Credentials;
pub use watch::RefWatcher;
