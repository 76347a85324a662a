use std::time::Duration;

use distributelock::{Settings, blocking, connect};

use crate::{read, refused};

#[tokio::test]
async fn the_settings_reach_the_locker() {
    let pairs =
        [("type", "memory"), ("lease", "3s"), ("label", "till 4"), ("token-base", "9000000")];
    let locker = connect(&Settings::from_pairs(pairs).unwrap()).await.unwrap();
    let guard = locker.lock("job").await.unwrap();
    assert_eq!(locker.lease(), Duration::from_secs(3));
    assert!(guard.token() > 9_000_000);
    let holders = locker.status("job").await.unwrap();
    assert_eq!(holders[0].label.as_deref(), Some("till 4"));
}

#[test]
fn blocking_lockers_on_one_folder_exclude_each_other() {
    let folder = tempfile::tempdir().unwrap();
    let pairs = [("type", "file"), ("file.dir", folder.path().to_str().unwrap())];
    let settings = Settings::from_pairs(pairs).unwrap();
    let [first, second] = [(); 2].map(|()| blocking::connect(&settings).unwrap());
    let _guard = first.lock("job").acquire().unwrap();
    assert!(second.lock("job").try_lock().unwrap().is_none());
}

#[test]
fn a_missing_type_shows_lines_that_select_the_file_driver() {
    let error = blocking::connect(&Settings::default()).err().unwrap().to_string();
    let lines: Vec<_> = error.lines().filter(|line| line.contains(" = ")).collect();
    let copied = read("toml", lines.join("\n")).unwrap();
    assert_eq!(copied.backend, Some(distributelock::Backend::File));
    assert!(copied.file.dir.is_absolute());
}

#[test]
fn a_missing_address_shows_a_line_to_copy() {
    for (backend, line) in [
        ("redis", r#"distributelock.redis.url = "redis://127.0.0.1:6379""#),
        ("zookeeper", "distributelock.zookeeper.connect-string: 127.0.0.1:2181"),
        ("file", "export DISTRIBUTELOCK_FILE_DIR="),
        #[cfg(feature = "etcd")]
        ("etcd", "export DISTRIBUTELOCK_ETCD_ENDPOINTS=http://127.0.0.1:2379"),
        #[cfg(not(feature = "etcd"))]
        ("etcd", "turn on the Cargo feature `etcd`"),
    ] {
        let settings = Settings::from_pairs([("type", backend)]).unwrap();
        refused(blocking::connect(&settings), line);
    }
}

#[test]
fn a_zero_or_absurd_lease_is_refused() {
    for lease in ["0s", "100years"] {
        let settings = Settings::from_pairs([("type", "memory"), ("lease", lease)]).unwrap();
        refused(blocking::connect(&settings), "lease");
    }
}

#[test]
fn tls_files_are_checked() {
    let folder = tempfile::tempdir().unwrap();
    let (pem, other) = (folder.path().join("ca.pem"), folder.path().join("ca.der"));
    std::fs::write(&pem, "-----BEGIN CERTIFICATE-----").unwrap();
    std::fs::write(&other, "0").unwrap();
    let load = |key, value| Settings::from_pairs([(key, value)]).unwrap().redis.tls.load();

    assert!(load("label", "no TLS").unwrap().is_none());
    let loaded = load("redis.tls.ca", pem.to_str().unwrap()).unwrap().unwrap();
    assert_eq!(loaded.ca.as_deref(), Some("-----BEGIN CERTIFICATE-----"));
    refused(load("redis.tls.ca", other.to_str().unwrap()), "no -----BEGIN line");
    refused(load("redis.tls.ca", "gone.pem"), "gone.pem");
    refused(load("redis.tls.cert", "alone.pem"), "`tls.key`");
    let shown = refused(load("redis.tls.ca", "-----BEGIN hunter2"), "not its contents");
    assert!(!shown.contains("hunter2"));
}
