//! The life cycle that a connection manager drives.

use ibtl_core::ConnectionState::{Closed, Closing, Idle, Open, Opening};

use crate::rig::*;

fn refusal(what: &'static str, is: &'static str) -> Error {
    Error::WrongConnectionState { what, is }
}

#[apply(on_all_pairings)]
fn flush_and_free_are_refused_while_the_connection_is_open(rig: &Rig) {
    let (a, b) = rig.rc();
    let connection = a.qp.begin_connection().unwrap();
    let refused =
        b.qp.begin_connection()
            .map(|held| (b.qp.destroy().unwrap_err(), held))
            .unwrap();
    assert_eq!(refused.0.error, refusal("destroy", "opening"));
    refused.0.value.flush().unwrap();

    connection.establish().unwrap();
    assert_eq!(a.qp.flush(), Err(refusal("flush", "open")));
    let refused = a.qp.destroy().unwrap_err();
    assert_eq!(refused.error, refusal("destroy", "open"));
    assert_eq!(refused.value.query().unwrap().0, QpState::Rts);
    connection.begin_timewait().unwrap();
    refused.value.flush().unwrap();
    refused.value.destroy().unwrap();
}

#[apply(on_all_pairings)]
fn a_step_out_of_order_is_an_error(rig: &Rig) {
    let qp = rig.a.end(Transport::Rc, sizes()).qp;
    qp.begin_connection().unwrap().abort().unwrap();
    assert_eq!(qp.connection_state(), Idle);

    let connection = qp.begin_connection().unwrap();
    assert_eq!(qp.connection_state(), Opening);
    assert_eq!(
        qp.begin_connection().unwrap_err(),
        refusal("begin a connection", "opening")
    );
    assert_eq!(
        connection.begin_timewait(),
        Err(refusal("begin timewait", "opening"))
    );
    connection.establish().unwrap();
    assert_eq!(connection.establish(), Err(refusal("establish", "open")));
    assert_eq!(qp.reuse(), Err(refusal("reuse the queue pair", "open")));
    let connection = connection
        .abort()
        .unwrap_err()
        .value
        .end_timewait()
        .unwrap_err()
        .value;
    assert_eq!(connection.state(), Open);
    connection.begin_timewait().unwrap();
    assert_eq!(qp.connection_state(), Closing);
    qp.flush().unwrap();
    assert_eq!(
        qp.recycle(&QpAttributes::new()).unwrap_err(),
        refusal("recycle", "closing")
    );
    connection.end_timewait().unwrap();
    assert_eq!(qp.connection_state(), Closed);
    assert_eq!(
        qp.begin_connection().unwrap_err(),
        refusal("begin a connection", "closed")
    );
    qp.reuse().unwrap();
    assert_eq!(qp.begin_connection().unwrap().state(), Opening);
}

#[apply(on_all_pairings)]
fn a_queue_pair_freed_in_timewait_keeps_its_number_and_its_adapter(rig: &Rig) {
    let hca = &rig.a.hca;
    let end = rig.a.end(Transport::Rc, sizes());
    let (qpn, connection) = (end.qp.qpn(), end.qp.begin_connection().unwrap());
    connection.establish().unwrap();
    connection.begin_timewait().unwrap();
    end.qp.destroy().unwrap();
    end.cq.destroy().unwrap();

    let cq = hca.create_cq(1).unwrap();
    let create = || {
        rig.a
            .pd
            .create_qp(Transport::Rc, QpSizes::new(0, 0), &cq, &cq)
    };
    let others = Vec::from_iter(std::iter::from_fn(|| create().ok()));
    assert_eq!(
        create().unwrap_err(),
        Error::Exhausted(Resource::QueuePairs)
    );
    assert!(others.iter().all(|other| other.qpn() != qpn));
    assert_eq!(
        hca.detach(),
        Err(Error::InUse("a queue pair's number in timewait"))
    );

    connection.end_timewait().unwrap();
    create().unwrap();
    hca.detach().unwrap();
}

#[apply(on_all_pairings)]
fn dropping_the_handles_in_any_state_leaks_nothing(rig: &Rig) {
    let pages = || {
        rig.run_until_idle();
        rig.node(0).host().live_pages()
    };
    drop(rig.rc());
    let before = pages();
    for (steps, manager_first) in (0..3).flat_map(|steps| [(steps, true), (steps, false)]) {
        let (end, _) = rig.rc();
        end.offer_ids([1]);
        let connection = end.qp.begin_connection().unwrap();
        [Connection::establish, Connection::begin_timewait][..steps]
            .iter()
            .for_each(|step| step(&connection).unwrap());
        if manager_first {
            drop(connection);
            assert_eq!(
                end.qp.connection_state(),
                if steps == 0 { Idle } else { Closed }
            );
            drop(end);
        } else {
            drop(end);
            rig.run_until_idle();
            drop(connection);
        }
        assert_eq!(pages(), before);
    }
}
