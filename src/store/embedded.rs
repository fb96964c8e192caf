//! The backend in one redb file, which is made by the first write.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use redb::backends::InMemoryBackend;
use redb::{
    Builder, Database, DatabaseError, ReadableDatabase, ReadableTable, StorageBackend,
    TableDefinition,
};

use super::{Batch, Entry, FORMAT, Result, StoreError, Version, Write, check_format};

pub const DEFAULT_DATA_DIR: &str = "allot-data";
const CACHE_BYTES: usize = 64 << 20;

const ENTRIES: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("entries");
/// Holds `format`, and the last `version` that was given out.
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");

pub struct Embedded {
    path: PathBuf,
    place: String,
    state: Mutex<State>,
}

enum State {
    /// The file is not ours: it was not there at the start, or another process had it.
    Absent,
    Open(Arc<Database>),
    /// After a failed read or write, redb has to be opened again.
    Closed,
}

impl Embedded {
    /// Opens `NAME.redb` in the directory of `--data-dir`.
    ///
    /// Without that flag two servers may share a working directory by chance, so
    /// the one that finds the file in use starts all the same, and only its writes fail.
    pub fn in_directory(directory: Option<&Path>, name: &str) -> Result<Self> {
        let path = directory.unwrap_or(Path::new(DEFAULT_DATA_DIR)).join(format!("{name}.redb"));
        match Self::open(&path) {
            Err(error @ StoreError::InUse(_)) if directory.is_none() => {
                tracing::warn!("no {name} can be stored: {error}");
                Ok(Self::absent(&path))
            }
            Ok(store) if directory.is_some() => {
                // A directory that cannot be written should fail the start, not the first write.
                store.for_writing()?;
                Ok(store)
            }
            other => other,
        }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let store = Self::absent(path);
        if path.try_exists().map_err(|error| store.fault(error))? {
            // redb can panic on a file that is not as it wrote it.
            let examined = std::panic::catch_unwind(|| store.examine());
            examined.unwrap_or_else(|_| Err(store.damaged("it cannot be read")))?;
            *store.state() = State::Closed;
            store.for_reading()?;
        }
        Ok(store)
    }

    fn absent(path: &Path) -> Self {
        let place = format!("the store {}", path.display());
        Self { path: path.to_owned(), place, state: Mutex::new(State::Absent) }
    }

    /// Checks every checksum and the format, without writing to the file.
    fn examine(&self) -> Result<()> {
        let length = fs::metadata(&self.path).map_err(|error| self.fault(error))?.len();
        if length == 0 {
            return Err(self.damaged("it is empty"));
        }
        let mut builder = builder();
        builder.set_check_integrity_on_open(true);
        let format = match builder.open_read_only(&self.path) {
            Ok(database) => read_format(&database),
            // After a kill it needs a repair, which is tried on a copy.
            Err(DatabaseError::RepairAborted) => {
                self.copy().and_then(|copy| read_format(&builder.create_with_backend(copy)?))
            }
            Err(error) => Err(error.into()),
        };
        check_format(&self.place, format.map_err(|error| self.fault(error))?)
    }

    fn copy(&self) -> std::result::Result<InMemoryBackend, redb::Error> {
        let (bytes, copy) = (fs::read(&self.path)?, InMemoryBackend::new());
        let filled = copy.set_len(bytes.len() as u64).and_then(|()| copy.write(0, &bytes));
        filled.map_err(std::io::Error::other)?;
        Ok(copy)
    }

