//! The pod's TCP sockets, as the kernel shows them to any user:
//! <https://man7.org/linux/man-pages/man7/sock_diag.7.html>
//!
//! Fields are read by offset, because the size of `tcp_info` depends on the kernel version.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use netlink_sys::protocols::NETLINK_SOCK_DIAG;

// From linux/netlink.h, linux/sock_diag.h, linux/inet_diag.h and net/tcp_states.h.
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = HEADER_BYTES + 56;
const INET_DIAG_MSG_BYTES: usize = 72;
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const DUMP_REQUEST: u16 = 0x301;
const TCP_DESTROY_GROUPS: u32 = 0b101;
const INET_DIAG_INFO: u16 = 2;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const IPPROTO_TCP: u8 = 6;
const ESTABLISHED: u8 = 1;
const FIN_WAIT1: u8 = 4;
const CLOSE: u8 = 7;
const CLOSE_WAIT: u8 = 8;
const LISTEN: u8 = 10;
const ENOBUFS: i32 = 105;

/// The kernel cuts a dump into parts that fit the reader's buffer.
const BUFFER_BYTES: usize = 16 << 10;
/// More events than the socket's buffer holds, so only a flood that outruns the reader reaches this limit.
const MAX_CLOSE_EVENTS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Listening,
    Established,
    Closing,
    Closed,
}

#[derive(Clone, Debug)]
pub struct Socket {
    pub id: u64,
    pub state: State,
    pub local: SocketAddr,
    pub peer: IpAddr,
    /// Bytes that the app has written and the peer has not acknowledged. A FIN counts as one.
    pub unacknowledged: u32,
    pub received: Flow,
    pub sent: Flow,
    pub since_acknowledged: Duration,
}

/// One direction of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    /// Since the last data, or else since the connection was made.
    pub idle: Duration,
    /// The number of segments that carried data.
    pub segments: u32,
}

pub struct Sockets {
    dumps: netlink_sys::Socket,
    /// Polling misses a short connection, but the kernel reports each that closes.
    close_events: netlink_sys::Socket,
    buffer: Vec<u8>,
}

impl Sockets {
    pub fn open() -> io::Result<Self> {
        let subscribe = |groups| {
            let mut socket = netlink_sys::Socket::new(NETLINK_SOCK_DIAG)?;
            socket.bind(&netlink_sys::SocketAddr::new(0, groups))?;
            // Each part of a dump is ready when the one before has been read, so nothing ever needs to wait.
            socket.set_non_blocking(true)?;
            io::Result::Ok(socket)
        };
        Ok(Self {
            dumps: subscribe(0)?,
            close_events: subscribe(TCP_DESTROY_GROUPS)?,
            buffer: Vec::with_capacity(BUFFER_BYTES),
        })
    }

    /// Visits the open sockets. A listener comes before its connections.
    pub fn each_open(&mut self, mut visit: impl FnMut(Socket)) -> io::Result<()> {
        for family in [AF_INET, AF_INET6] {
            self.dumps.send(&dump_request(family), 0)?;
            loop {
                self.buffer.clear();
                self.dumps.recv(&mut self.buffer, 0)?;
                match read_messages(&self.buffer, &mut visit) {
                    None => {}
                    Some(NLMSG_ERROR) if family == AF_INET => {
                        return Err(ErrorKind::Unsupported.into());
                    }
                    Some(_) => break,
                }
            }
        }
        Ok(())
    }

    /// Visits the sockets that have closed since the last call. Returns whether that was all of them.
    pub fn each_closed(&mut self, mut visit: impl FnMut(Socket)) -> io::Result<bool> {
        let mut is_complete = true;
        for _ in 0..MAX_CLOSE_EVENTS {
            self.buffer.clear();
            match self.close_events.recv(&mut self.buffer, 0) {
                Ok(_) => drop(read_messages(&self.buffer, &mut visit)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(is_complete),
                Err(error) if error.raw_os_error() == Some(ENOBUFS) => is_complete = false,
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }
}

/// An `nlmsghdr` and an `inet_diag_req_v2`.
fn dump_request(family: u8) -> Vec<u8> {
    let states = [LISTEN, ESTABLISHED, FIN_WAIT1, CLOSE_WAIT];
    let states: u32 = states.iter().map(|state| 1 << state).sum();
    let mut request = Vec::from((REQUEST_BYTES as u32).to_ne_bytes());
    request.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request.extend(DUMP_REQUEST.to_ne_bytes());
    request.resize(HEADER_BYTES, 0);
    request.extend([family, IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), 0]);
    request.extend(states.to_ne_bytes());
    request.resize(REQUEST_BYTES, 0);
    request
}

/// Returns the type of the message that ends a dump, if there is one.
fn read_messages(mut bytes: &[u8], visit: &mut impl FnMut(Socket)) -> Option<u16> {
    loop {
        let length = u32::from_ne_bytes(field(bytes, 0)?) as usize;
        let body = bytes.get(HEADER_BYTES..length)?;
        match u16::from_ne_bytes(field(bytes, 4)?) {
            end @ (NLMSG_DONE | NLMSG_ERROR) => return Some(end),
            _ => read_socket(body).into_iter().for_each(&mut *visit),
        }
        bytes = bytes.get(length.next_multiple_of(4)..)?;
    }
}

/// Reads an `inet_diag_msg`, and the `tcp_info` among the attributes that follow it.
fn read_socket(message: &[u8]) -> Option<Socket> {
    let [family, state] = field(message, 0)?;
    let address = |at| match family {
        AF_INET => field::<4>(message, at).map(IpAddr::from),
        _ => field::<16>(message, at).map(|bytes| IpAddr::from(bytes).to_canonical()),
    };
    let info = attribute(message.get(INET_DIAG_MSG_BYTES..)?, INET_DIAG_INFO)?;
    let number = |at| field(info, at).map(u32::from_ne_bytes);
    let since = |at| number(at).map(|millis| Duration::from_millis(millis.into()));
    Some(Socket {
        id: u64::from_ne_bytes(field(message, 44)?),
        state: match state {
            LISTEN => State::Listening,
            ESTABLISHED => State::Established,
            CLOSE => State::Closed,
            _ => State::Closing,
        },
        local: SocketAddr::new(address(8)?, u16::from_be_bytes(field(message, 4)?)),
        peer: address(24)?,
        unacknowledged: u32::from_ne_bytes(field(message, 60)?),
        // tcpi_last_data_recv and tcpi_data_segs_in, the same for sending, and tcpi_last_ack_recv.
        received: Flow {
            idle: since(52)?,
            segments: number(152)?,
        },
        sent: Flow {
            idle: since(44)?,
            segments: number(156)?,
        },
        since_acknowledged: since(56)?,
    })
}

fn attribute(mut bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(u16::from_ne_bytes(field(bytes, 0)?));
        let value = bytes.get(4..length)?;
        if u16::from_ne_bytes(field(bytes, 2)?) == wanted {
            return Some(value);
        }
        bytes = bytes.get(length.next_multiple_of(4)..)?;
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_bytes_yield_more_sockets_than_they_have_room_for(
            length in 0..400u32,
            rest in prop::collection::vec(prop_oneof![Just(0), Just(2), any::<u8>()], 0..400),
        ) {
            let bytes = [&length.to_ne_bytes()[..], &rest].concat();
            let mut count = 0;
            read_messages(&bytes, &mut |_| count += 1);
            prop_assert!(count * (HEADER_BYTES + INET_DIAG_MSG_BYTES) <= bytes.len());
        }
    }
}
