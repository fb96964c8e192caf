//! What Kubernetes adds to CEL: the variable `device`, quantities and versions.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use cel::extractors::This;
use cel::objects::Opaque;
use cel::{Context, DeclarationError, ExecutionError, ResolveResult, Value};

use super::inventory::{Device, split_name};
use crate::objects::{Attribute, Quantity};

type Text = Arc<String>;
type Any = Arc<dyn Opaque>;
type Answer = fn(Ordering) -> Value;

/// The most that a pattern may take, once compiled.
const PATTERN_BYTES: usize = 256 << 10;

/// Without its build, which takes no part in comparisons.
#[derive(Debug, PartialEq, Eq)]
struct Version(semver::Version);

impl Opaque for Version {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.Semver"
    }
}

impl Opaque for Quantity {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.Quantity"
    }
}

fn opaque(value: impl Opaque) -> Value {
    Value::Opaque(Arc::new(value))
}

fn failed(function: &str, cause: impl ToString) -> ExecutionError {
    ExecutionError::function_error(function, cause)
}

fn version(text: &str) -> ResolveResult {
    let parsed = semver::Version::parse(text).map_err(|it| failed("semver", it))?;
    Ok(opaque(Version(semver::Version { build: semver::BuildMetadata::EMPTY, ..parsed })))
}

fn quantity(text: &str) -> ResolveResult {
    text.parse::<Quantity>().map(opaque).map_err(|it| failed("quantity", it))
}

fn compare(left: &Any, right: &Any) -> Result<Ordering, ExecutionError> {
    let amounts = left.downcast_ref::<Quantity>().zip(right.downcast_ref());
    let versions = left.downcast_ref::<Version>().zip(right.downcast_ref::<Version>());
    let order = amounts.map(|(a, b)| a.cmp(b)).or(versions.map(|(a, b)| a.0.cmp(&b.0)));
    order.ok_or_else(|| failed("compareTo", "it needs two quantities or two versions"))
}

/// Declares a method without arguments.
fn method<T: Opaque>(
    context: &mut Context,
    name: &'static str,
    read: fn(&T) -> Value,
) -> Result<(), DeclarationError> {
    context.add_function(name, move |This(this): This<Any>| -> ResolveResult {
        let other = || failed(name, format!("it is not for a {}", this.runtime_type_name()));
        this.downcast_ref().map(read).ok_or_else(other)
    })
}

pub fn declare(context: &mut Context) -> Result<(), DeclarationError> {
    context.add_function("quantity", |text: Text| quantity(&text))?;
    context.add_function("isQuantity", |text: Text| quantity(&text).is_ok())?;
    context.add_function("semver", |text: Text| version(&text))?;
    context.add_function("isSemver", |text: Text| version(&text).is_ok())?;
    let comparisons: [(_, Answer); 3] = [
        ("compareTo", |order| Value::Int(order as i64)),
        ("isGreaterThan", |order| Value::Bool(order.is_gt())),
        ("isLessThan", |order| Value::Bool(order.is_lt())),
    ];
    for (name, answer) in comparisons {
        context.add_function(name, move |This(this): This<Any>, other: Any| -> ResolveResult {
            compare(&this, &other).map(answer)
        })?;
    }
    method(context, "asInteger", |it: &Quantity| Value::Int(it.whole()))?;
    method(context, "major", |it: &Version| Value::Int(it.0.major.cast_signed()))?;
    method(context, "minor", |it: &Version| Value::Int(it.0.minor.cast_signed()))?;
    method(context, "patch", |it: &Version| Value::Int(it.0.patch.cast_signed()))?;
    context.add_function("matches", |This(text): This<Text>, pattern: Text| -> ResolveResult {
        let compiled = regex::RegexBuilder::new(&pattern).size_limit(PATTERN_BYTES).build();
        Ok(Value::Bool(compiled.map_err(|it| failed("matches", it))?.is_match(&text)))
    })
}

fn of_attribute(from: &Attribute) -> Option<Value> {
    let plain = from.int.map(Value::Int).or(from.bool.map(Value::Bool));
    let text = || from.string.as_deref().map(Value::from);
    plain.or_else(text).or_else(|| version(from.version.as_deref()?).ok())
}

/// A domain that the device lacks is empty, so each of `domains` is there.
pub fn of_device(device: &Device, domains: &[String]) -> Value {
    let by_domain = |entries: &mut dyn Iterator<Item = (&String, Value)>| {
        let mut all: HashMap<String, HashMap<String, Value>> =
            domains.iter().map(|it| (it.clone(), HashMap::new())).collect();
        for (name, value) in entries {
            let (domain, name) = split_name(&device.driver, name);
            all.entry(domain.to_owned()).or_default().insert(name.to_owned(), value);
        }
        Value::from(all)
    };
    let (attributes, capacity) = (device.spec.attributes.iter(), device.spec.capacity.iter());
    let mut attributes = attributes.filter_map(|(name, it)| Some((name, of_attribute(it)?)));
    let fields = [
        ("driver", Value::from(device.driver.as_str())),
        ("allowMultipleAllocations", Value::Bool(device.spec.allow_multiple_allocations)),
        ("attributes", by_domain(&mut attributes)),
        ("capacity", by_domain(&mut capacity.map(|(name, it)| (name, opaque(it.value))))),
    ];
    HashMap::from(fields).into()
}
