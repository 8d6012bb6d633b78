//! Requests of one datagram.

use ibtl_wire::mad::ClassPortInfo;
use ibtl_wire::{PKey, QKey, Qpn};

use super::*;

fn get() -> Message {
    header(Method::GET).into()
}

fn send_times(wire: &Wire) -> Vec<u128> {
    let requests = wire.log.iter().filter(|it| !it.2.method().is_response());
    requests.map(|it| it.0.as_millis()).collect()
}

#[test]
fn by_default_a_request_is_sent_once_and_waits_4100_ms() {
    let mut wire = Wire::new(|_| None);
    assert_eq!(wire.ask(get(), Retry::default()), Err(Error::TimedOut));
    assert_eq!(
        (send_times(&wire), wire.now.as_millis()),
        ([0].into(), 4100)
    );
}

#[test]
fn retries_keep_the_transaction_id_until_the_transaction_timer_ends_them() {
    let mut wire = Wire::new(|_| None);
    let retry = Retry::new(99, Duration::from_millis(9900));
    assert_eq!(wire.ask(get(), retry), Err(Error::TimedOut));
    assert_eq!(send_times(&wire), [0, 10_000, 20_000, 30_000]);
    assert_eq!(wire.now.as_secs(), 40);
    assert!(wire.log.iter().all(|it| it.2 == wire.log[0].2));
    let counters = wire.tallies[CLIENT].read();
    assert_eq!((counters.retries, counters.timeouts), (3, 1));
}

#[test]
fn a_response_must_match_in_id_class_method_and_address() {
    let mut wire = Wire::new(|_| None);
    wire.begin(Purpose::Ask, get(), Retry::default()).unwrap();
    wire.flush();
    let good = wire.log[0].2.response(Status::SUCCESS);
    let changes: [fn(&mut Mad) -> &mut Mad; 4] = [
        |mad| mad.set_transaction_id(mad.transaction_id() + 1),
        |mad| mad.set_class(Class::PERFORMANCE),
        |mad| mad.set_method(Method::GET_TABLE_RESPONSE),
        |mad| mad.set_method(Method::GET),
    ];
    for change in changes {
        wire.deliver(CLIENT, &address(SERVER), change(&mut good.clone()));
    }
    wire.deliver(CLIENT, &address(7), &good);
    wire.flush();
    assert!(wire.outcomes[CLIENT].is_empty());
    wire.deliver(CLIENT, &address(SERVER), &good);
    wire.flush();
    assert!(matches!(&wire.outcomes[CLIENT][..], [(_, Ok(Some(it)))] if *it.mad() == good));
}

#[test]
fn a_busy_peer_is_asked_again_ten_times_a_second_apart() {
    let mut wire = Wire::new(|request| Some(request.mad().response(Status::BUSY).into()));
    assert_eq!(wire.ask(get(), Retry::default()), Err(Error::Busy));
    assert_eq!(send_times(&wire), Vec::from_iter((0..11).map(|n| n * 1002)));

    let mut statuses = [Status::BUSY, Status::SUCCESS].into_iter();
    let mut wire = Wire::new(move |it| Some(it.mad().response(statuses.next()?).into()));
    let response = wire.ask(get(), Retry::default()).unwrap();
    assert_eq!(response.mad().status(), Status::SUCCESS);
}

fn redirecting(lid: u16, qpn: u32) -> Wire {
    Wire::new(move |request| {
        let mut info = ClassPortInfo::default();
        info.set_redirect_lid(Lid::new(lid))
            .set_redirect_qpn(Qpn::new(qpn))
            .set_redirect_qkey(QKey::GSI)
            .set_redirect_pkey(PKey::DEFAULT);
        let mut response = request.mad().response(Status::REDIRECT);
        response.set_attribute(&info);
        Some(response.into())
    })
}

#[test]
fn a_redirect_sends_the_request_to_the_new_address() {
    let mut wire = redirecting(9, 0x48);
    assert_eq!(wire.ask(get(), Retry::default()), Err(Error::TimedOut));
    let (_, to, again) = &wire.log[2];
    assert_eq!((to.lid().get(), to.qpn.get()), (9, 0x48));
    assert_eq!(again.clone().set_transaction_id(0), get().mad());
}

#[test]
fn a_redirect_in_a_circle_or_to_no_lid_is_an_error() {
    for (lid, requests) in [(2, 5), (0, 1), (0xc001, 1)] {
        let mut wire = redirecting(lid, 1);
        assert_eq!(wire.ask(get(), Retry::default()), Err(Error::BadRedirect));
        assert_eq!(wire.heard.len(), requests);
    }
}

#[test]
fn only_requests_get_the_error_reply() {
    let mut wire = Wire::new(|_| None);
    for method in [0x01, 0x02, 0x03, 0x05, 0x06, 0x07, 0x12, 0x81, 0x92] {
        wire.deliver(CLIENT, &address(7), &header(Method::new(method)));
    }
    wire.flush();
    let replies = wire
        .log
        .iter()
        .map(|(.., it)| (it.method().get(), it.status().get()));
    assert_eq!(
        Vec::from_iter(replies),
        [(0x81, 0x0c), (0x81, 0x0c), (0x92, 0x0c)]
    );
}

#[test]
fn transactions_past_the_limit_are_refused_until_one_ends() {
    let mut wire = Wire::new(|_| None);
    let mut begin = || wire.begin(Purpose::Ask, get(), Retry::default());
    let ids = Vec::from_iter((0..1024).map(|_| begin().unwrap()));
    assert_eq!(begin(), Err(Error::TooMany("open transactions")));
    wire.ends[CLIENT].cancel(Duration::ZERO, ids[500]);
    assert!(wire.begin(Purpose::Ask, get(), Retry::default()).is_ok());
    wire.run();
    assert_eq!(wire.heard.len(), 1024);
}

#[test]
fn a_flood_of_replies_is_bounded_and_cannot_overtake_our_request() {
    let mut wire = Wire::new(|_| None);
    for _ in 0..10_000 {
        wire.deliver(CLIENT, &address(7), &header(Method::GET));
    }
    wire.begin(Purpose::Ask, get(), Retry::default()).unwrap();
    let is_ours = |_: &usize| {
        wire.deliver(CLIENT, &address(7), &header(Method::GET));
        let next = wire.ends[CLIENT].next_transmit(wire.now);
        next.unwrap().to == address(SERVER)
    };
    assert_eq!((0..1000).find(is_ours), Some(128));
}
