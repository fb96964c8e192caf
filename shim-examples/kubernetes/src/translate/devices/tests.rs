use std::rc::Rc;
use std::sync::Arc;
use std::thread::Builder;

use serde_json::{Value, json};

use super::*;
use crate::objects::{Change, DeviceSlice, parse};

fn gpu(number: usize) -> Value {
    json!({
        "name": format!("gpu-{number}"),
        "attributes": {
            "index": {"int": number}, "x.io/root": {"int": number / 3}, "cuda": {"version": "12.4.0+b"},
        },
        "capacity": {"memory": {"value": "40Gi"}},
    })
}

fn slice(generation: i64, count: usize, devices: Vec<Value>) -> DeviceSlice {
    let pool = json!({"name": "n", "generation": generation, "resourceSliceCount": count});
    parse(json!({"spec": {"driver": "d.io", "nodeName": "n", "pool": pool, "devices": devices}}))
}

fn request(name: &str, count: usize, expression: &str) -> Value {
    let selectors = [json!({"cel": {"expression": expression}})];
    json!({"name": name, "exactly": {"deviceClassName": "any", "count": count, "selectors": selectors}})
}

struct Rig {
    cluster: Cluster,
    expressions: Expressions,
    offer: Offer,
}

impl Rig {
    fn new(devices: Vec<Value>) -> Self {
        Self::of(&[slice(1, 1, devices)])
    }

    fn of(slices: &[DeviceSlice]) -> Self {
        let (mut cluster, mut expressions) = (Cluster::default(), Expressions::default());
        let spec = json!({"extendedResourceName": "d.io/card", "config": [{"opaque": {"driver": "d.io"}}]});
        let class = parse(json!({"metadata": {"name": "any"}, "spec": spec}));
        cluster.device_classes.apply(Change::Put(Arc::new(class)));
        let devices = of_pool(&cluster, &mut expressions, slices.iter().collect());
        let offer =
            Offer { devices: devices.into_iter().map(Rc::new).collect(), holdings: Vec::new() };
        Self { cluster, expressions, offer }
    }

    fn with<T>(
        &mut self,
        devices: Value,
        look: impl Fn(&Self, &Search, &DeviceClaim) -> T,
    ) -> Result<T, String> {
        let claim = parse(json!({"metadata": {"name": "c"}, "spec": {"devices": devices}}));
        let shape = Shape::of(&self.cluster, &[&claim]).map_err(|it| it.message)?;
        shape.selectors().try_for_each(|it| self.expressions.add(it)).map_err(|it| it.message)?;
        Ok(look(self, &Search::new(&shape, &self.offer.devices, &self.expressions)?, &claim))
    }

    /// Null if it does not fit.
    fn allocate(&mut self, devices: Value) -> Result<Value, String> {
        self.with(devices, |rig, search, claim| {
            let picks = search.run(&rig.offer.uses());
            json!(picks.map(|it| allocation(&rig.cluster, search, &it, (0, claim))))
        })
    }

    fn judge(&mut self, devices: Value) -> Verdict {
        self.with(devices, |rig, search, _| rig.offer.judge(search)).unwrap()
    }

    fn selects(&mut self, expression: &str) -> Result<bool, String> {
        Ok(!self.allocate(json!({"requests": [request("r", 1, expression)]}))?.is_null())
    }
}

#[test]
fn expressions_have_what_kubernetes_gives_them() {
    let mut rig = Rig::new(vec![gpu(0)]);
    for expression in [
        "device.driver == 'd.io' && device.attributes['x.io'].root == 0",
        "!has(device.attributes['other.io'].a) && !('a' in device.capacity['other.io'])",
        "device.attributes['other.io'].?a.orValue(true)",
        "device.capacity['d.io'].memory == quantity('40960Mi')",
        "device.capacity['d.io'].memory.isGreaterThan(quantity('40G'))",
        "cel.bind(it, device.attributes['d.io'].cuda, it.major() == 12 && it == semver('12.4.0'))",
        "device.driver.upperAscii().matches('^D[.]') && sets.contains([1, 2], [1])",
    ] {
        assert_eq!(rig.selects(expression), Ok(true), "{expression}");
        assert_eq!(rig.selects(&format!("!({expression})")), Ok(false), "{expression}");
    }
}

