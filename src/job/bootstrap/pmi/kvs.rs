//! The job's key-value store. What is put before a barrier can be got after it, on any connection.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connection::{Kvs, MAX_REQUEST, PmiConnection};
use super::line::{from_hex, to_hex};
use crate::base::{Result, ensure, error};
use crate::job::control::codec;

/// No key here is as long, and every server should allow it.
const KEY_ROOM: usize = 32;
/// Starts each piece of a value but the last.
const MORE: char = '+';
const LAST: char = '.';
/// No value here is as long.
const MAX_BYTES: usize = 16 << 20;

/// The key of a piece of a rank's value. PMIx finds a value only by its rank.
fn key(owner: usize, name: &str, piece: usize) -> String {
    if owner == 0 { format!("rmpi-{name}-{piece}") } else { format!("rmpi-{name}-{piece}-of-{owner}") }
}

pub fn owner_of(key: &str) -> Option<u32> {
    key.strip_prefix("rmpi-")?.split_once("-of-").map_or(Some(0), |(_, owner)| owner.parse().ok())
}

impl PmiConnection {
    /// Learns the store's name and limits. It comes before any put or get.
    pub fn open_kvs(&mut self) -> Result<()> {
        let maxes = self.ask("get_maxes", "", "maxes")?;
        let [keys, values] = ["keylen_max", "vallen_max"].map(|key| maxes.number::<usize>(key).unwrap_or(0));
        let line = self.ask("get_my_kvsname", "", "my_kvsname")?;
        let name = line.word("kvsname").filter(|name| (1..=MAX_REQUEST / 2).contains(&name.len()));
        let name = name.ok_or_else(|| error!(Other, "the launcher's PMI server names no store: {line}"))?;
        ensure!(
            keys >= KEY_ROOM && values >= KEY_ROOM,
            Other,
            "keys and values need room for {KEY_ROOM} characters, but the launcher's PMI server says {maxes}"
        );
        let beside = "cmd=put kvsname= key= value=\n".len() + name.len() + KEY_ROOM;
        // The server's limit counts a NUL.
        self.kvs = Kvs { name: name.into(), piece: (values.min(MAX_REQUEST - beside) - 2) / 2 };
        Ok(())
    }

    /// A value as the server has it, if it has any.
    pub fn get_text(&mut self, key: &str) -> Result<Option<String>> {
        self.send("get", &format!(" kvsname={} key={key}", self.kvs.name))?;
        let line = self.receive("get_result")?;
        Ok(line.word("value").filter(|_| line.is_success()).map(str::to_owned))
    }

    /// Puts a value of any length, in as many pieces as it takes. The connection's rank, its `owner`, puts a name only once.
    pub fn put(&mut self, owner: usize, name: &str, value: &impl Serialize) -> Result<()> {
        let (bytes, Kvs { name: store, piece }) = (codec::encode(value), self.kvs.clone());
        for (number, part) in bytes.chunks(piece).enumerate() {
            let prefix = if (number + 1) * piece < bytes.len() { MORE } else { LAST };
            let words =
                format!(" kvsname={store} key={} value={prefix}{}", key(owner, name, number), to_hex(part));
            self.ask("put", &words, "put_result")?;
        }
        Ok(())
    }

    pub fn get<T: DeserializeOwned>(&mut self, owner: usize, name: &str) -> Result<T> {
        let garbled = || error!(Other, "the launcher's PMI server has garbled the value of rmpi-{name}");
        let mut bytes = Vec::new();
        for number in 0..MAX_BYTES / self.kvs.piece {
            let key = key(owner, name, number);
            let text = self.get_text(&key)?.ok_or_else(|| {
                error!(Other, "the launcher's PMI server has no value for {key}: do all ranks use rmpi?")
            })?;
            bytes.extend(text.strip_prefix([MORE, LAST]).and_then(from_hex).ok_or_else(garbled)?);
            if text.starts_with(LAST) {
                break;
            }
        }
        codec::decode(&bytes).ok_or_else(garbled)
    }
}
