use waypost_client::{Discovery, ErrorKind};

use crate::support::*;

#[tokio::test]
async fn a_static_url_lists_instances_by_service() {
    let discovery = Discovery::from_url("static://db:1,[::1]:2?Billing=10.0.0.7:3&none=").unwrap();
    for (service, expected) in [("orders", &[2, 1][..]), ("billing", &[3]), ("none", &[])] {
        let instancer = discovery.service(service).watch().unwrap();
        assert_eq!(ports(&instancer.ready(SECOND).await.unwrap()), expected);
    }
    assert_eq!(
        discovery.service("orders").tag("v2").watch().unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}

#[test]
fn a_bad_url_names_its_fault_and_no_secret() {
    for (url, words) in [
        ("static://db", "db in the static:// URL needs a port"),
        ("static://?a=db", "is not HOST:PORT"),
        ("static://?a=db:1&a=db:2", "twice"),
        ("eureka://db", "there are waypost, consul, etcd"),
        ("etcd://root:secret/word@db", "percent-encode"),
        ("etcd://root:1234?secret@db", "percent-encode"),
        ("waypost://db?ca=ca.pem", "cannot have the option \"ca\""),
        ("waypost+tls://db?ca=/nowhere.pem", "cannot read ca=/nowhere.pem"),
    ] {
        let error = Discovery::from_url(url).unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("secret"), "{url}: {error}");
    }
}
