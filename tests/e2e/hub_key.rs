//! The key with which the Hub encrypts the secrets in its database.

use crate::harness::*;

#[test]
fn a_hub_logs_a_wrong_key_at_startup() {
    let mut hub = Hub::start(&[]);
    let other_hub = Hub::start(&[]);
    hub.api
        .call_ok("project.add", json!({"url": "https://git.invalid/app.git"}));
    hub.kill();
    std::fs::copy(
        other_hub.home.ara_dir.join("hub/key"),
        hub.home.ara_dir.join("hub/key"),
    )
    .unwrap();
    hub.start_server();
    assert!(
        hub.process
            .as_ref()
            .unwrap()
            .read_log()
            .contains("cannot decrypt a stored value")
    );
}

#[test]
#[cfg(target_os = "linux")]
fn after_a_rotation_the_new_key_decrypts_every_stored_value() {
    use std::os::unix::fs::PermissionsExt;

    let mut ara = Ara::start();
    ara.write_file("kept.txt", "from the device\n");
    ara.hub
        .api
        .call_ok("secret.set", json!({"name": "KEY", "value": "hidden"}));
    ara.hub
        .api
        .call_ok("project.setup", json!({"env": {"PLAIN": "set"}}));
    ara.hub
        .api
        .call_ok("project.add", json!({"url": "https://git.invalid/app.git"}));
    let model = json!({"name": "m", "api": "chat", "baseUrl": "http://127.0.0.1:9", "context": 9000, "model": "m", "key": "sk-hidden"});
    ara.hub.api.call_ok("model.add", model);
    let mut host = ara.start_pool_host(&[]);
    let session = ara.begin_cloud_session("tester");
    session.write_file("new.txt", "from the cloud\n");
    host.kill();

    let key_file = ara.hub.home.ara_dir.join("hub/key");
    let read_keys = || std::fs::read_to_string(&key_file).unwrap();
    let old_key = read_keys();
    assert_eq!(
        ara.hub.home.run_error(&["server", "rotate-key"]).code,
        Code::AlreadyRunning
    );
    assert_eq!(read_keys(), old_key);
    ara.hub.kill();
    std::fs::set_permissions(&key_file, PermissionsExt::from_mode(0o640)).unwrap();
    ara.hub.home.run_ok(&["server", "rotate-key"]);
    assert_eq!(
        key_file.metadata().unwrap().permissions().mode() & 0o777,
        0o640
    );
    let new_key = read_keys()
        .strip_suffix(&old_key)
        .expect("the old key must be kept for backups")
        .to_owned();

    // A rotation reports each value that it cannot decrypt, so a second one covers the values that
    // the rest of the test does not use.
    std::fs::write(&key_file, format!("\u{feff}{}\r\n", new_key.trim())).unwrap();
    assert_eq!(ara.hub.home.run(&["server", "rotate-key"]).stderr, "");
    ara.hub.start_server();
    let _host = ara.start_pool_host(&[]);
    assert_eq!(
        session.run_shell_ok("cat kept.txt new.txt; echo ${#KEY} $PLAIN"),
        "from the device\nfrom the cloud\n6 set\n"
    );

    ara.hub.kill();
    std::fs::write(&key_file, old_key).unwrap();
    assert!(
        ara.hub
            .home
            .run(&["server", "rotate-key"])
            .stderr
            .contains("No key in the file decrypts")
    );
}
