//! What `cargo fuzz` runs. Each function takes any bytes, and panics only on a fault of rmpi's.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::Settings;
use crate::job::bootstrap::singleton;
use crate::job::control::codec::{self, Hello, HelloReply, VersionTag};
use crate::job::control::message::{JobInfo, Notice, RankInfo};
use crate::job::control::request::{JobEnd, LauncherReply, LauncherRequest};
use crate::job::memory::deadlock_probe::WaitState;
use crate::job::{RankTicket, placement};
use crate::toolchain::Payload;
use crate::topo::{CpuSet, Locality, Synthetic};

/// The messages between ranks and launchers. The first byte says which.
pub fn control(bytes: &[u8]) {
    fn message<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
        let value = codec::decode::<T>(bytes)?;
        let again = codec::encode(&value);
        assert_eq!(codec::decode::<T>(&again).as_ref().map(codec::encode), Some(again));
        Some(value)
    }
    let Some((kind, bytes)) = bytes.split_first() else { return };
    match kind % 10 {
        0 => {
            let Some((hello, rest)) = codec::split::<Hello>(bytes) else { return };
            assert!(!hello.version.mismatch(VersionTag::ours()).contains(char::is_control));
            // The launcher works out localities from the CPUs that a rank claims.
            let machine = "pack:2 core:2 pu:2".parse::<Synthetic>().expect("a topology").machine();
            message::<CpuSet>(rest).map(|cpus| Locality::new(machine, [cpus.clone(), cpus]).crowded());
        }
        1 => _ = codec::split::<HelloReply>(bytes).and_then(|(_, rest)| message::<RankInfo>(rest)),
        2 => _ = message::<JobInfo>(bytes),
        3 => _ = message::<Notice>(bytes),
        4 => _ = message::<LauncherRequest>(bytes),
        5 => _ = message::<LauncherReply>(bytes),
        6 => _ = message::<JobEnd>(bytes),
        7 => _ = message::<singleton::SingletonHello>(bytes),
        8 => _ = message::<WaitState>(bytes),
        _ => _ = RankTicket::parse(&String::from_utf8_lossy(bytes)),
    }
}

/// A frame from the network, as its receiver checks it and hands its records on.
pub fn frame(bytes: &[u8]) {
    let _ = crate::transport::ofi::fuzz::frame(bytes);
}

/// One-sided requests, as their target decodes and carries them out.
pub fn rma(bytes: &[u8]) {
    let _ = crate::transport::rma::fuzz(bytes);
}

/// The reader of packed files, also behind a checksum that fits.
pub fn packed(bytes: &[u8]) {
    let _ = Payload::read(bytes);
    let file = Payload::sealed(bytes);
    if let Ok(payload) = Payload::read(&file) {
        let mut again = Vec::new();
        payload.write(&file[..file.len() - payload.size()], &mut again).expect("a vector has room");
        assert_eq!(again, file);
    }
}

/// A line each for `--topology`, `--bind-to`, `--map-by` and `--rank-cpus`, and the placement that follows.
pub fn topology(bytes: &[u8]) {
    /// Larger machines are no different, and much slower.
    const CPUS: usize = 256;
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.split('\n').map(str::to_owned);
    let topology = lines.next();
    let [bind_to, map_by, rank_cpus] = std::array::from_fn(|_| lines.next().filter(|line| !line.is_empty()));
    let settings = Settings { topology, bind_to, map_by, rank_cpus, ..Settings::default() };
    if let (Ok(machine), Ok(placement)) =
        (placement::machine(&settings), placement::placement(&settings, Vec::new()))
        && machine.cpus().len() <= CPUS
        && let Ok(bindings) = placement.bindings(&machine, 5)
    {
        assert!(
            bindings.len() == 5
                && bindings.iter().all(|cpus| !cpus.is_empty() && machine.cpus().includes(cpus))
        );
        Locality::new(machine, bindings);
    }
}
