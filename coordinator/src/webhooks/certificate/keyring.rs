//! The self-issued certificates, and the decision when to replace them.
//!
//! Three are trusted at any time: the previous one, the one being served, and the next. So each is trusted
//! long before any replica serves it and long after, and a rotation needs no particular order of writes.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Context;
use k8s_openapi::ByteString;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose};
use rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    sign::CertifiedKey,
};

/// Certificates are backdated by this much, for an API server whose clock is behind.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

pub type SecretData = BTreeMap<String, ByteString>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Keyring {
    previous_certificate: Vec<u8>,
    current: Identity,
    next: Identity,
}

/// A certificate and its key, in PEM.
#[derive(Clone, Default, PartialEq)]
struct Identity {
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Keyring {
    pub fn from_secret(data: &SecretData) -> Self {
        let entry = |key: &str| {
            data.get(key)
                .map(|value| value.0.clone())
                .unwrap_or_default()
        };
        Self {
            previous_certificate: entry("previous.crt"),
            current: Identity {
                certificate: entry("tls.crt"),
                key: entry("tls.key"),
            },
            next: Identity {
                certificate: entry("next.crt"),
                key: entry("next.key"),
            },
        }
    }

    pub fn into_secret(self) -> SecretData {
        let entries = [
            ("previous.crt", self.previous_certificate),
            ("tls.crt", self.current.certificate),
            ("tls.key", self.current.key),
            ("next.crt", self.next.certificate),
            ("next.key", self.next.key),
        ];
        entries
            .into_iter()
            .map(|(key, value)| (key.to_owned(), ByteString(value)))
            .collect()
    }

    pub fn serving_key(&self) -> anyhow::Result<CertifiedKey> {
        self.current.load()
    }

    /// What the API server is to trust.
    pub fn bundle(&self) -> Vec<u8> {
        [
            &self.previous_certificate[..],
            &self.current.certificate,
            &self.next.certificate,
        ]
        .concat()
    }

    /// The keyring that should replace this one, if any part is missing, broken or in its last third.
    pub fn renewed(
        &self,
        host: &str,
        lifetime: Duration,
        now: SystemTime,
    ) -> anyhow::Result<Option<Self>> {
        let third = lifetime / 3;
        let lasts = |identity: &Identity| identity.verify(host, now + third).is_ok();
        let issue = |validity| Identity::issue(host, now, validity);
        if lasts(&self.current) {
            if lasts(&self.next) {
                return Ok(None);
            }
            return Ok(Some(Self {
                next: issue(lifetime)?,
                ..self.clone()
            }));
        }
        let still_valid = self.current.verify(host, now).is_ok();
        Ok(Some(Self {
            previous_certificate: if still_valid {
                self.current.certificate.clone()
            } else {
                Vec::new()
            },
            current: if lasts(&self.next) {
                self.next.clone()
            } else {
                issue(2 * third)?
            },
            next: issue(lifetime)?,
        }))
    }
}

impl Identity {
    /// Self-signed and not a CA, so that its key cannot sign other certificates.
    fn issue(host: &str, now: SystemTime, validity: Duration) -> anyhow::Result<Self> {
        let mut params = CertificateParams::new([host.to_owned()])?;
        params
            .distinguished_name
            .push(DnType::CommonName, "predrain");
        params.not_before = (now - CLOCK_SKEW).into();
        params.not_after = (now + validity).into();
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        Ok(Self {
            certificate: params.self_signed(&key)?.pem().into(),
            key: key.serialize_pem().into(),
        })
    }

    fn load(&self) -> anyhow::Result<CertifiedKey> {
        let chain =
            CertificateDer::pem_slice_iter(&self.certificate).collect::<Result<Vec<_>, _>>();
        let chain = chain
            .ok()
            .filter(|chain| !chain.is_empty())
            .context("it has no certificate in PEM")?;
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .ok()
            .context("it has no private key in PEM")?;
        Ok(CertifiedKey::from_der(
            chain,
            key,
            &aws_lc_rs::default_provider(),
        )?)
    }

    fn verify(&self, host: &str, at: SystemTime) -> anyhow::Result<()> {
        verify(self.load()?.end_entity_cert()?, &self.certificate, host, at)
    }
}

impl std::fmt::Debug for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

/// Checks a certificate as a client that trusts `bundle` would.
fn verify(
    certificate: &CertificateDer,
    bundle: &[u8],
    host: &str,
    at: SystemTime,
) -> anyhow::Result<()> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?;
    let at = UnixTime::since_unix_epoch(at.duration_since(UNIX_EPOCH)?);
    verifier.verify_server_cert(certificate, &[], &ServerName::try_from(host)?, &[], at)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "predrain-webhook.predrain.svc";
    const DAY: Duration = Duration::from_secs(86_400);
    const LIFETIME: Duration = Duration::from_secs(90 * 86_400);

    fn day(number: u32) -> SystemTime {
        UNIX_EPOCH + (20_000 + number) * DAY
    }

    fn renewed(keyring: &Keyring, on: u32) -> Option<Keyring> {
        keyring.renewed(HOST, LIFETIME, day(on)).unwrap()
    }

    fn trusts(api_server: &Keyring, replica: &Keyring, on: u32) -> bool {
        let served = replica.serving_key().unwrap();
        verify(
            served.end_entity_cert().unwrap(),
            &api_server.bundle(),
            HOST,
            day(on),
        )
        .is_ok()
    }

    #[test]
    fn a_rotation_is_safe_whichever_side_learns_of_it_first() {
        let mut keyring = renewed(&Keyring::default(), 0).unwrap();
        let mut rotations = Vec::new();
        for today in 0..130 {
            assert!(trusts(&keyring, &keyring, today));
            if let Some(new) = renewed(&keyring, today) {
                assert!(trusts(&keyring, &new, today) && trusts(&new, &keyring, today));
                assert_ne!(new.current, keyring.current);
                assert_eq!(renewed(&new, today), None);
                keyring = Keyring::from_secret(&new.into_secret());
                rotations.push(today);
            }
        }
        assert_eq!(rotations, [31, 61, 92, 122]);
    }

    #[test]
    fn a_broken_entry_is_mended_with_what_is_already_trusted() {
        let good = renewed(&Keyring::default(), 0).unwrap();
        let stranger = renewed(&Keyring::default(), 0).unwrap().into_secret();
        for key in ["tls.crt", "tls.key", "next.crt", "next.key"] {
            for value in [ByteString(b"garbage".to_vec()), stranger[key].clone()] {
                let mut data = good.clone().into_secret();
                data.insert(key.into(), value);
                let mended = renewed(&Keyring::from_secret(&data), 1).unwrap();
                assert!(trusts(&good, &mended, 1), "{key}");
                assert_eq!(renewed(&mended, 1), None, "{key}");
            }
        }
    }

    #[test]
    fn an_expired_or_misnamed_keyring_is_replaced() {
        let old = renewed(&Keyring::default(), 0).unwrap();
        assert!(!trusts(&old, &old, 400));
        let new = renewed(&old, 400).unwrap();
        assert!(trusts(&new, &new, 400));

        let moved = old
            .renewed("other.predrain.svc", LIFETIME, day(0))
            .unwrap()
            .unwrap();
        assert!(moved.current.verify("other.predrain.svc", day(0)).is_ok());
    }
}
