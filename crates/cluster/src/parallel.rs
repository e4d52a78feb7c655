//! Works on several machines at once.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use seatrial_node::NodeHost;

pub(crate) const PARALLEL_MACHINES: usize = 32;

/// The first failure ends the work, and the error names its machine.
pub(crate) async fn on_each<'m, F: Future<Output = Result<()>>>(
    machines: impl IntoIterator<Item = &'m Arc<NodeHost>>,
    work: impl Fn(&'m NodeHost) -> F,
) -> Result<()> {
    let all: Vec<_> = machines.into_iter().map(|machine| (machine, work(machine))).collect();
    let named = stream::iter(all).map(async |(machine, work)| work.await.with_context(|| machine.node.name.clone()));
    named.buffer_unordered(PARALLEL_MACHINES).try_collect().await
}
