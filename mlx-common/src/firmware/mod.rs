//! Commands to the firmware, and the events that it sends back.
//!
//! Commands are polled until the event queue exists, and again during the teardown. In between they
//! end by events, several at once and in any order. Nothing runs by itself, so a command's waiter
//! drains the event queue, and sets the events that are not its own aside.

mod command;
mod inbox;
mod notice;
mod register;
mod ring;
mod tokens;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;

use ibtl_ci::driver::Event;
use ibtl_ci::sync::atomic::{AtomicBool, Ordering};
use ibtl_ci::sync::{Gate, SpinLock, WaitLock};
use ibtl_ci::{AdapterCounters, Error, Host};

pub use command::{Command, is_refusal};
pub(crate) use notice::routed_events;
pub use ring::{EventQueue, EventRing};

use crate::card::{ALL_ONES, Card, Dma, Registers, VANISHED, poll_interval};
use crate::device::Table;
use crate::hw::command::{MAILBOX_SIZE, Opcode};
use crate::hw::query_fw::{self, error_buffer};
use command::Outcome;
use inbox::Inbox;
use register::{CommandRegister, Envelope};
use tokens::{MAX_IN_FLIGHT, Token, Tokens};

/// How long a command may take. Real firmware has been seen to need several seconds.
const COMMAND_LIMIT: Duration = Duration::from_secs(60);
/// How often a waiter that expects an interrupt looks anyway, for a failed card or a lost one.
pub const HEALTH_INTERVAL: Duration = Duration::from_millis(100);

/// What QUERY_FW says on both chips.
#[derive(Clone, Copy, Debug)]
pub struct FirmwareInfo {
    pub(crate) version: [u16; 3],
    pub(crate) max_commands: u32,
}

impl FirmwareInfo {
    /// From that command's output.
    pub fn read(output: &[u8]) -> Self {
        let version = [query_fw::MAJOR, query_fw::MINOR, query_fw::SUBMINOR];
        Self {
            version: version.map(|part| part.get(output) as u16),
            max_commands: 1u32.unbounded_shl(query_fw::LOG_MAX_COMMANDS.get(output)),
        }
    }
}

struct State<H: Host> {
    tokens: Tokens,
    /// An input and an output mailbox for each token, until the card has stopped.
    mailboxes: Option<Arc<Dma<H>>>,
    inbox: Inbox,
    error_buffer: Option<Registers<H>>,
    counters: AdapterCounters,
    failure_reported: bool,
    /// The card's health is checked each time that this wraps, so that no flood hides a failure.
    events_asked: u8,
}

/// The way to one card's firmware.
pub struct Firmware<H: Host> {
    card: Arc<Card<H>>,
    /// Admits as many callers as the firmware takes commands.
    admission: Gate,
    register: WaitLock<CommandRegister<H>>,
    state: SpinLock<State<H>>,
    interrupts: AtomicBool,
}

/// A command in flight. Its token goes back even if a logger unwinds, or no teardown would end.
struct Flight<'a, H: Host>(&'a Firmware<H>, Token);

impl<H: Host> Drop for Flight<'_, H> {
    fn drop(&mut self) {
        let Self(firmware, token) = *self;
        firmware.with_state(|state| state.tokens.give_back(token));
        if firmware.card.is_stopping() {
            firmware.card.news.raise(firmware.card.host());
        }
    }
}

impl<H: Host> Firmware<H> {
    /// For a card that has just been reset. Mailboxes are made here, so that no later command, and
    /// so no teardown, can fail for want of memory.
    pub(crate) fn new(card: Arc<Card<H>>) -> Result<Self, Error> {
        let mailboxes = Dma::zeroed(&card, 2 * MAILBOX_SIZE * MAX_IN_FLIGHT)?;
        Ok(Self {
            admission: Gate::new(1),
            register: WaitLock::new(CommandRegister::new(&card)?),
            state: SpinLock::new(State {
                tokens: Tokens::new(),
                mailboxes: Some(Arc::new(mailboxes)),
                inbox: Inbox::default(),
                error_buffer: None,
                counters: AdapterCounters::default(),
                failure_reported: false,
                events_asked: 0,
            }),
            interrupts: AtomicBool::new(false),
            card,
        })
    }

