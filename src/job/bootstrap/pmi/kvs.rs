//! The job's key-value store. What is put before a barrier can be got after it, on any connection.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connection::{MAX_REQUEST, PmiConnection};
use super::line::{from_hex, to_hex};
use crate::base::Result;
use crate::base::error::{ensure, error};
use crate::job::control::codec;

/// No key here is as long, and every server should allow it.
const KEY_ROOM: usize = 32;
/// Starts each piece of a value but the last.
const MORE: char = '+';
const LAST: char = '.';
/// No value here is as long.
const MAX_BYTES: usize = 16 << 20;

pub struct KvsClient {
    name: String,
    /// The bytes in one piece of a value.
    piece: usize,
}

impl KvsClient {
    /// The first use of a connection.
    pub fn open(connection: &mut PmiConnection) -> Result<Self> {
        let maxes = connection.ask("get_maxes", "", "maxes")?;
        let [keys, values] = ["keylen_max", "vallen_max"].map(|key| maxes.number::<usize>(key).unwrap_or(0));
        let line = connection.ask("get_my_kvsname", "", "my_kvsname")?;
        let name = line.word("kvsname").filter(|name| (1..=MAX_REQUEST / 2).contains(&name.len()));
        let name = name.ok_or_else(|| error!(Other, "the launcher's PMI server names no store: {line}"))?;
        ensure!(
            keys >= KEY_ROOM && values >= KEY_ROOM,
            Other,
            "keys and values need room for {KEY_ROOM} characters, but the launcher's PMI server says {maxes}"
        );
        let beside = "cmd=put kvsname= key= value=\n".len() + name.len() + KEY_ROOM;
        // The server's limit counts a NUL.
        Ok(Self { name: name.into(), piece: (values.min(MAX_REQUEST - beside) - 2) / 2 })
    }

    /// A value as the server has it, if it has any.
    pub fn text(&self, connection: &mut PmiConnection, key: &str) -> Result<Option<String>> {
        connection.tell("get", &format!(" kvsname={} key={key}", self.name))?;
        let line = connection.hear("get_result")?;
        Ok(line.word("value").filter(|_| line.is_success()).map(str::to_owned))
    }

    /// Puts a value of any length, in as many pieces as it takes. A name is put only once.
    pub fn put(&self, connection: &mut PmiConnection, name: &str, value: &impl Serialize) -> Result<()> {
        let bytes = codec::encode(value);
        let pieces = bytes.chunks(self.piece);
        let count = pieces.len();
        for (number, piece) in pieces.enumerate() {
            let prefix = if number + 1 < count { MORE } else { LAST };
            let words =
                format!(" kvsname={} key=rmpi-{name}-{number} value={prefix}{}", self.name, to_hex(piece));
            connection.ask("put", &words, "put_result")?;
        }
        Ok(())
    }

    pub fn get<T: DeserializeOwned>(&self, connection: &mut PmiConnection, name: &str) -> Result<T> {
        let garbled = || error!(Other, "the launcher's PMI server has garbled the value of rmpi-{name}");
        let mut bytes = Vec::new();
        for number in 0..MAX_BYTES / self.piece {
            let key = format!("rmpi-{name}-{number}");
            let text = self.text(connection, &key)?.ok_or_else(|| {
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
