//! How much of a node's free GPU the usual asks could not use.

use smallvec::SmallVec;

use super::devices::Layout;
use crate::resource::WHOLE_GPU;

const WHOLE: f32 = WHOLE_GPU as f32;

pub(super) type Floats = SmallVec<[f32; 4]>;

/// The mix as one group of nodes sees it.
#[derive(Clone, Default)]
pub(super) struct Gauge {
    /// The review of the mix and the layout of groups that it was made for.
    pub made_for: Option<(u64, u64)>,
    /// The popular sizes that may run here: the part of all asks, and the thousandths of GPU.
    pub sizes: Vec<(f32, f32)>,
    /// For each of those and each kind: how many copies one unit of it is enough for.
    pub copies_per_unit: Vec<f32>,
    /// The part of the asks that may not run here.
    pub refused: f32,
    /// For each kind: the thousandths of GPU that one unit of it serves in the mean ask.
    pub served_per_unit: Floats,
}

fn least_product(a: &[f32], b: &[f32]) -> f32 {
    // An infinite rate is for a kind that is not needed. Times 0 it is no number, and is skipped.
    a.iter().zip(b).fold(f32::MAX, |least, (a, b)| if a * b < least { a * b } else { least })
}

/// Truncation is far quicker than `floor`, and the same for what is not negative.
fn floor(number: f32) -> f32 {
    number as i32 as f32
}

impl Gauge {
    /// The thousandths that are stranded where so much is free. It is the sum of two measures.
    pub fn stranded(&self, free: &[f32], layout: &Layout<'_>) -> f32 {
        let whole = layout.whole.max(0) as i64 as f32;
        let gaps: SmallVec<[f32; 8]> =
            layout.gaps.iter().filter(|it| it.0 > 0).map(|it| it.0 as f32).collect();
        let all = whole * WHOLE + gaps.iter().sum::<f32>();
        if all == 0.0 {
            return 0.0;
        }
        // What has too few cores or too little memory beside it for the mean ask.
        let mut stranded =
            (all - least_product(free, &self.served_per_unit)).max(0.0) + self.refused * all;
        // For each size, the mean of what one copy could not be put on, and what all copies would leave.
        for (&(part, gpu), rates) in self.sizes.iter().zip(self.copies_per_unit.chunks(free.len()))
        {
            let (mut usable, mut copies) = match gpu >= WHOLE {
                true => (whole * WHOLE, floor(whole * WHOLE / gpu)),
                false => (whole * WHOLE, whole * floor(WHOLE / gpu)),
            };
            for gap in gaps.iter().filter(|gap| **gap >= gpu) {
                (usable, copies) = (usable + gap, copies + floor(gap / gpu));
            }
            let copies = copies.min(floor(least_product(free, rates) + 1e-3));
            stranded +=
                part * (all - if copies > 0.0 { f32::midpoint(usable, copies * gpu) } else { 0.0 });
        }
        stranded
    }
}
