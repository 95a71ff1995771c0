//! What a client of PMI 1.1 can ask.

use crate::job::VersionTag;
use crate::job::bootstrap::pmi::line::{PmiLine, from_hex};
use crate::job::bootstrap::pmi::mapping;
use crate::job::control::codec;

#[derive(Debug, PartialEq)]
pub enum PmiRequest {
    Init,
    /// The server answers it alone.
    KvsQuery(KvsQuery),
    Barrier,
    Finalize,
    Abort(i32),
    /// The client is rmpi of a release that takes this launcher for another's.
    OtherRelease(VersionTag),
    /// With the start of the line.
    Unsupported(String),
}

#[derive(Debug, PartialEq)]
pub enum KvsQuery {
    Maxes,
    Appnum,
    StoreName,
    Universe,
    Put(String, String),
    Get(String),
}

impl PmiRequest {
    /// Whether it goes beyond what any client asks first, rmpi too.
    pub fn is_past_start(&self) -> bool {
        match self {
            Self::KvsQuery(KvsQuery::Get(key)) => key != mapping::KEY,
            Self::KvsQuery(KvsQuery::Put(..)) | Self::Barrier | Self::Finalize => true,
            _ => false,
        }
    }

    pub fn parse(line: &[u8]) -> Self {
        let line = PmiLine::new(line);
        let word = |key| line.word(key).map(str::to_owned);
        let known = || {
            Some(match line.word("cmd")? {
                "init" if line.number("pmi_version") == Some(1) => Self::Init,
                "get_maxes" => Self::KvsQuery(KvsQuery::Maxes),
                "get_appnum" => Self::KvsQuery(KvsQuery::Appnum),
                "get_my_kvsname" => Self::KvsQuery(KvsQuery::StoreName),
                "get_universe_size" => Self::KvsQuery(KvsQuery::Universe),
                "put" if line.word("key") == Some("rmpi-terms-0") => {
                    Self::OtherRelease(release(line.word("value")?)?)
                }
                "put" => Self::KvsQuery(KvsQuery::Put(word("key")?, word("value")?)),
                "get" => Self::KvsQuery(KvsQuery::Get(word("key")?)),
                "barrier_in" if line.word("group").is_none_or(|group| group == "WORLD") => Self::Barrier,
                "finalize" => Self::Finalize,
                "abort" => Self::Abort(line.number("exitcode").unwrap_or(1)),
                _ => return None,
            })
        };
        known().unwrap_or_else(|| Self::Unsupported(line.to_string()))
    }
}

/// The release that the first piece of a job's configuration starts with, after its prefix.
fn release(piece: &str) -> Option<VersionTag> {
    let bytes = from_hex(piece.get(1..)?)?;
    Some(VersionTag::of(&codec::decode::<String>(bytes.get(..=usize::from(*bytes.first()?))?)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn other_versions_and_commands_are_unsupported() {
        assert_eq!(PmiRequest::parse(b"cmd=init pmi_version=1 pmi_subversion=1"), PmiRequest::Init);
        for line in ["cmd=init pmi_version=2", "mcmd=spawn", "cmd=put key=k", "cmd=barrier_in group=0,1", ""]
        {
            assert!(matches!(PmiRequest::parse(line.as_bytes()), PmiRequest::Unsupported(_)), "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_put_keeps_its_key_and_value(key in "[!-~]{1,9}", value in "[!-~]{0,40}") {
            let request = PmiRequest::parse(format!("cmd=put kvsname=a key={key} value={value}").as_bytes());
            prop_assert_eq!(request, PmiRequest::KvsQuery(KvsQuery::Put(key, value)));
        }

        #[test]
        fn any_terms_name_a_release_or_are_refused(value in "[+.é]?(0[0-9a-f]|2f|ff)?(3[0-9]){0,50}") {
            let request = PmiRequest::parse(format!("cmd=put key=rmpi-terms-0 value={value}").as_bytes());
            prop_assert!(matches!(request, PmiRequest::OtherRelease(_) | PmiRequest::Unsupported(_)));
        }
    }
}
