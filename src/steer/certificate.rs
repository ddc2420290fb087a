//! The webhook's certificates. They never leave memory, and only the API server is told to trust them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

const RENEWAL: Duration = Duration::from_hours(24 * 10);
/// Long enough to wait for its turn and then serve it, with as much again to spare.
const LIFETIME: Duration = Duration::from_hours(24 * 30);
const CLOCK_SKEW: Duration = Duration::from_hours(24);

/// The next certificate is trusted long before it is served, so renewal leaves no gap.
pub struct Certificates {
    host: String,
    current: Certificate,
    next: Certificate,
    renewed: SystemTime,
}

struct Certificate {
    pem: String,
    tls: Arc<ServerConfig>,
}

impl Certificates {
    pub fn new(host: &str, now: SystemTime) -> Result<Self> {
        Ok(Self {
            host: host.to_owned(),
            current: Certificate::new(host, now)?,
            next: Certificate::new(host, now)?,
            renewed: now,
        })
    }

    pub fn renew_if_due(&mut self, now: SystemTime) -> Result<()> {
        match now.duration_since(self.renewed).unwrap_or_default() {
            age if age < RENEWAL => {}
            // After a long sleep the next one may have expired as well.
            age if age > 2 * RENEWAL => *self = Self::new(&self.host, now)?,
            _ => {
                (self.current, self.renewed) =
                    (std::mem::replace(&mut self.next, Certificate::new(&self.host, now)?), now)
            }
        }
        Ok(())
    }

    pub fn tls(&self) -> Arc<ServerConfig> {
        Arc::clone(&self.current.tls)
    }

    pub fn bundle(&self) -> String {
        format!("{}{}", self.current.pem, self.next.pem)
    }
}

impl Certificate {
    #[expect(deprecated, reason = "ring is the provider that the Kubernetes client links already")]
    fn new(host: &str, now: SystemTime) -> Result<Self> {
        let mut params = rcgen::CertificateParams::new([host.to_owned()])?;
        (params.not_before, params.not_after) =
            ((now - CLOCK_SKEW).into(), (now + LIFETIME).into());
        let key = rcgen::KeyPair::generate()?;
        let certificate = params.self_signed(&key)?;
        let tls = ServerConfig::builder_with_provider(
            tokio_rustls::rustls::crypto::ring::default_provider().into(),
        )
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate.der().clone()],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        )?;
        Ok(Self { pem: certificate.pem(), tls: Arc::new(tls) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewed_certificate_was_trusted_before_it_is_served() {
        let start = SystemTime::now();
        let mut certificates = Certificates::new("stowage.example.com", start).unwrap();
        let (served, trusted) = (certificates.current.pem.clone(), certificates.bundle());
        certificates.renew_if_due(start + RENEWAL / 2).unwrap();
        assert_eq!(certificates.bundle(), trusted);
        certificates.renew_if_due(start + RENEWAL).unwrap();
        assert!(certificates.current.pem != served && trusted.contains(&certificates.current.pem));
        assert!(!certificates.bundle().contains(&served));
    }
}