    /// The card that it runs on.
    #[inline]
    pub fn card(&self) -> &Arc<Card<H>> {
        &self.card
    }

    fn with_state<T>(&self, action: impl FnOnce(&mut State<H>) -> T) -> T {
        action(&mut self.state.lock(self.card.host()))
    }

    /// Runs a command, and gives its immediate output. One that times out makes the card fail.
    pub fn run(&self, mut command: Command<'_>) -> Result<u64, Error> {
        let host = self.card.host();
        let _place = self.admission.enter(host);
        let (token, by_event, mailboxes) = self.with_state(|state| {
            // Checked under the lock, so that `close` misses no command.
            self.check_open(&command)?;
            let mailboxes = state.mailboxes.clone().ok_or(Error::AdapterGone)?;
            state.counters.commands += 1;
            Ok::<_, Error>((state.tokens.take(), state.inbox.is_open(), mailboxes))
        })?;
        let flight = Flight(self, token);

        let input = 2 * MAILBOX_SIZE * token.slot();
        let output = input + MAILBOX_SIZE;
        if let Some(bytes) = command.input {
            mailboxes.clear(input + bytes.len(), MAILBOX_SIZE - bytes.len());
            mailboxes.write(input, bytes);
        }
        let envelope = Envelope {
            input: mailboxes.bus_address(input),
            output: mailboxes.bus_address(output),
            token: by_event.then_some(token.get()),
        };
        let result = (self.execute(&command, &envelope))
            .and_then(|outcome| outcome.into_result(command.opcode));
        if let (Ok(_), Some(bytes)) = (result, &mut command.output) {
            host.dma_read_barrier();
            mailboxes.read(output, bytes);
        }

        if result.is_err() {
            self.with_state(|state| state.counters.failed_commands += 1);
        }
        drop(flight);
        result
    }

    /// Runs a command that only has an output mailbox.
    pub fn query<const N: usize>(&self, opcode: Opcode, modifier: u32) -> Result<[u8; N], Error> {
        let mut output = [0; N];
        self.run(Command::new(opcode).modifier(modifier).output(&mut output))?;
        Ok(output)
    }

    fn check_open(&self, command: &Command<'_>) -> Result<(), Error> {
        if command.closing {
            self.card.check_well()
        } else {
            self.card.check_alive()
        }
    }

    fn execute(&self, command: &Command<'_>, envelope: &Envelope) -> Result<Outcome, Error> {
        let card = &*self.card;
        let mut register = self.register.lock(card.host());
        self.await_firmware(command.opcode, poll_interval, || {
            card.check_well()?;
            register.status(card)
        })?;
        register.post(card.host(), command, envelope);
        let Some(token) = envelope.token else {
            return self.await_firmware(command.opcode, poll_interval, || register.outcome(card));
        };
        drop(register);

        let interval = |waited| match self.interrupts.load(Ordering::Acquire) {
            true => HEALTH_INTERVAL,
            false => poll_interval(waited),
        };
        self.await_firmware(command.opcode, interval, || {
            Ok(self.drain(|state| state.tokens.outcome(token)))
        })
    }

    /// Waits for `ready`, for as long as the card is well and the time limit allows.
    fn await_firmware<T>(
        &self,
        opcode: Opcode,
        interval: impl Fn(Duration) -> Duration,
        mut ready: impl FnMut() -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        let answer = self.card.wait(COMMAND_LIMIT, interval, || match ready()? {
            None => self.check_health().map(|()| None),
            answer => Ok(answer),
        })?;
        answer.ok_or_else(|| {
            self.card.fail("a firmware command timed out");
            let what = opcode.name();
            Error::TimedOut { what }
        })
    }

    /// Empties the event queue, arms it if somebody hears its interrupt, and then lets `look` in.
    fn drain<T>(&self, look: impl FnOnce(&mut State<H>) -> T) -> T {
        let arm = self.interrupts.load(Ordering::Acquire);
        let (drained, seen) = self.with_state(|state| {
            let drained = state.inbox.drain(&mut state.tokens, arm);
            state.counters.events += u64::from(drained.entries);
            (drained, look(state))
        });
        if let Some(cause) = drained.failure {
            self.card.fail(cause);
        }
        if drained.commands {
            self.card.news.raise(self.card.host());
        }
        seen
    }

