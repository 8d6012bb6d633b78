//! The two verbs that chunks rest on: exposing one buffer, and posting part of one.

use ibtl_core::{Access, Error, SendRequest, Status, Transport};
use ibtl_sim::Testbed;

use crate::rig::ACROSS;

#[test]
fn part_of_a_buffer_moves_and_the_whole_comes_back() {
    for chips in ACROSS {
        let testbed = Testbed::new(chips).unwrap();
        let [a, b] = testbed.pair(Transport::Rc).unwrap();
        let [_before, target, _after] = b.pd.buffers(3, 4).unwrap().try_into().unwrap();
        let exposed = b.pd.expose_buffer(target, Access::REMOTE_WRITE).unwrap();
        let write =
            |buffer, at, part| SendRequest::write(buffer, exposed.remote().offset(at)).part(part);
        let finish = || testbed.block_on(a.cq.next()).unwrap();

        let mut buffer = a.pd.buffer(16).unwrap();
        buffer.assign(b"abcdef").unwrap();
        let refused = a.qp.post_send(write(buffer, 0, 4..7)).unwrap_err();
        assert_eq!(
            refused.error,
            Error::InvalidArgument("the part is outside the buffer")
        );
        a.qp.post_send(write(refused.value.into_buffer(), 1, 2..5))
            .unwrap();
        let buffer = finish().into_result().unwrap();
        assert_eq!(&buffer[..], b"abcdef");
        a.qp.post_send(write(buffer, 4, 0..1)).unwrap();
        assert_eq!(finish().status(), Status::RemoteAccess);
        assert_eq!(&exposed.revoke().unwrap()[..], b"\0cde");
    }
}

#[test]
fn only_one_buffer_of_the_domain_can_be_exposed() {
    let testbed = Testbed::new(ACROSS[0]).unwrap();
    let [pd, other] = [0; 2].map(|_| testbed.node(0).hca().create_pd().unwrap());
    let buffer = |len| pd.buffer(len).unwrap();
    for (buffer, rights) in [
        (other.buffer(4).unwrap(), Access::REMOTE_READ),
        (buffer(0), Access::REMOTE_READ),
        (buffer(4).chain(buffer(4)), Access::REMOTE_READ),
        (buffer(4), Access::LOCAL_WRITE),
    ] {
        let refused = pd.expose_buffer(buffer.with_id(9), rights).unwrap_err();
        assert_eq!(refused.value.id(), 9);
    }
}
