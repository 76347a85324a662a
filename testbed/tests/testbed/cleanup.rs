use std::io::{self, BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::panic::{catch_unwind, panic_any};
use std::process::{Command, Stdio};
use std::{env, thread};

use testbed::{Topology, wait_until};

/// Set when a test runs its own binary, to have a process that it can kill.
const AS_VICTIM: &str = "PLAY_THE_VICTIM";

fn assert_stops(server: SocketAddr) {
    wait_until("the port to be free", || TcpListener::bind(server).is_ok());
}

#[test]
#[ignore = "needs redis-server"]
fn a_panic_stops_even_a_frozen_server() {
    let panic = catch_unwind(|| {
        let redis = Topology::Redis.start();
        redis.nodes()[0].freeze();
        panic_any(redis.nodes()[0].address());
    });
    assert_stops(*panic.unwrap_err().downcast().unwrap());
}

#[test]
#[ignore = "needs redis-server"]
fn killing_the_test_process_stops_its_server() {
    if env::var_os(AS_VICTIM).is_some() {
        let redis = Topology::Redis.start();
        println!("{}", redis.leader().address());
        io::read_to_string(io::stdin()).unwrap();
        return;
    }
    let mut victim = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .args(["--ignored", "--no-capture", "--quiet"])
        .env(AS_VICTIM, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
    let server = lines.find_map(|line| line.unwrap().parse().ok()).unwrap();
    TcpListener::bind(server).expect_err("the server listens");

    victim.kill().unwrap();
    victim.wait().unwrap();
    assert_stops(server);
}