#[test]
fn an_expression_that_fails_or_costs_too_much_is_not_false() {
    let list = format!("{:?}", [0; 100]);
    let doubled = (0..20).fold("'a'".to_owned(), |text, _| format!("[{text}].map(a, a + a)[0]"));
    let chained = format!("['a']{}.size() > 0", ".map(a, a + a)".repeat(20));
    for (expression, cause) in [
        ("device.attributes['d.io'].missing == 1", "missing"),
        ("device.driver", "neither true nor false"),
        ("device.driver.matches('(a{999}){999}')", "size limit"),
        ("device.driver.replace('', 'x') == ''", "calls replace"),
        (&format!("{list}.all(a, {list}.all(b, {list}.all(c, true)))"), "costs more"),
        (&chained, "costs more"),
        (&doubled, "does not evaluate"),
        (&format!("{}true{}", "(".repeat(5000), ")".repeat(5000)), "does not evaluate"),
    ] {
        let (expression, like_main) = (expression.to_owned(), Builder::new().stack_size(8 << 20));
        let thread = like_main.spawn(move || Rig::new(vec![gpu(0)]).selects(&expression));
        let said = thread.unwrap().join().unwrap().unwrap_err();
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_field_that_is_not_implemented_is_named() {
    let mut rig = Rig::new(vec![gpu(0)]);
    let mut with = |field: &str, value: Value| {
        let mut request = request("r", 1, "true");
        request["exactly"][field] = value;
        rig.allocate(json!({"requests": [request]}))
    };
    assert!(with("adminAccess", json!(false)).is_ok());
    assert!(
        with("adminAccess", json!(true))
            .unwrap_err()
            .contains("adminAccess in resource claim \"c\"")
    );
    assert!(with("tolerations", json!([{}])).unwrap_err().contains("tolerations"));
    assert!(with("allocationMode", json!("Most")).unwrap_err().contains("Most"));

    let partition = json!({"name": "mig", "consumesCounters": [{}]});
    let verdict = Rig::new(vec![partition]).judge(json!({"requests": [request("r", 1, "true")]}));
    assert!(matches!(verdict, Verdict::Never(Some(it)) if it.contains("consumesCounters")));
}

#[test]
fn only_the_newest_generation_counts_and_only_when_it_is_whole() {
    let count = |slices: &[DeviceSlice]| Rig::of(slices).offer.capacity()["d.io/card"];
    let old = slice(1, 1, vec![gpu(0), gpu(1), gpu(2)]);
    let [first, second] = [0, 1].map(|number| slice(2, 2, vec![gpu(number)]));
    assert_eq!(count(&[old.clone(), first.clone(), second]), 2);
    assert_eq!(count(&[old, first.clone()]), 0);
    assert_eq!(count(&[first.clone(), first]), 0);
}

#[test]
fn a_search_among_a_thousand_devices_ends() {
    let mut rig = Rig::new((0..1000).map(gpu).collect());
    let below = |limit: usize| format!("device.attributes['d.io'].index < {limit}");
    let picky = json!({"requests": [request("any", 31, "true"), request("one", 1, &below(1))]});
    assert_eq!(rig.allocate(picky).unwrap()["devices"]["results"][31]["device"], "gpu-0");
    let hopeless =
        json!({"requests": [request("a", 16, &below(31)), request("b", 16, &below(31))]});
    assert_eq!(rig.allocate(hopeless), Ok(Value::Null));
    assert_eq!(rig.allocate(json!({"requests": [request("a", 33, "true")]})), Ok(Value::Null));
}

#[test]
fn an_allocation_has_the_configuration_of_the_alternative_that_it_got() {
    let alternative =
        |name: &str, count: usize| json!({"name": name, "deviceClassName": "any", "count": count});
    let config = |request: &str| json!({"requests": [request], "opaque": {"driver": request}});
    let allocation = Rig::new(vec![gpu(0)]).allocate(json!({
        "requests": [{"name": "r", "firstAvailable": [alternative("two", 2), alternative("one", 1)]}],
        "config": [config("r/two"), config("r")],
    }));
    let node = json!({"key": "metadata.name", "operator": "In", "values": ["n"]});
    let expected = json!({
        "devices": {
            "results": [{"request": "r/one", "driver": "d.io", "pool": "n", "device": "gpu-0"}],
            "config": [
                {"source": "FromClass", "requests": ["r/one"], "opaque": {"driver": "d.io"}},
                {"source": "FromClaim", "requests": ["r"], "opaque": {"driver": "r"}},
            ],
        },
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [node]}]},
    });
    assert_eq!(allocation, Ok(expected));
}

#[test]
fn room_counts_the_pods_that_fit_and_not_the_devices_that_are_free() {
    let mut rig = Rig::new((0..6).map(gpu).collect());
    let pair = |rule: &str| json!({"requests": [request("r", 2, "true")], "constraints": [{rule: "x.io/root"}]});
    let mut copies = |devices| rig.judge(devices).fit().map(|it| (it.capacity / ROOM, it.is_plain));
    assert_eq!(copies(json!({"requests": [request("r", 2, "true")]})), Some((3, true)));
    assert_eq!(copies(pair("matchAttribute")), Some((2, false)));
    assert_eq!(copies(pair("distinctAttribute")), Some((3, false)));

    let held = |device| Holding { device, taken: Use::Whole, payer: Some("victim".into()) };
    rig.offer.holdings = [0, 1, 3, 4].map(held).into();
    let Verdict::Fits(fit) = rig.judge(pair("matchAttribute")) else { panic!() };
    assert_eq!((fit.is_free, fit.payers["victim"], fit.capacity), (false, 2 * ROOM, 3 * ROOM - 1));
}
