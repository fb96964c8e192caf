//! Long lists, read from an engine in slices so that scheduling goes on between them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Closed, Shim};
use crate::engine::{AuditCursor, Engine, NotFound, Page, PageRequest};
use crate::resource::Name;

/// Items differ too much in cost for a count to bound a slice, so the clock does.
const SLICE: Duration = Duration::from_micros(500);
const ITEMS_BETWEEN_CLOCK_READS: usize = 4;
const ITEMS_PER_PAGE: usize = 500;

type Read<T> = dyn Fn(&Engine, &str, PageRequest) -> Result<Page<T>, NotFound> + Send + Sync;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error(transparent)]
    Closed(#[from] Closed),
    #[error(transparent)]
    NotFound(#[from] NotFound),
}

/// A place in one of a partition's lists. The list may change between two slices.
pub struct Pages<T> {
    shim: Arc<Shim>,
    partition: Name,
    read: Arc<Read<T>>,
    next: Option<usize>,
}

impl Shim {
    /// Recomputes every total from its parts, and lists what disagrees.
    pub async fn audit(&self) -> Result<Vec<String>, Closed> {
        let (mut findings, mut next) = (Vec::new(), Some(AuditCursor::default()));
        while let Some(cursor) = next {
            let slice =
                self.query(move |engine, _| (engine.audit_slice(cursor, &mut findings), findings));
            (next, findings) = slice.await?;
        }
        Ok(findings)
    }
}

impl<T: Send + 'static> Pages<T> {
    pub fn new(
        shim: &Arc<Shim>,
        partition: &str,
        read: impl Fn(&Engine, &str, PageRequest) -> Result<Page<T>, NotFound> + Send + Sync + 'static,
    ) -> Self {
        let (shim, read) = (Arc::clone(shim), Arc::new(read));
        Self { shim, partition: partition.into(), read, next: Some(0) }
    }

    pub fn starting_at(self, next: Option<usize>) -> Self {
        Self { next, ..self }
    }

    /// `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<T>>, QueryError> {
        let Some(from) = self.next else { return Ok(None) };
        let page = self.page(PageRequest { from, limit: ITEMS_PER_PAGE }).await?;
        self.next = page.next;
        Ok(Some(page.items))
    }

    pub async fn for_each(mut self, mut visit: impl FnMut(T)) -> Result<(), QueryError> {
        while let Some(items) = self.next().await? {
            items.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    pub async fn all(self) -> Result<Vec<T>, QueryError> {
        let mut all = Vec::new();
        self.for_each(|item| all.push(item)).await?;
        Ok(all)
    }

    /// One page from anywhere in the list, in as many slices as it takes.
    pub async fn page(&self, request: PageRequest) -> Result<Page<T>, QueryError> {
        let mut page = Page { items: Vec::new(), next: Some(request.from) };
        while page.next.is_some() && page.items.len() < request.limit {
            let (read, partition) = (Arc::clone(&self.read), self.partition.clone());
            let slice = self.shim.query(move |engine, _| {
                let started = Instant::now();
                while let Some(from) = page.next {
                    let limit = ITEMS_BETWEEN_CLOCK_READS.min(request.limit - page.items.len());
                    let more = read(engine, &partition, PageRequest { from, limit })?;
                    page.items.extend(more.items);
                    page.next = more.next;
                    if page.items.len() >= request.limit || started.elapsed() >= SLICE {
                        break;
                    }
                }
                Ok::<_, NotFound>(page)
            });
            page = slice.await??;
        }
        Ok(page)
    }
}
