//! The queues, nodes and jobs of the demo.

pub const QUEUES: &str = "\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: '*'
        properties: {preemption.delay: 2s, topology.levels: 'zone,rack'}
        queues:
          - name: web
            resources:
              guaranteed: {vcore: 28}
          - name: batch
            resources:
              guaranteed: {vcore: 8}
              max: {vcore: 40}
          - name: training
            resources:
              guaranteed: {vcore: 12, nvidia.com/gpu: 6}
";

/// Each with its rack and its size.
pub const NODES: [(&str, &str, &str); 5] = [
    ("cpu-1", "rack-1", "vcore=8,memory=32Gi"),
    ("cpu-2", "rack-1", "vcore=8,memory=32Gi"),
    ("cpu-3", "rack-2", "vcore=8,memory=32Gi"),
    ("gpu-1", "rack-3", "vcore=16,memory=64Gi,nvidia.com/gpu=4"),
    ("gpu-2", "rack-3", "vcore=16,memory=64Gi,nvidia.com/gpu=4"),
];

pub struct JobKind {
    pub name: &'static str,
    pub queue: &'static str,
    pub tasks: i64,
    pub task_size: &'static str,
    /// The thousandths of one GPU that each task wants besides.
    pub gpu_share: u32,
    pub gang: bool,
    pub seconds: u64,
}

const WEB: JobKind = JobKind {
    name: "shop",
    queue: "root.web",
    tasks: 2,
    task_size: "vcore=0.5,memory=1Gi",
    gpu_share: 0,
    gang: false,
    seconds: 12,
};
const BATCH: JobKind = JobKind {
    name: "report",
    queue: "root.batch",
    tasks: 3,
    task_size: "vcore=3,memory=4Gi",
    gpu_share: 0,
    gang: false,
    seconds: 7,
};
const TRAINING: JobKind = JobKind {
    name: "train",
    queue: "root.training",
    tasks: 3,
    task_size: "vcore=4,memory=16Gi,nvidia.com/gpu=2",
    gpu_share: 0,
    gang: true,
    seconds: 9,
};
/// What it leaves of each GPU is too little for any other job.
const NOTEBOOK: JobKind = JobKind {
    name: "notebook",
    queue: "root.training",
    tasks: 2,
    task_size: "vcore=0.5,memory=2Gi",
    gpu_share: 700,
    gang: false,
    seconds: 14,
};
/// It borrows what the shop leaves idle,
const SWEEP: JobKind = JobKind {
    name: "sweep",
    queue: "root.batch",
    tasks: 10,
    task_size: "vcore=3,memory=2Gi",
    gpu_share: 0,
    gang: false,
    seconds: 15,
};
/// and this takes it back.
const SALE: JobKind = JobKind {
    name: "sale",
    queue: "root.web",
    tasks: 4,
    task_size: "vcore=6,memory=4Gi",
    gpu_share: 0,
    gang: false,
    seconds: 10,
};
pub const ARRIVALS: [&JobKind; 9] =
    [&TRAINING, &WEB, &NOTEBOOK, &BATCH, &SWEEP, &BATCH, &WEB, &SALE, &BATCH];
pub const JOBS_AT_START: usize = 5;
