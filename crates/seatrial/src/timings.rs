//! Prints the critical path for `--timings`.

use std::time::Duration;

/// A finished step. Its times are counted from the start of the command.
#[derive(Clone)]
pub struct Span {
    pub name: String,
    pub start: Duration,
    pub end: Duration,
}

/// A step starts as soon as its last dependency ends. The path is therefore traced backwards, taking for each step the
/// one that ended last before it began.
pub fn critical_path(spans: &[Span]) -> String {
    let before =
        |moment: Duration| spans.iter().filter(|it| it.end <= moment && it.start < moment).max_by_key(|it| it.end);
    let mut chain: Vec<_> = std::iter::successors(before(Duration::MAX), |later| before(later.start)).collect();
    chain.reverse();
    let line = |start: Duration, end: Duration, name: &str| {
        format!("{:7.2}s {:7.2}s  {name}\n", start.as_secs_f32(), (end - start).as_secs_f32())
    };
    let heading = chain.first().map(|_| format!("{:>8} {:>8}  critical path\n", "start", "takes"));
    let (mut text, mut reached) = (heading.unwrap_or_default(), Duration::ZERO);
    for span in chain {
        if span.start - reached > Duration::from_millis(50) {
            text += &line(reached, span.start, "(looking and planning)");
        }
        text += &line(span.start, span.end, &span.name);
        reached = span.end;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_steps_that_held_up_the_end_are_listed() {
        let span = |(name, start, end): (&str, u64, u64)| Span {
            name: name.into(),
            start: Duration::from_secs(start),
            end: Duration::from_secs(end),
        };
        let text = critical_path(&[("quick", 1, 2), ("slow", 1, 4), ("beside", 2, 5), ("last", 4, 9)].map(span));
        let names: Vec<_> = text.lines().skip(1).map(|line| &line[19..]).collect();
        assert_eq!(names, ["(looking and planning)", "slow", "last"]);
    }
}
