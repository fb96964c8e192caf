//! What the commands over `allot.v1.Admin` share.

use tonic::{Code, Status};

use super::connect::{self, ConnectArgs};
use super::output::Output;
use crate::proto::admin::admin_client::AdminClient;
use crate::security::Connection;
use crate::serving::limits::REQUEST_BYTES;

pub type Client = AdminClient<Connection>;

/// The forms that a command can print.
pub trait Forms: clap::ValueEnum + Send + Sync + 'static {}

impl Forms for Output {}

#[derive(Debug, clap::Args)]
pub struct ServerArgs<F: Forms = Output> {
    /// Form of the output
    #[arg(
        long,
        short,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub output: F,
    #[command(flatten)]
    pub connect: ConnectArgs,
}

#[derive(Debug, clap::Args)]
pub struct ShimArgs<F: Forms = Output> {
    /// The shim's rmID; needed only when several are registered
    #[arg(long, env = "ALLOT_SHIM", default_value = "", hide_default_value = true)]
    pub shim: String,
    #[command(flatten)]
    pub server: ServerArgs<F>,
}

#[derive(Debug, clap::Args)]
pub struct PartitionArgs<F: Forms = Output> {
    /// The partition
    #[arg(long, short, env = "ALLOT_PARTITION", default_value = "default")]
    pub partition: String,
    #[command(flatten)]
    pub of: ShimArgs<F>,
}

impl<F: Forms> ServerArgs<F> {
    /// Connects, and makes the calls.
    pub fn call<T>(
        &self,
        calls: impl AsyncFnOnce(&mut Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        block_on(async {
            // A configuration comes back as large as it was sent.
            let client = Client::new(self.connect.connect().await?);
            calls(&mut client.max_decoding_message_size(REQUEST_BYTES)).await
        })
    }
}

/// Makes calls, and words a failed one for the user.
pub fn block_on<T>(calls: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(calls).map_err(|error| error.downcast().map_or_else(|other| other, explain))
}

fn explain(status: Status) -> anyhow::Error {
    if status.code() == Code::InvalidArgument && status.message().starts_with("several shims") {
        return anyhow::anyhow!("{}, with --shim; `allot shims` lists them", status.message());
    }
    connect::explain(status)
}

/// All the items of a list. `page` gets a page's token, and gives its items and the next token.
pub async fn all_pages<T>(
    mut page: impl AsyncFnMut(String) -> Result<(Vec<T>, String), Status>,
) -> anyhow::Result<Vec<T>> {
    let (mut all, mut token) = page(String::new()).await?;
    while !token.is_empty() {
        let (items, next) = page(token).await?;
        all.extend(items);
        token = next;
    }
    Ok(all)
}

/// A queue as it is typed, such as `Batch`, as the server names it.
pub fn queue_path(text: &str) -> Result<String, std::convert::Infallible> {
    let path = text.trim().to_lowercase();
    Ok(if crate::config::is_within(&path, "root") { path } else { format!("root.{path}") })
}

/// Recorded as the cause, unless the server knows the caller by another name.
pub fn user() -> String {
    std::env::var("USER").or_else(|_| std::env::var("LOGNAME")).unwrap_or_default()
}
