//! Every method and route against every role, and with none.

use prost::Message;
use prost_types::{FileDescriptorSet, ServiceDescriptorProto};
use si::scheduler_client::SchedulerClient;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

use super::*;

/// A shim may call all else for itself. A reader may call what only looks.
const ADMINS_ONLY: [&str; 3] =
    ["allot.v1.Rollouts/DeleteRollouts", "allot.v1.Admin/TakeSnapshot", "allot.v1.Admin/Control"];
const ONLY_LOOKS: [&str; 6] = ["/List", "/Get", "/Watch", "/Explain", "/TryJob", "/Preview"];

/// Stands for any request: one of its fields names the shim.
#[derive(Clone, Message)]
struct AnyRequest {
    #[prost(string, tag = "1")]
    first: String,
    #[prost(string, tag = "2")]
    second: String,
    #[prost(string, tag = "3")]
    third: String,
}

/// The server's services as the protocol files have them: all methods,
/// each with the number of its field that names a shim.
fn methods() -> Vec<(String, Option<i32>)> {
    let files = FileDescriptorSet::decode(allot::proto::DESCRIPTORS).unwrap().file;
    let mut methods = Vec::new();
    for file in &files {
        let is_served = |service: &&ServiceDescriptorProto| {
            let start = format!("{}.{}/", file.package(), service.name());
            allot::grpc::METHODS.iter().any(|(method, _)| method.starts_with(&start))
        };
        for service in file.service.iter().filter(is_served) {
            for method in &service.method {
                let request = method.input_type().rsplit('.').next().unwrap();
                let request = file.message_type.iter().find(|message| message.name() == request);
                let mut fields = request.unwrap().field.iter();
                let shim = fields.find(|field| ["rmID", "shim"].contains(&field.name()));
                let name = format!("{}.{}/{}", file.package(), service.name(), method.name());
                methods.push((name, shim.map(|field| field.number())));
            }
        }
    }
    methods
}

async fn call(connection: Connection, method: &str, field: Option<i32>, shim: &str) -> Code {
    let [first, second, third] =
        [1, 2, 3].map(|number| if field == Some(number) { shim.into() } else { String::new() });
    let request = Request::new(tokio_stream::once(AnyRequest { first, second, third }));
    let mut client = tonic::client::Grpc::new(connection);
    client.ready().await.unwrap();
    let path = format!("/{method}").try_into().unwrap();
    let outcome = async {
        let answers = client.streaming(request, path, ProstCodec::<_, ()>::new()).await?;
        answers.into_inner().message().await
    };
    soon(method, outcome).await.map_or_else(|status: Status| status.code(), |_| Code::Ok)
}

async fn register(secure: &Secure, id: &str) {
    let request = si::RegisterResourceManagerRequest { rm_id: id.into(), ..Default::default() };
    let mut client = SchedulerClient::new(secure.connect(&secure.token("admin")));
    client.register_resource_manager(request).await.unwrap();
}

fn callers(secure: &Secure) -> Vec<(&'static str, Credentials)> {
    let names = ["stranger", "shim", "reader", "submitter", "admin"].into_iter();
    let known =
        names.flat_map(|name| [(name, secure.token(name)), (name, secure.certificate(name))]);
    known.chain([("stranger", secure.nobody())]).collect()
}

#[tokio::test]
async fn every_method_against_every_role() {
    let secure = Secure::start().await;
    let methods = methods();
    let mut calls = 0;
    for (role, credentials) in callers(&secure) {
        let connection = secure.connect(&credentials);
        for (method, field) in &methods {
            for shim in ["own", "other"] {
                let allowed = match role {
                    "admin" => true,
                    "shim" if shim == "other" && field.is_some() => false,
                    "shim" => !ADMINS_ONLY.contains(&method.as_str()),
                    _ => ONLY_LOOKS.iter().any(|verb| method.contains(verb)),
                };
                let refusal = match role {
                    "stranger" => Some(Code::Unauthenticated),
                    _ => (!allowed).then_some(Code::PermissionDenied),
                };
                if refusal.is_none() {
                    register(&secure, shim).await;
                }
                let code = call(connection.clone(), method, *field, shim).await;
                // An empty request may well be incomplete, or about something unknown.
                let served = matches!(code, Code::Ok | Code::InvalidArgument | Code::NotFound);
                assert_eq!((!served).then_some(code), refusal, "{role} calls {method} for {shim}");
                calls += 1;
            }
        }
        let standard = async |method| call(connection.clone(), method, None, "").await;
        assert_eq!(standard("grpc.health.v1.Health/Check").await, Code::Ok);
        assert_eq!(standard("grpc.health.v1.Health/Watch").await, Code::Ok);
        assert_eq!(standard("allot.v1.Admin/Unlisted").await, Code::Unimplemented);
        for reflection in [
            "grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
            "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        ] {
            assert_eq!(standard(reflection).await == Code::Unauthenticated, role == "stranger");
        }
    }
    println!("{} methods, {calls} calls", methods.len());
    assert!(secure.metric("allot_refused_callers_total").await > 0.0);
    assert!(!secure.server.process.log.text().contains("secret-token"));
}

