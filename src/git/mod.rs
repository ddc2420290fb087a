//! All contact with Git: reading commits and working trees, and writing signed ones.

mod cache;
mod commit_files;
mod location;
mod scratch;
mod signers;
mod signing;
mod source;
mod token;
mod transport;
mod watch;
pub mod worktree;

pub use location::Location;
pub use scratch::{Merge, Scratch};
pub use signers::AllowedSigners;
pub use signing::{SigningKey, signer_of};
pub use source::{Commit, Source};
pub use token::Token;
pub use transport::{Credentials, TooLarge};
pub use watch::RefWatcher;
