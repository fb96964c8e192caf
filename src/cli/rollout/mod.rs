//! `allot rollout`

mod show;
mod start;

use anyhow::{anyhow, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tonic::Code;

use super::admin::{ServerArgs, all_pages, user};
use super::output::{counted, inert};
use crate::proto::admin::delete_rollouts_request::Which;
use crate::proto::admin::rollouts_client::RolloutsClient;
use crate::proto::admin::{self as pb, RolloutControl as Control, RolloutState as State};
use crate::security::Connection;

type Client = RolloutsClient<Connection>;

#[derive(Debug, clap::Args)]
pub struct RolloutArgs {
    #[command(subcommand)]
    command: RolloutCommand,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Debug, clap::Args)]
struct Scope {
    /// The shim's rmID; needed only when several are registered
    #[arg(long, global = true, env = "ALLOT_SHIM")]
    shim: Option<String>,
    /// The application's partition
    #[arg(long, short, global = true, env = "ALLOT_PARTITION")]
    partition: Option<String>,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Debug, clap::Subcommand)]
enum RolloutCommand {
    /// Take an application's instances to a new spec
    Start(Box<start::StartArgs>),
    /// Show a rollout and its history
    Status {
        #[command(flatten)]
        which: Named,
        /// Follow it to its end, and fail unless it has rolled forward
        #[arg(long, short)]
        watch: bool,
    },
    /// List rollouts, the newest first
    #[command(alias = "ls")]
    List(ListArgs),
    /// Start no further instance until it is resumed
    Pause(ControlArgs),
    /// Go on after a pause
    Resume(ControlArgs),
    /// End it, and leave every instance as it is
    Abort(ControlArgs),
    /// Take the instances that it has touched back, in reverse order
    Rollback(ControlArgs),
    /// Let a rollout with --pulse-interval go on for that long
    Pulse(Named),
    /// Delete the history of rollouts that have ended
    Delete {
        /// The rollout's key
        #[arg(required_unless_present = "all", conflicts_with = "all", value_name = "KEY")]
        rollout_key: Option<String>,
        /// All that have ended, of every shim
        #[arg(long)]
        all: bool,
    },
}

#[derive(Debug, clap::Args)]
struct Named {
    /// A rollout's key, or an application for its latest rollout
    #[arg(value_name = "KEY|APP", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
}

#[derive(Debug, clap::Args)]
struct ControlArgs {
    #[command(flatten)]
    which: Named,
    /// Why, for its history
    #[arg(long, short, default_value = "", hide_default_value = true)]
    message: String,
    /// Follow it to its end, and fail unless that is the one asked for
    #[arg(long, short)]
    watch: bool,
}

#[derive(Debug, clap::Args)]
struct ListArgs {
    /// Only this application's
    #[arg(value_name = "APP")]
    application: Option<String>,
    /// Only those in these states, with commas between
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = state_parser())]
    state: Vec<State>,
    /// Only those that have not ended
    #[arg(long, conflicts_with = "state")]
    active: bool,
    /// Only those that this user started
    #[arg(long)]
    user: Option<String>,
}

fn states() -> impl Iterator<Item = State> {
    (1..).map_while(|number| State::try_from(number).ok())
}

fn state_parser() -> impl TypedValueParser<Value = State> {
    let names = states().map(|state| &*state.text().leak());
    let state = |text: String| states().find(|state| state.text().eq_ignore_ascii_case(&text));
    PossibleValuesParser::new(names).map(move |text| state(text).unwrap_or_default())
}

impl Scope {
    async fn client(&self) -> anyhow::Result<Client> {
        // A rollout comes with its whole history.
        Ok(Client::new(self.server.connect.connect().await?).max_decoding_message_size(usize::MAX))
    }

    async fn list(
        &self,
        client: &mut Client,
        filter: pb::ListRolloutsRequest,
    ) -> anyhow::Result<Vec<pb::RolloutSummary>> {
        let (shim, partition) =
            (self.shim.clone().unwrap_or_default(), self.partition.clone().unwrap_or_default());
        let filter = pb::ListRolloutsRequest { shim, partition, ..filter };
        all_pages(async |page_token| {
            let page = client
                .list_rollouts(pb::ListRolloutsRequest { page_token, ..filter.clone() })
                .await?
                .into_inner();
            Ok((page.rollouts, page.next_page_token))
        })
        .await
    }

