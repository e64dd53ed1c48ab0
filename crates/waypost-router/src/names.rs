//! Which service a host name stands for.

use waypost_core::Name;

use crate::Settings;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Wanted {
    pub namespace: Name,
    pub service: Name,
    pub tag: Option<Name>,
}

/// `host` is in lower case, with no port and no last dot. Of `short_namespaces`, `SERVICE.NAMESPACE`
/// is taken to be ours, though it could be a public name.
pub(crate) fn parse(host: &str, settings: &Settings, short_namespaces: &[Name]) -> Option<Wanted> {
    let Some((first, rest)) = host.split_once('.') else { return wanted(host, None, None) };
    let in_zone = |zone: &str| host.strip_suffix(zone)?.strip_suffix('.');
    if let Some(local) = in_zone("localhost") {
        let (service, namespace) =
            local.split_once('.').map_or((local, None), |it| (it.0, Some(it.1)));
        return wanted(service, namespace, None);
    }
    if short_namespaces.iter().any(|namespace| namespace.eq_ignore_ascii_case(rest)) {
        return wanted(first, Some(rest), None);
    }
    let zoned = in_zone(&settings.domain).or_else(|| in_zone("consul"));
    let labels: Vec<_> = zoned.unwrap_or(host).split('.').collect();
    match labels[..] {
        // A resolver's search list may have supplied the zone.
        [service, namespace, "svc" | "via"] => wanted(service, Some(namespace), None),
        _ if zoned.is_none() => None,
        [ref tag @ .., service, "service"] => wanted(service, None, Some(tag)),
        [ref tag @ .., service, "service", datacenter]
            if settings.datacenter.eq_ignore_ascii_case(datacenter) =>
        {
            wanted(service, None, Some(tag))
        }
        _ => None,
    }
}

fn wanted(service: &str, namespace: Option<&str>, tag: Option<&[&str]>) -> Option<Wanted> {
    let label = |text: &str| text.parse().ok().filter(Name::is_dns_label);
    Some(Wanted {
        service: label(service)?,
        namespace: namespace.map_or(Some(Name::DEFAULT), label)?,
        tag: tag.filter(|it| !it.is_empty()).map(|it| it.join(".").parse()).transpose().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::tests::settings;

    fn meaning(host: &str) -> Option<String> {
        let Wanted { namespace, service, tag } =
            parse(host, &settings(Default::default()), &["prod".parse().unwrap()])?;
        Some(format!("{namespace}/{service}/{}", tag.as_deref().unwrap_or_default()))
    }

    #[test]
    fn every_name_of_a_service_leads_to_it() {
        for (host, expected) in [
            ("orders", "default/orders/"),
            ("orders.localhost", "default/orders/"),
            ("orders.test.localhost", "test/orders/"),
            ("orders.prod", "prod/orders/"),
            ("orders.test.svc", "test/orders/"),
            ("orders.test.svc.waypost.internal", "test/orders/"),
            ("orders.default.via.waypost.internal", "default/orders/"),
            ("orders.service.consul", "default/orders/"),
            ("v1.2.orders.service.dc1.consul", "default/orders/v1.2"),
        ] {
            assert_eq!(meaning(host).as_deref(), Some(expected), "{host}");
        }
    }

    #[test]
    fn a_name_that_a_stranger_could_own_leads_nowhere() {
        for host in [
            "",
            "orders.com",
            "orders.service",
            "127.0.0.1",
            "[::1]",
            "orders.service.dc2.consul",
            "a.b.svc.notwaypost.internal",
            "orders.notlocalhost",
        ] {
            assert_eq!(meaning(host), None, "{host}");
        }
    }
}
