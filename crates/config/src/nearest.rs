//! Finds the name that the user meant.

/// The candidate closest to `word`, if one is close.
pub fn nearest<'c>(word: &str, candidates: impl IntoIterator<Item = &'c str>) -> Option<&'c str> {
    ranked(word, candidates).first().map(|&(_, name)| name)
}

/// Returns the nearest candidate, if it differs only by case or one typo and no other candidate is as close.
pub fn certain<'c>(word: &str, candidates: impl IntoIterator<Item = &'c str>) -> Option<&'c str> {
    // Only one typo is allowed, since two edits already turn `insecure` into `secure`, and `max` into `min`.
    let slips = usize::from(word.len() > 4);
    match ranked(word, candidates)[..] {
        [(best, _), (second, _), ..] if best == second => None,
        [(best, name), ..] if best <= slips => Some(name),
        _ => None,
    }
}

/// Returns "did you mean …?" if a candidate is close, or else `otherwise`.
pub fn suggest<'c>(word: &str, candidates: impl IntoIterator<Item = &'c str>, otherwise: impl Into<String>) -> String {
    nearest(word, candidates).map_or_else(|| otherwise.into(), |name| format!("did you mean `{name}`?"))
}

fn ranked<'c>(word: &str, candidates: impl IntoIterator<Item = &'c str>) -> Vec<(usize, &'c str)> {
    const LONGEST_NAME: usize = 100;
    if word.len() > LONGEST_NAME {
        return Vec::new();
    }
    let word = bare(word);
    let close = |name: &'c str| {
        let other = bare(name);
        let distance = strsim::osa_distance(&word, &other);
        let shorter = word.len().min(other.len());
        let is_part = shorter >= 4 && (other.contains(&word) || word.contains(&other));
        (distance <= shorter.div_ceil(3) || is_part).then_some((distance, name))
    };
    let mut found: Vec<_> = candidates.into_iter().filter_map(close).collect();
    let shared_start = |name: &str| bare(name).chars().zip(word.chars()).take_while(|(a, b)| a == b).count();
    found.sort_unstable_by_key(|&(distance, name)| (distance, std::cmp::Reverse(shared_start(name)), name));
    found.dedup();
    found
}

fn bare(name: &str) -> String {
    name.chars().filter(|c| !matches!(c, '-' | '_' | ' ')).flat_map(char::to_lowercase).collect()
}
