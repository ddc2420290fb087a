use serde_json::Value;

use super::{Run, isolated};

pub struct Reply {
    /// 0 if there was no answer.
    pub status: u16,
    pub body: String,
}

impl Reply {
    /// Null if it is none.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

/// `flags` are curl's.
pub fn request(url: &str, flags: &[&str]) -> Reply {
    let mut curl = isolated("curl", &std::env::temp_dir());
    let output =
        Run::of(curl.args(["--silent", "--write-out", "%{http_code}", url]).args(flags)).stdout;
    let (body, status) = output.split_at(output.len() - 3);
    Reply { status: status.parse().unwrap(), body: body.to_owned() }
}
