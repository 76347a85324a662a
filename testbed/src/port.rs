//! Loopback ports that no other test, in this process or another, will be given.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use socket2::{Domain, Socket, Type};

/// Below the ports that the OS gives to outgoing connections, so none is taken while a server
/// restarts. All have five digits, which lets a relay swap one for another inside a reply.
const RANGE: Range<u16> = 12_000..32_000;

/// A free TCP port, reserved until dropped. Nothing listens on it unless its owner does.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is the reservation: it is exclusive across processes,
    /// leaves the TCP port free for a server, and ends with its owner.
    _reservation: UdpSocket,
}

impl Port {
    /// Reserves a port at random.
    pub fn reserve() -> Self {
        crate::wait_for("a free port", || {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(RANGE)));
            let _reservation = UdpSocket::bind(address).ok()?;
            let trial = Socket::new(Domain::IPV4, Type::STREAM, None).ok()?;
            trial.set_reuse_address(true).ok()?;
            trial.bind(&address.into()).ok()?;
            Some(Self { address, _reservation })
        })
    }

    /// The port on `127.0.0.1`.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn number(&self) -> u16 {
        self.address.port()
    }
}
