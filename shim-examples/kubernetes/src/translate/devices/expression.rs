//! Selectors in CEL, at a bounded cost.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cel::common::ast::{EntryExpr, Expr, IdedExpr, LiteralValue};
use cel::{Context, Env, ExecutionError, Value, extensions};

use super::inventory::Device;
use super::values;
use crate::objects::Key;
use crate::translate::Obstacle;

/// For one device: the expression's length, times its `growth`, times the turns of its loops.
const COST_MAX: usize = 1_000_000;
/// The parser takes much stack for each level.
const NESTING_MAX: u16 = 24;
/// Their results can be far larger than their arguments.
const REFUSED: [&str; 3] = ["format", "join", "replace"];

struct Expression {
    tree: IdedExpr,
    /// Of one turn of a loop.
    cost: usize,
    /// Its texts, any of which may name a domain.
    words: Vec<String>,
}

/// The expressions that are in use, by their text.
pub struct Expressions {
    env: Arc<Env>,
    root: Context<'static, 'static>,
    compiled: HashMap<Key, Expression>,
}

impl Default for Expressions {
    fn default() -> Self {
        let mut env = Env::stdlib();
        let libraries = [
            extensions::bindings,
            extensions::sets,
            extensions::strings,
            extensions::two_var_comprehensions,
        ];
        for library in libraries {
            env.add_extension(library).expect("these declare different names");
        }
        let env = Arc::new(env);
        let mut root = Context::with_env(env.clone());
        values::declare(&mut root).expect("these declare different names");
        Self { env, root, compiled: HashMap::new() }
    }
}

impl Expressions {
    pub fn add(&mut self, text: &Key) -> Result<(), Obstacle> {
        if self.compiled.contains_key(text) {
            return Ok(());
        }
        let refused =
            |why: &str| Obstacle::unsupported(format_args!("the selector {text:?} {why}"));
        let tree = self.env.parser().max_recursion_depth(NESTING_MAX).parse(text);
        let tree = tree.map_err(|it| {
            refused(&format!("({})", it.errors.first().map_or("", |it| it.msg.as_str())))
        })?;
        let (mut growth, mut words, mut costly) = (1_usize, Vec::new(), None);
        walk(&tree, &mut |part| match part {
            Expr::Comprehension(it) => {
                let within = [&it.loop_step, &it.result];
                let named = [Some(&it.iter_var), it.iter_var2.as_ref(), Some(&it.accu_var)];
                // A macro's own variable, which starts with `@`, copies nothing.
                for name in named.into_iter().flatten().filter(|name| !name.starts_with('@')) {
                    let uses: usize = within.iter().map(|it| uses(it, name)).sum();
                    growth = growth.saturating_mul(uses.max(1));
                }
            }
            Expr::Call(it) if REFUSED.contains(&it.func_name.as_str()) => {
                costly = Some(it.func_name.clone());
            }
            Expr::Literal(LiteralValue::String(it)) => words.push(it.inner().to_owned()),
            Expr::Select(it) => words.push(it.field.clone()),
            _ => {}
        });
        if let Some(name) = costly {
            return Err(refused(&format!("(it calls {name})")));
        }
        let cost = growth.saturating_mul(text.len().max(1));
        if cost > COST_MAX {
            return Err(refused(&format!("(it costs more than {COST_MAX})")));
        }
        self.compiled.insert(text.clone(), Expression { tree, cost, words });
        Ok(())
    }

    pub fn retain(&mut self, keep: impl Fn(&Key) -> bool) {
        self.compiled.retain(|text, _| keep(text));
    }

    /// Whether all hold, in order. The device remembers each answer.
    pub fn select(&self, texts: &[Key], device: &Device) -> Result<bool, String> {
        for text in texts {
            let mut known = device.verdicts.borrow_mut();
            let verdict = known.entry(text.clone()).or_insert_with(|| {
                self.evaluate(text, device).map_err(|cause| {
                    format!("the selector {text:?} fails on device {}: {cause}", device.id)
                })
            });
            if !verdict.clone()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn evaluate(&self, text: &str, device: &Device) -> Result<bool, String> {
        let expression = self.compiled.get(text).ok_or("it cannot be read")?;
        let turns = AtomicUsize::new(1);
        let is_spent = || turns.fetch_add(1, Ordering::Relaxed) >= COST_MAX / expression.cost;
        let root: &Context = &self.root;
        let mut scope = root.new_inner_scope();
        scope.set_interrupt(&is_spent);
        scope.add_variable_from_value("device", values::of_device(device, &expression.words));
        match scope.resolve(&expression.tree) {
            Ok(Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err("it is neither true nor false".to_owned()),
            Err(ExecutionError::Interrupted) => Err(format!("it costs more than {COST_MAX}")),
            Err(error) => Err(error.to_string()),
        }
    }
}

/// Each use of a variable may copy it.
fn uses(within: &IdedExpr, name: &str) -> usize {
    let mut count = 0;
    walk(within, &mut |part| count += usize::from(matches!(part, Expr::Ident(it) if it == name)));
    count
}

fn walk(tree: &IdedExpr, visit: &mut impl FnMut(&Expr)) {
    visit(&tree.expr);
    let parts: Vec<&IdedExpr> = match &tree.expr {
        Expr::Call(it) => it.target.as_deref().into_iter().chain(&it.args).collect(),
        Expr::Comprehension(it) => {
            vec![&it.iter_range, &it.accu_init, &it.loop_cond, &it.loop_step, &it.result]
        }
        Expr::List(it) => it.elements.iter().collect(),
        Expr::Map(it) => {
            let entries = it.entries.iter().filter_map(|it| match &it.expr {
                EntryExpr::MapEntry(it) => Some([&it.key, &it.value]),
                EntryExpr::StructField(_) => None,
            });
            entries.flatten().collect()
        }
        Expr::Select(it) => vec![&it.operand],
        _ => Vec::new(),
    };
    parts.into_iter().for_each(|part| walk(part, visit));
}
