//! What each user has had in each queue, by shim and day.
//!
//! A day is a list of accounts that only grows, in parts that are written whole. So a write can be
//! repeated, and nothing is added twice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::json::{decode, put, shim_key};
use super::{Backend, Batch, Result, Write};
use crate::engine::{Account, Time};
use crate::resource::Name;

const HEADS: &str = "accounts/heads/";
const ACCOUNTS_PER_PART: usize = 100;
const DAY_NANOS: u64 = 86_400 * 1_000_000_000;

pub struct AccountStore {
    backend: Backend,
    books: BTreeMap<Name, Book>,
}

#[derive(Default, Serialize, Deserialize)]
struct Head {
    shim: Name,
    /// In days since 1970.
    first_day: u64,
    counted_until: Time,
}

#[derive(Default)]
struct Book {
    head: Head,
    /// The latest, and any that are not saved yet.
    days: BTreeMap<u64, Day>,
}

#[derive(Default)]
struct Day {
    accounts: Vec<Account>,
    places: BTreeMap<[Name; 3], usize>,
    /// Until then, it has only what was added to the stored day.
    is_loaded: bool,
    unsaved_parts: BTreeSet<usize>,
}

impl Day {
    fn add(&mut self, more: &Account) -> usize {
        let Account { partition, queue, user, .. } = more.clone();
        let owner = [partition.clone(), queue.clone(), user.clone()];
        let place = *self.places.entry(owner).or_insert(self.accounts.len());
        if place == self.accounts.len() {
            self.accounts.push(Account { partition, queue, user, ..Account::default() });
        }
        self.accounts[place].add(more);
        place / ACCOUNTS_PER_PART
    }

    fn add_unsaved<'a>(&mut self, accounts: impl IntoIterator<Item = &'a Account>) {
        for account in accounts {
            let part = self.add(account);
            self.unsaved_parts.insert(part);
        }
    }
}

fn days_of(shim: &str) -> String {
    format!("accounts/days/{}/", shim_key(shim))
}

fn day_of(shim: &str, day: u64) -> String {
    format!("{}{day:06}/", days_of(shim))
}

/// Midnight in UTC, which is as fine as the accounts tell times apart.
pub fn start_of_day(time: Time) -> Time {
    Time(time.0 / DAY_NANOS * DAY_NANOS)
}

impl AccountStore {
    pub async fn open(backend: Backend) -> Result<Self> {
        let mut books = BTreeMap::new();
        let heads = backend.for_each(HEADS, None, |entry| {
            let head: Head = decode(&backend, entry)?;
            books.insert(head.shim.clone(), Book { head, days: BTreeMap::new() });
            Ok(())
        });
        heads.await?;
        Ok(Self { backend, books })
    }

    /// Each shim that has accounts, and how far they reach.
    pub fn shims(&self) -> impl Iterator<Item = (&Name, Time)> {
        self.books.iter().map(|(shim, book)| (shim, book.head.counted_until))
    }

    /// It counts for the day of `until`, and is kept in memory until it is saved.
    pub fn add(&mut self, shim: &Name, until: Time, accounts: &[Account]) {
        if !accounts.is_empty() {
            let day = until.0 / DAY_NANOS;
            let head = Head { shim: shim.clone(), first_day: day, counted_until: until };
            let book =
                self.books.entry(shim.clone()).or_insert(Book { head, days: BTreeMap::new() });
            (book.head.counted_until, book.head.first_day) = (until, day.min(book.head.first_day));
            book.days.entry(day).or_default().add_unsaved(accounts);
        }
    }

    pub async fn save(&mut self, shim: &Name) -> Result<()> {
        let Some(book) = self.books.get_mut(shim) else { return Ok(()) };
        for (number, day) in book.days.iter_mut().filter(|(_, day)| !day.unsaved_parts.is_empty()) {
            let prefix = day_of(shim, *number);
            if !day.is_loaded {
                let mut stored = Day { is_loaded: true, ..Day::default() };
                let parts = self.backend.for_each(&prefix, None, |entry| {
                    decode::<Vec<Account>>(&self.backend, entry)?
                        .iter()
                        .for_each(|it| _ = stored.add(it));
                    Ok(())
                });
                parts.await?;
                stored.add_unsaved(&day.accounts);
                *day = stored;
            }
            let parts = day.accounts.chunks(ACCOUNTS_PER_PART).enumerate();
            let parts = parts.filter(|(index, _)| day.unsaved_parts.contains(index));
            let parts: Vec<Batch> =
                parts.map(|(index, it)| put(format!("{prefix}{index:06}"), &it)).collect();
            // The head goes first, so a crash between them loses a little and repeats nothing.
            self.backend.commit(put(format!("{HEADS}{}", shim_key(shim)), &book.head)).await?;
            self.backend.commit_each(parts).await?;
            day.unsaved_parts.clear();
        }
        let latest = book.days.pop_last();
        book.days = latest.into_iter().collect();
        Ok(())
    }

    /// Deletes the days that ended more than `age` ago.
    pub async fn prune(&mut self, now: Time, age: Duration) -> Result<()> {
        let first_kept = now.since(Time(0) + age).as_secs() / 86_400;
        for (shim, book) in self.books.iter_mut().filter(|(_, it)| it.head.first_day < first_kept) {
            book.days.retain(|day, _| *day >= first_kept);
            let end = first_kept.min(book.head.counted_until.0 / DAY_NANOS + 1);
            let delete =
                |prefix| Batch { expects: Vec::new(), writes: vec![Write::DeletePrefix(prefix)] };
            let days = (book.head.first_day..end).map(|day| delete(day_of(shim, day))).collect();
            self.backend.commit_each(days).await?;
            book.head.first_day = first_kept;
            let key = format!("{HEADS}{}", shim_key(shim));
            let is_empty = book.head.counted_until.0 / DAY_NANOS < first_kept;
            self.backend.commit(if is_empty { delete(key) } else { put(key, &book.head) }).await?;
        }
        self.books.retain(|_, book| book.head.counted_until.0 / DAY_NANOS >= book.head.first_day);
        Ok(())
    }

    /// Visits the accounts of every day from that of `since` on, saved or not.
    pub async fn visit(
        &self,
        shim: &Name,
        since: Time,
        mut visit: impl FnMut(&Account),
    ) -> Result<()> {
        let Some(book) = self.books.get(shim) else { return Ok(()) };
        let (first, prefix) = (since.0 / DAY_NANOS, days_of(shim));
        let loaded = book.days.iter().filter(|(_, day)| day.is_loaded);
        let loaded: Vec<String> = loaded.map(|(day, _)| day_of(shim, *day)).collect();
        let stored = self.backend.for_each(&prefix, Some(day_of(shim, first)), |entry| {
            if !loaded.iter().any(|day| entry.key.starts_with(day)) {
                decode::<Vec<Account>>(&self.backend, entry)?.iter().for_each(&mut visit);
            }
            Ok(())
        });
        stored.await?;
        book.days.range(first..).flat_map(|(_, day)| &day.accounts).for_each(visit);
        Ok(())
    }
}
