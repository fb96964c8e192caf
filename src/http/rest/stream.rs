//! JSON that is sent as it is read, so that a list of any length takes one page of memory.

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::http::request::{Answer, JSON, Refusal, aside};
use crate::runtime::Pages;

pub struct Writer {
    client: mpsc::Sender<Result<String, Refusal>>,
    unsent: String,
    /// What goes before the next item of the array that is open.
    separator: &'static str,
}

/// The status waits for the first page, so that it can still be an error. A later error breaks
/// the connection, so that half an answer cannot pass for the whole.
pub async fn streamed<F>(opening: &str, write: impl FnOnce(Writer) -> F) -> Answer
where
    F: Future<Output = Result<(), Refusal>> + Send + 'static,
{
    let (client, mut chunks) = mpsc::channel(1);
    let writing = write(Writer { client: client.clone(), unsent: opening.into(), separator: "" });
    tokio::spawn(async move {
        if let Err(refusal) = writing.await {
            client.send(Err(refusal)).await.ok();
        }
    });
    let first = chunks.recv().await.ok_or_else(broken_off)??;
    let chunks = tokio_stream::once(Ok(first)).chain(ReceiverStream::new(chunks));
    Ok((JSON, Body::from_stream(chunks)).into_response())
}

fn broken_off() -> Refusal {
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, "the answer was broken off".into())
}

impl Writer {
    /// Adds JSON as it is. Items that follow are the first of their array.
    pub fn text(&mut self, text: &str) {
        self.unsent += text;
        self.separator = "";
    }

    /// Adds to the array that is open. `complete` fetches what did not fit in the slice of an item.
    pub async fn items<T, U, F>(
        &mut self,
        mut pages: Pages<T>,
        complete: impl Fn(T) -> F,
        convert: impl Fn(U) -> Value + Clone + Send + 'static,
    ) -> Result<(), Refusal>
    where
        T: Send + 'static,
        U: Send + 'static,
        F: Future<Output = Result<U, Refusal>>,
    {
        while let Some(items) = pages.next().await? {
            let mut whole = Vec::new();
            for item in items {
                whole.push(complete(item).await?);
            }
            let (convert, mut separator) = (convert.clone(), self.separator);
            let mut chunk = std::mem::take(&mut self.unsent);
            (self.unsent, self.separator) = aside(move || {
                for item in whole {
                    chunk.extend([separator, &convert(item).to_string()]);
                    separator = ",";
                }
                (chunk, separator)
            })
            .await?;
            self.flush().await?;
        }
        Ok(())
    }

    pub async fn finish(mut self, closing: &str) -> Result<(), Refusal> {
        self.text(closing);
        self.flush().await
    }

    async fn flush(&mut self) -> Result<(), Refusal> {
        self.client.send(Ok(std::mem::take(&mut self.unsent))).await.map_err(|_| broken_off())
    }
}
