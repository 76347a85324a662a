use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use testbed::{Relay, wait_until};

const MOMENT: Duration = Duration::from_millis(200);

/// A relay in front of a server that echoes.
struct Echo {
    relay: Relay,
    address: String,
}

impl Echo {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                thread::spawn(move || io::copy(&mut &stream, &mut &stream));
            }
        });
        let relay = Relay::new([server]);
        Self { address: relay.reroute(&server.to_string()), relay }
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(&self.address)?;
        ping(&stream, Duration::from_secs(30))?;
        Ok(stream)
    }
}

fn ping(mut stream: &TcpStream, patience: Duration) -> io::Result<()> {
    stream.write_all(b"x")?;
    hear(stream, patience)
}

fn hear(mut stream: &TcpStream, patience: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(patience))?;
    stream.read_exact(&mut [0])
}

fn assert_silent(stream: &TcpStream) {
    let kind = ping(stream, MOMENT).unwrap_err().kind();
    assert!(matches!(kind, ErrorKind::WouldBlock | ErrorKind::TimedOut), "{kind}");
}

fn assert_reset(stream: &TcpStream) {
    let error = hear(stream, Duration::from_secs(30)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
}

#[test]
fn a_cut_is_silent_and_loses_nothing() {
    let echo = Echo::start();
    let stream = echo.connect().unwrap();
    echo.relay.cut();
    assert_silent(&stream);
    assert_eq!(echo.relay.bytes_sent(), 1);
    echo.relay.heal();
    hear(&stream, Duration::from_secs(30)).unwrap();
}

#[test]
fn a_delay_applies_in_both_directions() {
    let echo = Echo::start();
    echo.relay.delay(MOMENT);
    let start = Instant::now();
    echo.connect().unwrap();
    assert!(start.elapsed() >= 2 * MOMENT);
}

#[test]
fn a_reset_spares_later_connections() {
    let echo = Echo::start();
    let stream = echo.connect().unwrap();
    echo.relay.reset();
    assert_reset(&stream);
    echo.connect().unwrap();
}

#[test]
fn refusal_lasts_until_healed() {
    let echo = Echo::start();
    echo.relay.refuse();
    echo.connect().unwrap_err();
    echo.relay.heal();
    echo.connect().unwrap();
}

#[test]
fn requests_arrive_while_replies_are_dropped() {
    let echo = Echo::start();
    let stream = echo.connect().unwrap();
    echo.relay.drop_replies();
    assert_silent(&stream);
    wait_until("the request to pass", || echo.relay.bytes_sent() == 2);
    assert_eq!(echo.relay.bytes_received(), 1);
}

#[test]
fn connections_are_counted() {
    let echo = Echo::start();
    let (first, _second) = (echo.connect().unwrap(), echo.connect().unwrap());
    assert_eq!(echo.relay.connections(), 2);
    drop(first);
    wait_until("one connection to close", || echo.relay.connections() == 1);
    assert_eq!(echo.relay.accepted(), 2);
}
