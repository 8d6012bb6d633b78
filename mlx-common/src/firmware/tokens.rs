//! The commands in flight, found again by the token in their completion event.

use super::command::Outcome;

/// The most commands in flight. Each takes two pages of mailboxes.
pub(super) const MAX_IN_FLIGHT: usize = 8;

/// A slot's number, under a count of its uses that tells a stray event from the awaited one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token(u16);

impl Token {
    pub fn get(self) -> u16 {
        self.0
    }

    pub fn slot(self) -> usize {
        usize::from(self.0) % MAX_IN_FLIGHT
    }
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    token: u16,
    busy: bool,
    outcome: Option<Outcome>,
}

#[derive(Debug)]
pub(super) struct Tokens([Slot; MAX_IN_FLIGHT]);

impl Tokens {
    pub fn new() -> Self {
        Self(core::array::from_fn(|slot| Slot {
            token: slot as u16,
            busy: false,
            outcome: None,
        }))
    }

    /// Takes a free slot. The caller's place in the admission gate stands for one.
    pub fn take(&mut self) -> Token {
        let free = self.0.iter_mut().find(|slot| !slot.busy);
        let slot = free.expect("the gate admits no more callers than there are slots");
        *slot = Slot {
            token: slot.token.wrapping_add(MAX_IN_FLIGHT as u16),
            busy: true,
            outcome: None,
        };
        Token(slot.token)
    }

    pub fn give_back(&mut self, token: Token) {
        self.0[token.slot()].busy = false;
    }

    pub fn are_idle(&self) -> bool {
        self.0.iter().all(|slot| !slot.busy)
    }

    /// Notes a completion event. One that no command waits for is ignored.
    pub fn complete(&mut self, token: u16, outcome: Outcome) {
        let slot = &mut self.0[Token(token).slot()];
        if slot.token == token {
            slot.outcome.get_or_insert(outcome);
        }
    }

    pub fn outcome(&self, token: u16) -> Option<Outcome> {
        self.0[Token(token).slot()].outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(value: u64) -> Outcome {
        Outcome { status: 0, value }
    }

    #[test]
    fn commands_end_in_any_order() {
        let mut tokens = Tokens::new();
        let [first, second] = [tokens.take().get(), tokens.take().get()];
        tokens.complete(second, outcome(2));
        assert!(tokens.outcome(first).is_none());
        tokens.complete(first, outcome(1));
        let values = [first, second].map(|token| tokens.outcome(token).unwrap().value);
        assert_eq!(values, [1, 2]);
    }

    #[test]
    fn a_repeated_event_does_not_end_the_slots_next_command() {
        let mut tokens = Tokens::new();
        let old = tokens.take();
        tokens.give_back(old);
        let new = tokens.take();
        assert_eq!(new.slot(), old.slot());
        tokens.complete(old.get(), outcome(1));
        assert!(tokens.outcome(new.get()).is_none());
    }
}
