use allot::engine::{Account, Command, NodeAction, Seconds};

use crate::harness::*;

fn take(sim: &mut Sim, queue: &str) -> Account {
    let mut sum = Account::default();
    sim.engine
        .take_accounts(sim.now)
        .iter()
        .filter(|it| it.queue == queue)
        .for_each(|it| sum.add(it));
    sum
}

fn of(seconds: &Seconds, resource: &str) -> f64 {
    seconds.get(resource).map_or(0.0, |it| it.round())
}

#[test]
fn running_work_counts_up_to_now_with_its_shares_and_models() {
    let mut sim = Sim::new(&["a"], &[]);
    sim.send(node("n1", "vcore=8,nvidia.com/gpu=2").labels("nvidia.com/gpu.product=H100"));
    sim.submit("job", "a", 1, "vcore=2,nvidia.com/gpu=0.5").advance(100);
    let Account { used, starts, .. } = take(&mut sim, "root.a");
    let seconds = ["vcore", GPU, "nvidia.com/gpu:H100"].map(|it| of(&used, it));
    assert_eq!((seconds, starts), ([200.0, 50.0, 50.0], 1));
    sim.advance(10).send(stop("job/1")).advance(1000);
    assert_eq!(of(&take(&mut sim, "root.a").used, "vcore"), 20.0);
}

#[test]
fn what_a_victim_had_run_is_lost() {
    let mut sim = Sim::new(&["a guaranteed:2", "b"], &["2"]);
    sim.tell(app("low", "b")).send(ask("low", "2").preemptible()).advance(70);
    sim.tell(app("high", "a")).send(ask("high", "2").preempts()).advance(30).confirm();
    assert_eq!(sim.running("high"), 1);
    let Account { used, lost, .. } = take(&mut sim, "root.b");
    assert_eq!([of(&used, "vcore"), of(&lost, "vcore")], [200.0, 200.0]);
}

#[test]
fn placeholders_are_idle_and_waits_are_counted() {
    let mut sim = Sim::new(&["a", "b"], &["4"]);
    sim.submit("old", "b", 1, "4").tell(app("gang", "a").gang("4"));
    sim.many(2, ask("gang", "2").placeholder("w")).advance(50).send(stop("old/1")).advance(20);
    sim.many(2, ask("gang", "2").member("w")).confirm().advance(5);
    let account = take(&mut sim, "root.a");
    assert_eq!([of(&account.idle, "vcore"), of(&account.used, "vcore")], [80.0, 20.0]);
    assert_eq!((account.starts, account.longest_wait_seconds.round()), (1, 50.0));
}

#[test]
fn a_replay_counts_only_what_was_not_counted_before() {
    let mut sim = Sim::new(&["a"], &["4"]);
    let counted_until = sim.advance(1000).now;
    sim.advance(40).tell(Command::CountFrom(counted_until)).tell(Command::BeginRecovery);
    sim.tell(app("job", "a")).tell(ask("job", "2").created(1_800_000_000).on("n1"));
    sim.send(Command::FinishRecovery).send(ask("job/1", "2").on("n1")).advance(10);
    let account = take(&mut sim, "root.a");
    assert_eq!((of(&account.used, "vcore"), account.starts), (100.0, 0));
}

#[test]
fn past_use_keeps_its_name_when_its_kind_is_forgotten() {
    let mut sim = Sim::new(&["a"], &["fpga=2"]);
    sim.submit("job", "a", 1, "fpga=2").advance(10).send(stop("job/1"));
    sim.send(change_node("n1", NodeAction::Remove));
    // More kinds than a partition takes, one after another.
    for kind in 0..1100 {
        sim.tell(node("n1", &format!("kind{kind}=1"))).tell(change_node("n1", NodeAction::Remove));
    }
    sim.send(node("n1", "tpu=3")).send(ask("job", "tpu=3")).advance(10);
    let used = take(&mut sim, "root.a").used;
    assert_eq!((used.len(), of(&used, "fpga"), of(&used, "tpu")), (2, 20.0, 30.0));
}
