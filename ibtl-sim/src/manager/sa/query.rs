//! A request's template and components, and the forms of an answer.

use ibmf::mad::{Attribute, Components, Mad, Method, Status};
use ibmf::{Message, Received};

/// A table stops being built at this size, which is the most that a port sends by default.
const MAX_TABLE_BYTES: usize = 1 << 20;
/// The unit of the attribute offset.
const WORD: usize = 8;

/// A record whose component mask has one bit for each field, in order.
pub(super) trait Record: Attribute {
    /// The bits of each field.
    const WIDTHS: &[u16];
}

pub(super) struct Query<'a, R> {
    pub mad: &'a Mad,
    pub template: R,
}

impl<'a, R: Attribute> Query<'a, R> {
    pub fn of(request: &'a Received) -> Self {
        Self {
            mad: request.mad(),
            template: R::from_prefix(request.data()),
        }
    }

    pub fn names(&self, components: Components) -> bool {
        self.mad.components().contains(components)
    }

    /// One field of the template, if the request names it.
    pub fn field<T>(&self, component: Components, read: impl FnOnce(&R) -> T) -> Option<T> {
        self.names(component).then(|| read(&self.template))
    }

    pub fn require(&self, components: Components) -> Result<(), Status> {
        (self.names(components).then_some(())).ok_or(Status::TOO_FEW_COMPONENTS)
    }

    /// The one record that a get asks for, or the table of all.
    pub fn answer(&self, mut records: impl Iterator<Item = R>) -> Result<Message, Status> {
        if self.mad.method() == Method::GET {
            return match (records.next(), records.next()) {
                (Some(record), None) => Ok(single(self.mad, &record)),
                (Some(_), Some(_)) => Err(Status::TOO_MANY_RECORDS),
                (None, _) => Err(Status::NO_RECORDS),
            };
        }
        let mut data = Vec::new();
        for record in records {
            data.extend_from_slice(record.as_bytes());
            if data.len() > MAX_TABLE_BYTES {
                return Err(Status::NO_RESOURCES);
            }
        }
        let mut mad = headers(self.mad, Status::SUCCESS);
        if !data.is_empty() {
            mad.set_attribute_offset(words(&self.template));
        }
        Ok(Message::segmented(mad, data))
    }
}

impl<R: Record> Query<'_, R> {
    /// A test of whether a record has the template's named fields, apart from `ignored`.
    pub fn matcher(&self, ignored: Components) -> Result<impl Fn(&R) -> bool, Status> {
        let named = self.mad.components().get() & !ignored.get();
        if named >> R::WIDTHS.len() != 0 {
            return Err(Status::INVALID_REQUEST);
        }
        let mut mask = vec![0_u8; self.template.as_bytes().len()];
        let mut first = 0;
        for (component, &width) in R::WIDTHS.iter().enumerate() {
            let bits = first..first + usize::from(width);
            first = bits.end;
            if named >> component & 1 != 0 {
                bits.for_each(|bit| mask[bit / 8] |= 0x80 >> (bit % 8));
            }
        }
        Ok(move |record: &R| {
            let pairs = record.as_bytes().iter().zip(self.template.as_bytes());
            pairs
                .zip(&mask)
                .all(|((has, wants), mask)| (has ^ wants) & mask == 0)
        })
    }
}

fn words(record: &impl Attribute) -> u16 {
    record.as_bytes().len().div_ceil(WORD) as u16
}

/// An answer with no record. It never repeats the requester's key.
pub(super) fn headers(request: &Mad, status: Status) -> Mad {
    let mut mad = request.response(status);
    mad.clear_rmpp().set_sm_key(0).set_attribute_offset(0);
    mad.data_mut().fill(0);
    mad
}

pub(super) fn single(request: &Mad, record: &impl Attribute) -> Message {
    let mut mad = headers(request, Status::SUCCESS);
    mad.set_attribute_offset(words(record))
        .set_attribute(record);
    mad.into()
}