    /// Makes the card fail if its catastrophic error buffer says so.
    fn check_health(&self) -> Result<(), Error> {
        self.card.check_well()?;
        let report = self.with_state(|state| Some(state.error_buffer.as_ref()?.read(0)));
        let cause = match report {
            None | Some(0) => return Ok(()),
            Some(ALL_ONES) => VANISHED,
            Some(report) => match error_buffer::CAUSE.extract(report) {
                error_buffer::BUS_ERROR => "the card reported a catastrophic bus error",
                error_buffer::MEMORY_ERROR => "the card reported a catastrophic memory error",
                error_buffer::PARITY_ERROR => "the card reported a catastrophic parity error",
                _ => "the card reported a catastrophic internal error",
            },
        };
        Err(self.card.fail(cause))
    }

    /// From now on, watches the catastrophic error buffer at this place, unless QUERY_FW's output
    /// `about` says that there is none.
    pub fn watch_error_buffer(&self, about: &[u8], bar: u8, offset: u64) -> Result<(), Error> {
        if query_fw::ERROR_BUFFER_WORDS.get(about) == 0 {
            return Ok(());
        }
        let buffer = self.card.map(bar, offset, error_buffer::SIZE)?;
        self.with_state(|state| state.error_buffer = Some(buffer));
        Ok(())
    }

    /// From now on, commands end by events in `ring`, and `max_commands` may be in flight.
    pub(crate) fn use_events(
        &self,
        ring: Box<dyn EventRing>,
        entries: u32,
        max_commands: u32,
    ) -> Result<(), Error> {
        let inbox = Inbox::new(ring, entries)?;
        self.with_state(|state| state.inbox = inbox);
        let in_flight = (max_commands as usize).clamp(1, MAX_IN_FLIGHT);
        self.admission.widen(self.card.host(), in_flight as i32 - 1);
        Ok(())
    }

    /// Says that somebody now hears the event queue's interrupt.
    pub(crate) fn use_interrupts(&self) {
        self.interrupts.store(true, Ordering::Release);
        self.drain(|_| ());
    }

    /// The oldest event that was not a command's, or the card's failure.
    pub(crate) fn next_event(&self) -> Option<Event> {
        if self.card.is_stopping() {
            return None;
        }
        let is_check_due = self.with_state(|state| {
            state.events_asked = state.events_asked.wrapping_add(1);
            state.events_asked == 0
        });
        (is_check_due.then(|| self.new_failure()).flatten())
            .or_else(|| self.with_state(|state| state.inbox.pop()))
            .or_else(|| self.drain(|state| state.inbox.pop()))
            .or_else(|| self.new_failure())
    }

    /// Drops the events of a queue that the card has given up. They came before that command's end, so
    /// they have all been set aside.
    pub(crate) fn forget_events(&self, table: Table, number: u32) {
        self.with_state(|state| state.inbox.forget(table, number));
    }

    /// The card's failure, the first time that it is found.
    fn new_failure(&self) -> Option<Event> {
        let failure = self.check_health().err()?;
        let reported = |state: &mut State<H>| core::mem::replace(&mut state.failure_reported, true);
        (!self.with_state(reported)).then_some(Event::Fatal(failure))
    }

    pub(crate) fn counters(&self) -> AdapterCounters {
        self.with_state(|state| state.counters)
    }

    /// Refuses new commands but the teardown's, waits for those in flight, and goes back to polling.
    pub(crate) fn close(&self) {
        self.card.set_stopping();
        // Each command in flight ends within its own time limit.
        let idle = || Ok(self.with_state(|state| state.tokens.are_idle().then_some(())));
        let _ = self.card.poll(Duration::MAX, idle);
        self.interrupts.store(false, Ordering::Release);
        let inbox = self.with_state(|state| core::mem::take(&mut state.inbox));
        drop(inbox);
    }

    /// Lets go of the mailboxes and the registers, ahead of a reset or after the last command.
    pub(crate) fn forget(&self) {
        let held = self.with_state(|state| (state.mailboxes.take(), state.error_buffer.take()));
        drop(held);
    }
}
