use waypost_client::{Discovery, Error};

/// The back end at `url`, in another namespace if one is given. One that has none refuses that.
pub fn open(url: &str, namespace: Option<&str>) -> Result<Discovery, Error> {
    let Some(namespace) = namespace else { return Discovery::from_url(url) };
    let separator = if url.contains('?') { '&' } else { '?' };
    let escaped =
        percent_encoding::utf8_percent_encode(namespace, percent_encoding::NON_ALPHANUMERIC);
    Discovery::from_url(&format!("{}{separator}namespace={escaped}", url.trim()))
}