fn data_paths() -> impl Iterator<Item = String> {
    let below = |start: &'static str, rest: &'static str| {
        rest.split_whitespace().map(move |path| format!("{start}/{path}"))
    };
    let page = "status queues nodes node applications application events rollouts rollout";
    let cluster = "clusters config partitions metrics scheduler/healthcheck \
        scheduler/node-utilizations";
    let partition = "placementrules queues queue/root nodes node/n applications/active \
        queue/root/applications queue/root/applications/active application/a \
        queue/root/application/a usage/users usage/user/u usage/groups usage/group/g";
    below("/ui", page)
        .chain(below("/ws/v1", cluster))
        .chain(below("/ws/v1/partition/default", partition))
}

#[tokio::test]
async fn every_route_against_every_role() {
    const OPEN: [&str; 5] =
        ["GET /healthz", "HEAD /healthz", "GET /readyz", "GET /", "GET /assets/main.js"];
    const READ: [&str; 3] = ["GET /metrics", "HEAD /metrics", "POST /ws/v1/validate-conf"];
    const NOT_SERVED: [&str; 3] = ["POST /metrics", "PUT /ws/v1/config", "DELETE /healthz"];
    const ODD: [&str; 4] =
        ["GET /healthz/../metrics", "GET /assets/../metrics", "GET //metrics", "GET /%6detrics"];
    let secure = Secure::start().await;
    register(&secure, "own").await;
    for (role, credentials) in callers(&secure) {
        let reading = match role {
            "stranger" => 401,
            "shim" => 403,
            _ => 200,
        };
        for (routes, expected) in [(&OPEN[..], 200), (&READ, reading), (&NOT_SERVED, 404)] {
            for route in routes {
                assert_eq!(secure.https(&credentials, route).await.0, expected, "{role}: {route}");
            }
        }
        for path in data_paths() {
            let status = secure.https(&credentials, &format!("GET {path}")).await.0;
            // A reader may hear that the thing is not there.
            let status = if [308, 400, 404].contains(&status) { 200 } else { status };
            assert_eq!(status, reading, "{role}: {path}");
        }
        for route in ODD {
            assert!(secure.https(&credentials, route).await.0 >= 400, "{role}: {route}");
        }
    }
}

#[tokio::test]
async fn a_shim_sees_only_itself() {
    let secure = Secure::start().await;
    register(&secure, "other").await;
    register(&secure, "own").await;
    let mut admin = AdminClient::new(secure.connect(&secure.token("shim")));
    let shims = admin.list_shims(admin::ListShimsRequest {}).await.unwrap().into_inner().shims;
    assert_eq!(shims.iter().map(|shim| &shim.id).collect::<Vec<_>>(), ["own"]);
    // Anyone else would have to name one of the two.
    admin.get_config(admin::GetConfigRequest::default()).await.unwrap();
}

#[tokio::test]
async fn a_wrong_token_is_not_made_good_by_a_certificate() {
    let secure = Secure::start().await;
    let both = |name| Credentials {
        token_file: secure.token(name).token_file,
        ..secure.certificate("admin")
    };
    assert!(!secure.admits(&both("stranger")).await);
    assert_eq!(secure.https(&both("shim"), "GET /metrics").await.0, 403);
}

#[tokio::test]
async fn a_withdrawn_identity_loses_its_streams_and_others_keep_theirs() {
    let secure = Secure::start().await;
    register(&secure, "own").await;
    let watch = async |name| {
        let request = admin::WatchRequest { follow: true, ..Default::default() };
        let mut admin = AdminClient::new(secure.connect(&secure.token(name)));
        admin.watch(request).await.unwrap().into_inner()
    };
    let (mut withdrawn, mut kept) = (watch("reader").await, watch("submitter").await);

    replace_file(&secure.file("identities.yaml"), &IDENTITIES.replace("of-reader", "of-another"));
    assert!(soon("the stream's end", withdrawn.message()).await.is_err());
    assert!(!secure.admits(&secure.token("reader")).await);

    let mut admin = AdminClient::new(secure.connect(&secure.token("admin")));
    admin.remove_shim(admin::RemoveShimRequest { shim: "own".into() }).await.unwrap();
    assert!(kept.message().await.unwrap_err().message().contains("removed"));
}
