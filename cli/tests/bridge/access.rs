//! Logins, TLS and mistakes. Every secret here holds the word `hush`, or is a seed.

use std::fs;
use std::io::Write;
use std::net::TcpListener;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::rig::{Ran, until};
use crate::server::{Server, free_port};
use crate::site::{Site, stop};

#[track_caller]
fn discreet(ran: Ran) -> Ran {
    assert!(ran.stdout.is_empty() && !ran.stderr.contains("hush") && !ran.stderr.contains("SUA"), "{}", ran.stderr);
    ran
}

/// Tries to send a message.
#[track_caller]
fn send(site: &Site, url_and_flags: &str) -> Ran {
    site.push(0..1);
    discreet(site.run(&format!("bridge q --subject jobs --until-empty --to {url_and_flags}")))
}

#[test]
fn passwords_and_tokens_work() {
    let site = Site::new();
    for (settings, right, wrong, variables) in [
        ("user: me, password: \"hush@/,\"", "me:hush@/%2C", "me:hush", "NATS_USER=me NATS_PASSWORD=hush@/,"),
        ("token: hush", "hush", "hush2", "NATS_TOKEN=hush"),
    ] {
        let server = Server::with(&format!("authorization {{ {settings} }}"));
        let (url, port) = (server.url(), server.port);
        send(&site, &url).ends(1, "refused the login");
        send(&site, &format!("nats://{wrong}@127.0.0.1:{port}")).ends(1, &format!("{url} refused the login"));
        send(&site, &format!("nats://{right}@127.0.0.1:{port}")).ends(0, "sent 3 messages");
        let from = format!("{variables} $QUOIT bridge q --from {url} --subject jobs --until-empty --ack stored");
        discreet(site.shell(&from)).ends(0, "received 3 messages");
        site.run("remove q --all").ok();
    }
}

#[test]
fn a_revoked_login_or_a_forbidden_subject_ends_the_bridge() {
    let (mut server, site) = (Server::with("authorization { token: hush }"), Site::new());
    let mut bridge = site.sender(&format!("hush@127.0.0.1:{}", server.port), "");
    site.logs("created stream");
    server.kill();
    let user = "{ user: me, password: hush, permissions: { publish: { deny: jobs } } }";
    server.configure(&format!("jetstream {{ store_dir: data }}\nauthorization {{ users: [{user}] }}"));
    server.start();
    assert_eq!(bridge.wait().code(), Some(1));
    assert!(site.log().contains("refused the login") && !site.log().contains("hush"));
    send(&site, &format!("me:hush@127.0.0.1:{}", server.port)).ends(1, "does not allow this");
    assert_eq!(site.run("list q --json").json()[0]["requeue_count"], 0);
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims = json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1, "nats": nats });
    let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
