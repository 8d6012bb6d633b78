//! One request to the firmware.

use ibtl_ci::Error;

use crate::hw::command::{Opcode, Status};

/// A command, with its parameters. Mailboxes are plain bytes here, and are copied in and out.
#[derive(Debug)]
#[must_use]
pub struct Command<'a> {
    pub(super) opcode: Opcode,
    pub(super) variant: u8,
    pub(super) modifier: u32,
    pub(super) value: u64,
    pub(super) input: Option<&'a [u8]>,
    pub(super) output: Option<&'a mut [u8]>,
    pub(super) closing: bool,
}

impl<'a> Command<'a> {
    /// With every parameter zero.
    pub fn new(opcode: Opcode) -> Self {
        Self {
            opcode,
            variant: 0,
            modifier: 0,
            value: 0,
            input: None,
            output: None,
            closing: false,
        }
    }

    /// Sets the opcode modifier.
    pub fn variant(self, variant: u8) -> Self {
        Self { variant, ..self }
    }

    /// Sets the input modifier, which is mostly the number of an object or a port.
    pub fn modifier(self, modifier: u32) -> Self {
        Self { modifier, ..self }
    }

    /// Sets the input of a command that takes no mailbox.
    pub fn value(self, value: u64) -> Self {
        Self { value, ..self }
    }

    /// Sets the start of the input mailbox. The rest of it is zero.
    pub fn input(self, bytes: &'a [u8]) -> Self {
        let input = Some(bytes);
        Self { input, ..self }
    }

    /// Asks for the start of the output mailbox. It is left alone if the command fails.
    pub fn output(self, bytes: &'a mut [u8]) -> Self {
        let output = Some(bytes);
        Self { output, ..self }
    }

    /// Marks a step of the teardown, which runs when all other commands are refused.
    pub fn closing(self) -> Self {
        let closing = true;
        Self { closing, ..self }
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outcome {
    pub status: u8,
    pub value: u64,
}

impl Outcome {
    pub fn into_result(self, opcode: Opcode) -> Result<u64, Error> {
        match Status::from_code(self.status) {
            Some(Status::Ok) => Ok(self.value),
            Some(Status::WrongQpState) => Err(Error::StaleState),
            status => Err(Error::Firmware {
                command: opcode.name(),
                cause: status.map_or("unknown status", Status::name),
                status: self.status,
            }),
        }
    }
}

/// Whether `error` is the firmware's answer `status`.
pub fn is_refusal(error: &Error, status: Status) -> bool {
    matches!(error, Error::Firmware { status: code, .. } if *code == status.code())
}
