//! Credentials.

use arrayvec::ArrayVec;

use crate::xdr::{Decode, Decoder, Encode, Encoder, Error};

const AUTH_NONE: u32 = 0;
const AUTH_SYS: u32 = 1;
pub(super) const MAX_BODY: usize = 400;
const MAX_MACHINE: usize = 255;
const MAX_GROUPS: usize = 16;

/// Who a caller says it is. Neither flavour proves anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "a call allocates nothing")]
pub enum Auth {
    /// AUTH_NONE.
    #[default]
    None,
    /// AUTH_SYS.
    Sys(AuthSys),
}

/// A user of a Unix machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuthSys {
    stamp: u32,
    machine: ArrayVec<u8, MAX_MACHINE>,
    uid: u32,
    gid: u32,
    groups: ArrayVec<u32, MAX_GROUPS>,
}

impl AuthSys {
    /// User 0 and group 0 of a machine with no name.
    pub fn root() -> Self {
        Self {
            stamp: 0,
            machine: ArrayVec::new(),
            uid: 0,
            gid: 0,
            groups: ArrayVec::new(),
        }
    }

    /// The machine's name has at most 255 bytes, and there are at most 16 further groups.
    pub fn new(machine: &[u8], uid: u32, gid: u32, groups: &[u32]) -> Result<Self, crate::Error> {
        let too_long = |what| move |_| crate::Error::InvalidArgument(what);
        Ok(Self {
            stamp: 0,
            machine: machine
                .try_into()
                .map_err(too_long("the machine's name has over 255 bytes"))?,
            uid,
            gid,
            groups: groups
                .try_into()
                .map_err(too_long("there are over 16 groups"))?,
        })
    }

    /// The machine's name, which need not be text.
    pub fn machine(&self) -> &[u8] {
        &self.machine
    }

    /// The user.
    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// The user's first group.
    pub fn gid(&self) -> u32 {
        self.gid
    }

    /// The further groups.
    pub fn groups(&self) -> &[u32] {
        &self.groups
    }

    fn read(from: &mut Decoder<'_>) -> Result<Self, Error> {
        Ok(Self {
            stamp: from.get()?,
            machine: from.opaque(MAX_MACHINE)?.iter().copied().collect(),
            uid: from.get()?,
            gid: from.get()?,
            groups: (0..from.count(MAX_GROUPS)?)
                .map(|_| from.get::<u32>())
                .collect::<Result<_, _>>()?,
        })
    }
}

impl From<AuthSys> for Auth {
    fn from(user: AuthSys) -> Self {
        Self::Sys(user)
    }
}

impl Encode for Auth {
    fn encode(&self, to: &mut Encoder<'_>) {
        let Self::Sys(user) = self else {
            return (AUTH_NONE, 0u32).encode(to);
        };
        let body = (
            user.stamp,
            user.machine(),
            user.uid,
            user.gid,
            user.groups(),
        );
        let len = Encoder::new(&mut []).put(body).position();
        to.put((AUTH_SYS, len as u32, body));
    }
}

impl Decode<'_> for Auth {
    fn decode(from: &mut Decoder<'_>) -> Result<Self, Error> {
        match (from.get()?, from.opaque(MAX_BODY)?) {
            (AUTH_NONE, _) => Ok(Self::None),
            (AUTH_SYS, body) => AuthSys::read(&mut Decoder::new(body)).map(Self::Sys),
            _ => Err(Error::Invalid("the flavour of the credentials")),
        }
    }
}