    async fn key(&self, client: &mut Client, Named { name }: &Named) -> anyhow::Result<String> {
        let (events_seen, instance_events_seen) = (u64::MAX, u64::MAX);
        match client
            .watch_rollout(pb::WatchRolloutRequest {
                key: name.clone(),
                events_seen,
                instance_events_seen,
            })
            .await
        {
            Err(status) if status.code() == Code::NotFound => {}
            found => return Ok(found.map(|_| name.clone())?),
        }
        let filter = pb::ListRolloutsRequest { application: name.clone(), ..Default::default() };
        let all = self.list(client, filter).await?;
        let latest = all
            .first()
            .ok_or_else(|| anyhow!("no rollout has the key or the application {name:?}"))?;
        if all.iter().any(|it| (&it.shim, &it.partition) != (&latest.shim, &latest.partition)) {
            bail!(
                "several applications are named {name:?}; add --shim or --partition, or give a key"
            );
        }
        Ok(latest.key.clone())
    }

    fn print(&self, summary: Option<pb::RolloutSummary>) -> anyhow::Result<()> {
        self.server.output.print(&summary.unwrap_or_default(), |summary| {
            format!("{}\n", inert(&show::headline(summary)))
        })
    }

    async fn control(
        &self,
        client: &mut Client,
        control: Control,
        args: ControlArgs,
    ) -> anyhow::Result<()> {
        let key = self.key(client, &args.which).await?;
        let request = pb::ControlRolloutRequest {
            key: key.clone(),
            control: control.into(),
            user: user(),
            message: args.message,
        };
        let summary = client.control_rollout(request).await?.into_inner().summary;
        match control {
            _ if !args.watch => self.print(summary),
            Control::RollBack => show::watch(self, key, State::RolledBack).await,
            Control::Abort => show::watch(self, key, State::Aborted).await,
            _ => show::watch(self, key, State::RolledForward).await,
        }
    }
}

pub fn run(RolloutArgs { command, scope }: RolloutArgs) -> anyhow::Result<()> {
    super::admin::block_on(async {
        let (client, output) = (&mut scope.client().await?, scope.server.output);
        match command {
            RolloutCommand::Start(args) => args.run(&scope, client).await,
            RolloutCommand::Status { which, watch } => {
                let key = scope.key(client, &which).await?;
                if watch {
                    return show::watch(&scope, key, State::RolledForward).await;
                }
                let rollout =
                    client.get_rollout(pb::GetRolloutRequest { key }).await?.into_inner().rollout;
                output.print(&rollout.unwrap_or_default(), show::status)
            }
            RolloutCommand::List(ListArgs { application, state, active, user }) => {
                let active = states().filter(|state| active && state.is_active());
                let filter = pb::ListRolloutsRequest {
                    application: application.unwrap_or_default(),
                    states: state.into_iter().chain(active).map(Into::into).collect(),
                    user: user.unwrap_or_default(),
                    ..Default::default()
                };
                let all = pb::ListRolloutsResponse {
                    rollouts: scope.list(client, filter).await?,
                    ..Default::default()
                };
                output.print(&all, |all| show::list(&all.rollouts))
            }
            RolloutCommand::Pause(args) => scope.control(client, Control::Pause, args).await,
            RolloutCommand::Resume(args) => scope.control(client, Control::Resume, args).await,
            RolloutCommand::Abort(args) => scope.control(client, Control::Abort, args).await,
            RolloutCommand::Rollback(args) => scope.control(client, Control::RollBack, args).await,
            RolloutCommand::Pulse(which) => {
                let request =
                    pb::PulseRolloutRequest { key: scope.key(client, &which).await?, user: user() };
                scope.print(client.pulse_rollout(request).await?.into_inner().summary)
            }
            RolloutCommand::Delete { rollout_key: key, all } => {
                let which = Some(key.map_or(Which::All(all), Which::Key));
                let answer =
                    client.delete_rollouts(pb::DeleteRolloutsRequest { which }).await?.into_inner();
                output.print(&answer, |answer| {
                    format!("Deleted {}.\n", counted(answer.deleted as usize, "rollout"))
                })
            }
        }
    })
}