    /// The file gets its name once it is whole, so a crash cannot leave half of one.
    fn create(&self) -> std::result::Result<Database, redb::Error> {
        let parent = self.path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."));
        fs::create_dir_all(parent)?;
        let directory = File::open(parent)?;
        directory.lock()?;
        if self.path.try_exists()? {
            return Err(redb::Error::DatabaseAlreadyOpen);
        }
        let draft = self.path.with_extension("new");
        File::create(&draft)?;
        let database = builder().create(&draft)?;
        let transaction = database.begin_write()?;
        transaction.open_table(META)?.insert("format", FORMAT)?;
        transaction.open_table(ENTRIES)?;
        transaction.commit()?;
        fs::rename(&draft, &self.path)?;
        directory.sync_all()?;
        Ok(database)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn for_reading(&self) -> Result<Option<Arc<Database>>> {
        if matches!(*self.state(), State::Absent) {
            return Ok(None);
        }
        self.for_writing().map(Some)
    }

    fn for_writing(&self) -> Result<Arc<Database>> {
        let mut state = self.state();
        let database = match &*state {
            State::Open(database) => return Ok(Arc::clone(database)),
            State::Closed => builder().open(&self.path).map_err(redb::Error::from),
            State::Absent => self.create(),
        };
        let database = Arc::new(database.map_err(|error| self.fault(error))?);
        *state = State::Open(Arc::clone(&database));
        Ok(database)
    }

    fn using<T>(
        &self,
        database: Arc<Database>,
        work: impl FnOnce(&Database) -> std::result::Result<T, redb::Error>,
    ) -> Result<T> {
        work(&database).map_err(|error| {
            let mut state = self.state();
            if matches!(&*state, State::Open(open) if Arc::ptr_eq(open, &database)) {
                *state = State::Closed;
            }
            self.fault(error)
        })
    }

    fn damaged(&self, cause: impl ToString) -> StoreError {
        StoreError::Damaged { place: self.place.clone(), cause: cause.to_string() }
    }

    fn fault(&self, error: impl Into<redb::Error>) -> StoreError {
        let (error, place) = (error.into(), self.place.clone());
        let cause = error.to_string();
        match error {
            redb::Error::DatabaseAlreadyOpen => StoreError::InUse(place),
            redb::Error::Io(error) => match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                    StoreError::Full { place, cause }
                }
                ErrorKind::InvalidData | ErrorKind::UnexpectedEof => self.damaged(cause),
                _ => StoreError::Unavailable { place, cause },
            },
            redb::Error::Corrupted(_)
            | redb::Error::TableDoesNotExist(_)
            | redb::Error::TableTypeMismatch(_) => self.damaged(cause),
            _ => StoreError::Unavailable { place, cause },
        }
    }

    pub(super) fn place(&self) -> &str {
        &self.place
    }

    pub(super) async fn off_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = Arc::clone(self);
        let done = tokio::task::spawn_blocking(move || work(&store)).await;
        done.unwrap_or_else(|error| Err(self.fault(std::io::Error::other(error))))
    }

    pub(super) fn get(&self, keys: Vec<String>) -> Result<Vec<Option<Entry>>> {
        let Some(database) = self.for_reading()? else { return Ok(vec![None; keys.len()]) };
        self.using(database, |database| {
            let table = database.begin_read()?.open_table(ENTRIES)?;
            let get = |key: String| Ok(table.get(&*key)?.map(|found| entry(key, found.value())));
            keys.into_iter().map(get).collect()
        })
    }

    pub(super) fn scan(&self, prefix: &str, from: &str, limit: usize) -> Result<Vec<Entry>> {
        let Some(database) = self.for_reading()? else { return Ok(Vec::new()) };
        self.using(database, |database| {
            let table = database.begin_read()?.open_table(ENTRIES)?;
            let mut entries = Vec::new();
            for found in table.range(from.max(prefix)..)?.take(limit) {
                let (key, value) = found?;
                if !key.value().starts_with(prefix) {
                    break;
                }
                entries.push(entry(key.value().to_owned(), value.value()));
            }
            Ok(entries)
        })
    }

    pub(super) fn commit_each(&self, batches: &[Batch]) -> Result<Vec<Option<Version>>> {
        self.using(self.for_writing()?, |database| {
            let mut transaction = database.begin_write()?;
            // With one phase, damage to the last commit would pass for a torn write and be undone.
            transaction.set_two_phase_commit(true);
            let mut outcomes = Vec::with_capacity(batches.len());
            {
                let mut meta = transaction.open_table(META)?;
                let mut table = transaction.open_table(ENTRIES)?;
                let mut version = meta.get("version")?.map_or(0, |version| version.value());
                for batch in batches {
                    let won = apply(&mut table, batch, version + 1)?;
                    version += u64::from(won);
                    outcomes.push(won.then_some(Version(version)));
                }
                meta.insert("version", version)?;
            }
            if outcomes.iter().any(Option::is_some) {
                transaction.commit()?;
            }
            Ok(outcomes)
        })
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn read_format(database: &impl ReadableDatabase) -> std::result::Result<Option<u64>, redb::Error> {
    Ok(database.begin_read()?.open_table(META)?.get("format")?.map(|format| format.value()))
}

fn entry(key: String, (version, value): (u64, &[u8])) -> Entry {
    Entry { key, value: value.to_vec(), version: Version(version) }
}

fn apply(
    table: &mut redb::Table<&str, (u64, &[u8])>,
    batch: &Batch,
    version: u64,
) -> std::result::Result<bool, redb::Error> {
    for (key, expected) in &batch.expects {
        if table.get(&**key)?.map(|found| Version(found.value().0)) != *expected {
            return Ok(false);
        }
    }
    for write in &batch.writes {
        match write {
            Write::Put(key, value) => drop(table.insert(&**key, (version, &**value))?),
            Write::Delete(key) => drop(table.remove(&**key)?),
            Write::DeletePrefix(prefix) => {
                let end = format!("{prefix}{}", char::MAX);
                table.retain_in(&**prefix..&*end, |key, _| !key.starts_with(&**prefix))?;
            }
        }
    }
    Ok(true)
}
