//! An entry of an interruption's `status.dips`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::OutageCause;

/// An opted-in workload that lost a pod without a replacement. It is stored as `Kind namespace/name: Cause`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Dip {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub cause: OutageCause,
}

impl Dip {
    pub fn is_of(&self, kind: &str, namespace: &str, name: &str) -> bool {
        self.kind == kind && self.namespace == namespace && self.name == name
    }

    fn parse(stored: &str) -> Option<Self> {
        let (kind, rest) = stored.split_once(' ')?;
        let (namespace, rest) = rest.split_once('/')?;
        let (name, cause) = rest.rsplit_once(": ")?;
        Some(Self {
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
            cause: serde_json::from_value(cause.into()).ok()?,
        })
    }
}

impl fmt::Display for Dip {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (kind, namespace, name) = (&self.kind, &self.namespace, &self.name);
        write!(formatter, "{kind} {namespace}/{name}: {}", self.cause)
    }
}

impl From<Dip> for String {
    fn from(dip: Dip) -> Self {
        dip.to_string()
    }
}

impl TryFrom<String> for Dip {
    type Error = &'static str;

    fn try_from(stored: String) -> Result<Self, Self::Error> {
        Self::parse(&stored).ok_or("expected a dip such as `Deployment shop/web: CutOffReached`")
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn a_stored_dip_reads_back(
            kind in "[A-Za-z]{1,9}",
            namespace in "[a-z-]{1,9}",
            name in "[a-z0-9.: -]{1,12}",
            cause in select(&OutageCause::ALL[..]),
        ) {
            let dip = Dip { kind, namespace, name, cause };
            prop_assert_eq!(Dip::try_from(dip.to_string()), Ok(dip));
        }
    }
}
