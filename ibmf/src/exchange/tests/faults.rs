//! Every kind of exchange, on a wire that loses, repeats and delays, and with a peer that lies.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// The lengths of a request and of its response. With no response, it is only sent.
type Shape = (Option<usize>, Option<Option<usize>>);

const SHAPES: [Shape; 7] = [
    (None, Some(None)),
    (None, Some(Some(0))),
    (None, Some(Some(2500))),
    (Some(2500), None),
    (Some(2500), Some(None)),
    (Some(100), Some(Some(100))),
    (Some(1500), Some(Some(2500))),
];

/// Runs the exchange, and checks that it ends once, with the right bytes at both ends.
fn survives((request, response): Shape, fate: Fate) -> Wire {
    let (mut wire, purpose, method) = match response {
        Some(len) => (Wire::new(answering(len)), Purpose::Ask, Method::GET_MULTI),
        None => (Wire::new(|_| None), Purpose::Tell, Method::SEND),
    };
    wire.fate = fate;
    let (message, retry) = (
        shaped(header(method), request),
        Retry::new(5, Duration::from_secs(2)),
    );
    wire.begin(purpose, message.clone(), retry).unwrap();
    wire.run();

    let [(_, Ok(answer))] = &wire.outcomes[CLIENT][..] else {
        panic!("{:?}", wire.outcomes[CLIENT]);
    };
    let expected = response.map(|len| shaped(header(method), len));
    assert_eq!(
        answer.as_ref().map(|it| it.data()),
        expected.as_ref().map(Message::data)
    );
    assert!(!wire.heard.is_empty() && wire.heard.iter().all(|it| it.data() == message.data()));
    if request.is_some() {
        // A request may be made again, but one transfer is delivered once.
        let mut ids = Vec::from_iter(wire.heard.iter().map(|it| it.mad().transaction_id()));
        ids.dedup();
        assert_eq!(ids.len(), wire.heard.len());
    }
    wire
}

#[test]
fn each_message_of_each_exchange_may_be_dropped_repeated_or_delayed() {
    // A delay may let the next datagram overtake, or outlast the ACK timer or the response timer.
    let [soon, late, very_late] = [3, 300, 2500].map(Duration::from_millis);
    let harms = [
        &[][..],
        &[LATENCY, LATENCY],
        &[LATENCY, soon],
        &[LATENCY, very_late],
        &[soon],
        &[late],
        &[very_late],
    ];
    let mut runs = 0;
    for shape in SHAPES {
        let messages = survives(shape, Box::new(|_, _| [LATENCY].into())).log.len();
        for (victim, harm) in (0..messages).flat_map(|it| harms.map(|harm| (it, harm.to_vec()))) {
            let fate = move |index, _: &Mad| match index == victim {
                true => harm.clone(),
                false => [LATENCY].into(),
            };
            survives(shape, Box::new(fate));
            runs += 1;
        }
    }
    assert_eq!(runs, 7 * 93);
}

fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(6),
        cases: 96,
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// What befalls one datagram: mostly nothing.
fn harm() -> impl Strategy<Value = Vec<Duration>> {
    let delay = (1..400_u64).prop_map(Duration::from_millis);
    prop_oneof![4 => Just([LATENCY].into()), 1 => prop::collection::vec(delay, 0..=2)]
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn many_harms_at_once_change_no_byte(
        shape in prop::sample::select(&SHAPES[..]),
        harms in prop::collection::vec(harm(), 64),
    ) {
        let fate = move |index, _: &Mad| harms.get(index).cloned().unwrap_or([LATENCY].into());
        survives(shape, Box::new(fate));
    }

    /// The forgeries are real datagrams of the exchange with header bytes changed, so most match it.
    #[test]
    fn forged_headers_leave_one_outcome_and_nothing_open(
        forgeries in prop::collection::vec(
            (0..2_usize, any::<prop::sample::Index>(), prop_oneof![3..6_usize, 24..36_usize], any::<u8>()),
            1..24,
        ),
    ) {
        let mut wire = Wire::new(answering(Some(4000)));
        let request = segmented(header(Method::GET_MULTI), 4000);
        wire.begin(Purpose::Ask, request, Retry::default()).unwrap();
        for (end, original, offset, value) in forgeries {
            wire.run_until(wire.now + LATENCY);
            let mut bytes = *original.get(&wire.log).2.as_bytes();
            bytes[offset] = value;
            wire.deliver(end, &address(1 - end), &Mad::from_bytes(bytes));
        }
        wire.run();
        prop_assert_eq!(wire.outcomes[CLIENT].len(), 1);
    }
}
