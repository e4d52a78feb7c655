//! Host patterns: `node[01:03].example.com:2222`.

use seatrial_base::Failure;

use crate::Place;

pub(crate) const MAX_HOSTS: usize = 10_000;

/// The hosts that a pattern stands for, and its port.
pub(crate) fn expand(pattern: &str, place: &Place) -> Result<(Vec<String>, Option<u16>), Failure> {
    let is_outside_brackets = |name: &str| !name.rsplit(']').next().unwrap_or(name).contains([':', '[']);
    let with_port = pattern.rsplit_once(':').filter(|(name, _)| is_outside_brackets(name));
    let (name, port) =
        with_port.and_then(|(name, port)| Some((name, Some(port.parse().ok()?)))).unwrap_or((pattern, None));
    if let Some(address) =
        name.strip_prefix('[').and_then(|it| it.strip_suffix(']')).filter(|it| it.parse::<std::net::Ipv6Addr>().is_ok())
    {
        return Ok((vec![address.into()], port));
    }
    let invalid = || {
        place.failure(
            format!("`{pattern}` is not a host or a range of hosts"),
            "write a range as in node[01:03] or node[a:c]",
        )
    };
    let mut hosts = vec![String::new()];
    let mut rest = name;
    if name.len() > 1000 || name.ends_with(':') && name.parse::<std::net::Ipv6Addr>().is_err() {
        return Err(invalid());
    }
    while let Some((before, after)) = rest.split_once('[') {
        let (inside, after) = after.split_once(']').ok_or_else(invalid)?;
        let parts = range(inside).ok_or_else(invalid)?;
        if parts.is_empty() {
            let message = format!("the range in `{pattern}` runs backwards, so it names no host");
            return Err(place.failure(message, "write the lower end first"));
        }
        if hosts.len() * parts.len() > MAX_HOSTS {
            return Err(too_many(place));
        }
        hosts = hosts.iter().flat_map(|host| parts.iter().map(move |part| format!("{host}{before}{part}"))).collect();
        rest = after;
    }
    Ok((hosts.into_iter().map(|host| host + rest).collect(), port))
}

pub(crate) fn too_many(place: &Place) -> Failure {
    place.failure("the inventory has more than 10,000 hosts", "check the range")
}

/// The list is empty if the range runs backwards.
fn range(text: &str) -> Option<Vec<String>> {
    const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let (first, last, step) = match text.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse().ok().filter(|step| *step > 0)?),
        _ => return None,
    };
    let letter = |text: &str| LETTERS.find(text).filter(|_| text.len() == 1);
    if let Some((first, last)) = letter(first).zip(letter(last)) {
        return Some(LETTERS.get(first..=last).unwrap_or_default().chars().step_by(step).map(String::from).collect());
    }
    let width = if first.len() > 1 && first.starts_with('0') {
        (first.len() == last.len()).then_some(first.len())?
    } else {
        0
    };
    let first: u32 = if first.is_empty() { 0 } else { first.parse().ok()? };
    Some(
        (first..=last.parse().ok()?)
            .step_by(step)
            .take(MAX_HOSTS + 1)
            .map(|number| format!("{number:0width$}"))
            .collect(),
    )
}