fn credentials_files_work() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({ "subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1, "streams": -1 });
    let server = Server::with(&format!(
        "operator: {}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{ {1}: {}, {}: {} }}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        system.public_key(),
        jwt(&operator, &system, json!({ "type": "account" })),
        account.public_key(),
        jwt(&operator, &account, json!({ "type": "account", "limits": limits })),
    ));
    let token = jwt(&account, &user, json!({ "type": "user", "subs": -1, "data": -1, "payload": -1 }));
    let block = |name: &str, text: &str| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
    let file = |seed: &str| block("NATS USER JWT", &token) + &block("USER NKEY SEED", seed);
    let (site, seed) = (Site::new(), user.seed().unwrap());
    for (text, status, words) in [
        (file(&seed), 0, "sent 1 message"),
        (format!("\u{feff}{}", file(&seed).replace('\n', "\r\n")), 0, "sent 1 message"),
        (file(&KeyPair::new_user().seed().unwrap()), 1, "refused the login"),
        (file("SUAhush"), 1, "not a NATS credentials file"),
        ("hush".into(), 1, "not a NATS credentials file"),
    ] {
        fs::write(site.path("creds"), text).unwrap();
        send(&site, &format!("{} --creds creds", server.url())).ends(status, words);
    }
    send(&site, &format!("{} --creds absent", server.url())).ends(1, "cannot read --creds \"absent\"");
    send(&site, &format!("{} --creds {seed}", server.url())).ends(1, "a path is expected");

    let server = Server::with(&format!("authorization {{ users: [{{ nkey: {} }}] }}", user.public_key()));
    fs::write(site.path("seed"), seed + "\n").unwrap();
    send(&site, &format!("{} --creds seed", server.url())).ends(0, "sent 6 messages");
}

#[test]
fn tls_works_and_checks_both_sides() {
    let site = Site::new();
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for (name, signing) in [("ca", ""), ("other", ""), ("server", leaf), ("client", leaf)] {
        site.shell(&format!("{make} -subj /CN={name} -keyout {name}.key -out {name}.pem {signing}")).ok();
    }
    let [ca, cert, key] = ["ca.pem", "server.pem", "server.key"].map(|name| site.path(name));
    let tls = format!("cert_file: {cert:?}, key_file: {key:?}, ca_file: {ca:?}, timeout: 30");

    let server = Server::with(&format!("tls {{ {tls} }}"));
    let url = format!("tls://127.0.0.1:{}", server.port);
    send(&site, &format!("{url} --tls-ca ca.pem")).ends(0, "sent 1 message");
    send(&site, &format!("{url} --tls-ca other.pem")).ends(1, "certificate");
    send(&site, &format!("{url} --tls-ca q")).ends(1, "--tls-ca");
    let trusting = format!("SSL_CERT_FILE=ca.pem $QUOIT bridge q --to {url} --subject jobs --until-empty");
    site.shell(&trusting).ends(0, "sent 2 messages");

    let server = Server::with(&format!("tls {{ {tls}, verify: true }}"));
    let url = format!("{} --tls-ca ca.pem", server.url());
    send(&site, &format!("{url} --connect-timeout 0s")).ends(1, "cannot");
    send(&site, &format!("{url} --tls-cert client.pem --tls-key client.key")).ends(0, "sent 2 messages");

    // Nothing goes in the clear when TLS was asked for.
    let plain = Server::new();
    send(&site, &format!("tls://127.0.0.1:{} --tls-ca ca.pem --connect-timeout 0s", plain.port)).ends(1, "cannot");
    assert_eq!(plain.stored(), None);
}

#[test]
fn mistakes_get_clear_errors() {
    let (site, port) = (Site::new(), free_port());
    let closed = format!("nats://me:hush@127.0.0.1:{port}");
    let refused = format!("cannot connect to nats://127.0.0.1:{port}");
    send(&site, &format!("{closed} --connect-timeout 200ms")).ends(1, &refused);
    for url in [closed.replace("nats", "http"), format!("{closed}x"), closed.replace("hush", "1,hush")] {
        send(&site, &url).ends(2, "URL");
    }
    for (words, fault) in [
        (format!("q --subject jobs --to {closed} {closed}"), "expected one FILE"),
        (format!("{closed} --subject jobs --to q"), "expected one FILE"),
        (format!("q --subject jobs --to {closed} --from {closed}"), "cannot be used with"),
        (format!("q --subject jobs --to {closed} --ack stored"), "cannot be used with"),
        (format!("q --subject jobs.* --to {closed}"), "without wildcards"),
        (format!("q --subject a..b --to {closed}"), "words with dots"),
        (format!("q --subject a\r\nPUB --to {closed}"), "words with dots"),
        ("q --subject jobs".into(), "--to"),
    ] {
        discreet(site.run(&format!("bridge {words}"))).ends(2, fault);
    }

    let web = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = web.local_addr().unwrap();
    let answer = std::thread::spawn(move || web.accept().unwrap().0.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n"));
    send(&site, &format!("{address} --connect-timeout 0s")).ends(1, "cannot connect");
    answer.join().unwrap().unwrap();

    let (bare, single) = (Server::bare(""), Server::new());
    send(&site, &format!("{} --connect-timeout 0s", bare.url())).ends(1, "no JetStream");
    send(&site, &format!("{} --replicas 3", single.url())).ends(1, "replicas");
}

#[test]
fn a_patient_bridge_waits_for_its_first_connection() {
    let (mut server, site) = (Server::new(), Site::new());
    server.kill();
    site.push(0..3);
    let impatient = site.sender(&server.url(), "--connect-timeout unlimited");
    site.logs("still trying");
    stop(impatient);
    let mut bridge = site.sender(&server.url(), "--connect-timeout unlimited --until-empty");
    until(|| site.log().matches("still trying").count() == 2);
    server.start();
    assert!(bridge.wait().success());
    assert_eq!(server.stored(), Some(3));
}
