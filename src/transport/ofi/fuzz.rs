//! Has the decoder of frames take any bytes.

use super::frame::{FrameHeader, OUTCOMES, RecordHeader, records};
use super::inbox::Inboxes;
use crate::base::Peer;
use crate::job::LANES;

/// Gives a frame's error. Without one, it checks that the replies decode, and that each packet reaches its lane unchanged.
pub fn frame(bytes: &[u8]) -> Result<(), &'static str> {
    let (header, body) = FrameHeader::split(bytes).ok_or("it has no header")?;
    header.check(body)?;
    let (inboxes, from) = (Inboxes::default(), Peer(header.from));
    for (record, payload) in records(body) {
        match record.lane {
            RecordHeader::REQUEST => {}
            RecordHeader::REPLY => assert!(usize::from(payload[payload.len() - 1]) < OUTCOMES.len()),
            _ => inboxes.deliver(from, record, payload, None),
        }
    }
    for lane in 0..LANES {
        let mut sent = records(body).filter(|(record, _)| usize::from(record.lane) == lane);
        inboxes.take(lane, &mut |packet| assert_eq!(Some(packet.payload), sent.next().map(|it| it.1)));
        assert!(sent.next().is_none());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::transport::ofi::frame::append;

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_frame_reads_back_and_a_damaged_one_is_refused_or_harmless(
            payloads in vec((vec(0..4u8, 1..40), 0..4u16), 1..8), cut: usize, damage in vec(any::<(usize, u8)>(), 8)
        ) {
            let header = |len, lane: u16| RecordHeader { len, lane: lane.wrapping_sub(2), kind: 4, words: [5, 6] };
            let written = Vec::from_iter(payloads.iter().map(|(it, lane)| (header(it.len() as u32, *lane), &it[..])));
            let mut bytes = vec![0; size_of::<FrameHeader>()];
            written.iter().for_each(|&(header, payload)| append(&mut bytes, header, payload));
            let body = &bytes[size_of::<FrameHeader>()..];
            prop_assert!(frame(&bytes).is_ok() && records(body).eq(written.iter().copied()));
            prop_assert!(written.starts_with(&Vec::from_iter(records(&body[..cut % body.len()]))));
            prop_assert_eq!(frame(&bytes[..bytes.len() - 1 - cut % 24]), Err("its last record is cut short"));
            for (at, byte) in damage {
                let mut damaged = bytes.clone();
                damaged[at % bytes.len()] = byte;
                let _ = frame(&damaged);
            }
        }
    }
}
