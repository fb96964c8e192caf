use allot::federation::{Scaling, Weighting};

const BASE: Weighting = Weighting {
    min_pending: 100,
    max_pending: 500,
    max_edit: 2,
    min_weight: 0.0,
    scaling: Scaling::Linear,
};

fn weights<const N: usize>(weighting: Weighting, loads: [u64; N]) -> Vec<f64> {
    weighting.weights(&loads.map(Some))
}

#[test]
fn only_the_most_loaded_members_lose_weight() {
    assert_eq!(weights(BASE, [50, 50, 50]), [1.0, 1.0, 1.0]);
    assert_eq!(weights(BASE, [100, 50, 50]), [1.0, 1.0, 1.0]);
    assert_eq!(weights(BASE, [500, 50, 50]), [0.0, 1.0, 1.0]);
    assert_eq!(weights(BASE, [700, 600, 50]), [0.0, 0.0, 1.0]);
    assert_eq!(weights(Weighting { max_edit: 1, ..BASE }, [700, 600, 50]), [0.0, 1.0, 1.0]);
    assert_eq!(weights(Weighting { max_edit: 1, ..BASE }, [50, 600, 700]), [1.0, 1.0, 0.0]);
    assert_eq!(weights(Weighting { max_edit: 0, ..BASE }, [700, 600, 50]), [1.0, 1.0, 1.0]);
    assert_eq!(weights(BASE, [600, 600, 600]), [0.0, 0.0, 1.0]);
}

#[test]
fn min_weight_is_the_floor() {
    let floored = Weighting { min_weight: 0.5, ..BASE };
    assert_eq!(weights(floored, [i32::MAX as u64, 50, 300]), [0.5, 1.0, 0.75]);
}

#[test]
fn weights_that_are_all_zero_become_one_for_the_members_in_service() {
    let all = Weighting { max_edit: 3, ..BASE };
    assert_eq!(weights(all, [700, 600, 500]), [1.0, 1.0, 1.0]);
    assert_eq!(all.weights(&[Some(700), None, Some(500)]), [1.0, 0.0, 1.0]);
}

#[test]
fn each_scaling_follows_its_formula() {
    let at = |scaling, load| weights(Weighting { scaling, ..BASE }, [load, 0])[0];
    assert_eq!(at(Scaling::Linear, 200), 0.75);
    assert_eq!(at(Scaling::Quadratic, 200), 0.9375);
    assert!((at(Scaling::Log, 200) - (1.0 - 101_f64.ln() / 401_f64.ln())).abs() < 1e-12);
    assert_eq!([at(Scaling::None, 499), at(Scaling::None, 500)], [1.0, 0.0]);
    for scaling in [Scaling::Linear, Scaling::Quadratic, Scaling::Log] {
        assert!((100..500).all(|load| at(scaling, load) > at(scaling, load + 1)), "{scaling:?}");
    }
}

#[test]
fn a_weight_is_from_zero_to_one_however_narrow_or_wide_the_range() {
    for scaling in [Scaling::Linear, Scaling::Quadratic, Scaling::Log, Scaling::None] {
        for max_pending in [100, 101, 102, u64::MAX] {
            let weighting = Weighting { scaling, max_pending, ..BASE };
            assert_eq!(weights(weighting, [100, 0])[0], 1.0);
            assert_eq!(weights(weighting, [max_pending.max(101), 0])[0], 0.0);
            for load in [0, 99, 101, 102, u64::MAX - 1] {
                assert!((0.0..=1.0).contains(&weights(weighting, [load, 0])[0]), "{weighting:?}");
            }
        }
    }
}
