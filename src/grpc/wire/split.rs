//! A stream's request, read in parts. Decoded whole, two bytes on the wire can
//! take hundreds in memory, and a large request would hold up other shims.

use prost::bytes::Bytes;
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

use super::Inbound;
use crate::engine::{Decision, Rejection};
use crate::proto::{si, undecoded};
use crate::resource::Name;
use crate::runtime::{Input, Lane, Part};
use crate::serving::limits::{self, ITEM_BYTES, clip};

/// A request up to this size is one part.
pub const WHOLE_BYTES: usize = 256 << 10;

/// A repeated field of items.
pub struct List {
    /// Field numbers, from the request down.
    path: &'static [u32],
    /// The fields by which a rejection names an item: its own id, and its application's.
    ids: [u32; 2],
}

/// The request of one kind of stream.
pub trait Update: Message + Default + 'static {
    const LANE: Lane;
    /// In the order in which [`Inbound`] applies them.
    const LISTS: &[List];
    fn shim(&self) -> &str;
    fn sequence(&self) -> u64;
    fn convert(self, inbound: &mut Inbound) -> Vec<Input>;
}

macro_rules! update {
    ($request:ty, $lane:expr, $convert:ident, $($path:expr => $ids:expr),+) => {
        impl Update for $request {
            const LANE: Lane = $lane;
            const LISTS: &[List] = &[$(List { path: &$path, ids: $ids }),+];

            fn shim(&self) -> &str {
                &self.rm_id
            }

            fn sequence(&self) -> u64 {
                self.sequence
            }

            fn convert(self, inbound: &mut Inbound) -> Vec<Input> {
                inbound.$convert(self)
            }
        }
    };
}
update!(si::NodeRequest, Lane::Node, nodes, [1] => [1, 0]);
update!(si::ApplicationRequest, Lane::Application, applications, [1] => [1, 0], [2] => [1, 0]);
update!(
    undecoded::AllocationRequest, Lane::Allocation, allocations,
    [1002] => [0, 0], [4] => [1, 9], [2, 1] => [6, 2], [1003] => [6, 2]
);

type Decoded<T> = Result<T, DecodeError>;
type Items = Box<dyn Iterator<Item = Decoded<Bytes>> + Send>;

pub struct Parts<U> {
    /// What comes last: a small request, or a large one without its lists.
    rest: U,
    rest_bytes: usize,
    /// The list that is read now is at the end.
    lists: Vec<(&'static List, Items)>,
}

impl<U: Update> Parts<U> {
    pub fn whole(bytes: Bytes) -> Decoded<Self> {
        let rest_bytes = bytes.len();
        Ok(Self { rest: U::decode(&bytes[..])?, rest_bytes, lists: Vec::new() })
    }

    pub fn split(bytes: Bytes) -> Decoded<Self> {
        let (mut rest, mut present) = (U::default(), vec![false; U::LISTS.len()]);
        for field in fields(bytes.clone()) {
            let Field { number, encoded, content } = field?;
            match U::LISTS.iter().position(|list| list.path[0] == number) {
                Some(list) if content.is_some() => present[list] = true,
                _ => rest.merge(encoded)?,
            }
        }
        let lists = (U::LISTS.iter().zip(present).rev())
            .filter(|(_, present)| *present)
            .map(|(list, _)| (list, items(bytes.clone(), list.path)));
        Ok(Self { rest, rest_bytes: 0, lists: lists.collect() })
    }

    /// The `rmID`, which may be empty.
    pub fn shim(&self) -> &str {
        self.rest.shim()
    }

    /// Whether the next part is the last, which is also quick to make.
    pub(crate) fn at_last(&self) -> bool {
        self.lists.is_empty()
    }

    pub fn next(&mut self, inbound: &mut Inbound) -> Decoded<Part> {
        let Some((list, items)) = self.lists.last_mut() else {
            let rest = std::mem::take(&mut self.rest);
            let (sequence, bytes) = (rest.sequence(), self.rest_bytes);
            return Ok(Part { inputs: rest.convert(inbound), bytes, sequence, last: true });
        };
        let (mut encoded, mut too_large) = (Vec::new(), None);
        while encoded.len() < WHOLE_BYTES && too_large.is_none() {
            let Some(item) = items.next().transpose()? else {
                self.lists.pop();
                break;
            };
            match limits::at_most("the item", item.len(), ITEM_BYTES, "bytes") {
                Ok(()) => wrap(item, list.path, &mut encoded),
                Err(why) => too_large = Some(reject(U::LANE, list.ids, &item, why)),
            }
        }
        let mut inputs = U::decode(encoded.as_slice())?.convert(inbound);
        inputs.extend(too_large);
        Ok(Part { inputs, bytes: encoded.len(), sequence: 0, last: false })
    }
}

struct Field {
    number: u32,
    encoded: Bytes,
    /// Of a string or a message.
    content: Option<Bytes>,
}

fn fields(mut message: Bytes) -> impl Iterator<Item = Decoded<Field>> {
    std::iter::from_fn(move || (!message.is_empty()).then(|| take_field(&mut message)))
}

fn take_field(message: &mut Bytes) -> Decoded<Field> {
    // After an error nothing is left, so that iteration ends.
    let mut all = std::mem::take(message);
    let mut unread = &all[..];
    let (number, kind) = encoding::decode_key(&mut unread)?;
    let mut value = unread;
    encoding::skip_field(kind, number, &mut unread, DecodeContext::default())?;
    let length = (kind == WireType::LengthDelimited).then(|| encoding::decode_varint(&mut value));
    let length = length.transpose()?;
    let encoded = all.split_to(all.len() - unread.len());
    let content = length.map(|length| encoded.slice(encoded.len() - length as usize..));
    *message = all;
    Ok(Field { number, encoded, content })
}

/// The contents of the fields that `path` leads to.
fn items(message: Bytes, path: &'static [u32]) -> Items {
    let found = fields(message).filter_map(move |field| {
        field.map(|field| field.content.filter(|_| field.number == path[0])).transpose()
    });
    match &path[1..] {
        [] => Box::new(found),
        below => Box::new(found.flat_map(move |content| match content {
            Ok(content) => items(content, below),
            Err(error) => Box::new(std::iter::once(Err(error))),
        })),
    }
}

/// Appends a request that has only `item`. Requests that follow each other merge.
fn wrap(mut item: Bytes, path: &[u32], request: &mut Vec<u8>) {
    for number in path[1..].iter().rev() {
        let mut outer = Vec::new();
        encoding::bytes::encode(*number, &item, &mut outer);
        item = outer.into();
    }
    encoding::bytes::encode(path[0], &item, request);
}

fn reject(lane: Lane, ids: [u32; 2], item: &Bytes, rejection: Rejection) -> Input {
    let [id, application] = ids.map(|number| {
        let found = fields(item.clone()).flatten().filter(|field| field.number == number).last();
        let text = found.and_then(|field| field.content).unwrap_or_default();
        Name::new(clip(str::from_utf8(&text).unwrap_or_default()))
    });
    Err(Box::new(match lane {
        Lane::Node => Decision::NodeRejected { id, rejection },
        Lane::Application => Decision::ApplicationRejected { id, rejection },
        Lane::Allocation => Decision::AskRejected { key: id, application, rejection },
    }))
}
