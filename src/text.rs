//! The one place where the bytes of a file or a request's body become text.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The caller adds the file's name. No message shows any content, which may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is over the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("line {line} is not valid {encoding}; save the file as UTF-8")]
    Invalid { line: usize, encoding: &'static str },
}

/// UTF-8, or UTF-16 if a byte order mark says so.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, TextError> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if is_damaged {
        let intact = text.chars().take_while(|letter| *letter != char::REPLACEMENT_CHARACTER);
        let line = 1 + intact.filter(|letter| *letter == '\n').count();
        return Err(TextError::Invalid { line, encoding: encoding.name() });
    }
    Ok(text)
}

pub fn read(path: &Path, bytes_max: usize) -> Result<String, TextError> {
    let mut bytes = Vec::new();
    File::open(path)?.take(bytes_max as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > bytes_max {
        return Err(TextError::TooLarge(bytes_max));
    }
    Ok(decode(&bytes)?.into_owned())
}

/// Keeps a spreadsheet from running a name as a formula.
pub fn as_cell(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}") } else { text.to_owned() }
}
