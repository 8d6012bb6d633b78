//! Memberships, services and subscriptions, and how they are kept standing.

use std::time::Duration;

use ibmf::mad::{
    Attribute, Class, InformInfo, Mad, Method, MulticastMember, Notice, PortCapabilities,
    ServiceRecord, Status, TrapNumber,
};
use ibmf::sa::SubnetEvent;
use ibmf::{Address, Error, Message};
use ibtl_wire::{Gid, Guid, Lid};

use crate::administrator::{Administrator, saying};
use crate::rig::*;

const GROUP: Gid = Gid::new(0xff12_401b_ffff_0000, Guid::new(0xffff_ffff));
const JOIN: (u8, u16, u64) = (0x02, 0x38, 0x1_0003);
const LEAVE: (u8, u16, u64) = (0x15, 0x38, 0x1_0003);
const OFFER: (u8, u16, u64) = (0x02, 0x31, 0x1f_ffff_fff7);
const WITHDRAW: (u8, u16, u64) = (0x15, 0x31, 0x67);
const INFORM: (u8, u16, u64) = (0x02, 0x03, 0);

fn giving_group_lid(lid: u16) -> impl FnMut(&Mad) -> Option<Message> {
    move |request| {
        let mut response = request.response(Status::SUCCESS);
        if request.attribute_id() == MulticastMember::ID {
            response.set_attribute(
                request
                    .attribute::<MulticastMember>()
                    .set_lid(Lid::new(lid)),
            );
        }
        Some(response.into())
    }
}

fn service(lease: u32) -> ServiceRecord {
    let mut record = ServiceRecord::default();
    record.set_service_id(7).set_lease(lease);
    record
}

#[test]
fn a_port_joins_once_and_leaves_with_its_last_member() {
    across_chips(|rig| {
        let administrator = Administrator::start(rig);
        administrator.answer(giving_group_lid(0xc005));
        let join = || {
            rig.testbed
                .block_on(rig.near.sa().unwrap().join(GROUP))
                .unwrap()
        };
        let [first, second] = [join(), join()];
        assert_eq!(second.record().lid().get(), 0xc005);
        assert_eq!(Ok(second.record().port()), rig.near.gid());
        assert_eq!(rig.testbed.block_on(first.leave()), Ok(()));
        assert_eq!(administrator.take_summary(), [JOIN]);
        assert_eq!(rig.testbed.block_on(second.leave()), Ok(()));
        assert_eq!(administrator.take_summary(), [LEAVE]);

        drop(join());
        rig.testbed.run_for(Duration::from_secs(60));
        assert_eq!(administrator.take_summary(), [JOIN, LEAVE]);
    });
}

#[test]
fn a_slow_leave_never_overtakes_the_next_join() {
    across_chips(|rig| {
        let administrator = Administrator::start(rig);
        let join = || rig.testbed.block_on(administrator.sa.join(GROUP)).unwrap();
        let membership = join();
        administrator.answer(|_| None);
        drop(membership);
        rig.testbed.run_until_idle();
        administrator.answer(saying(Status::SUCCESS));
        let membership = join();
        rig.testbed.run_for(Duration::from_secs(60));
        assert_eq!(administrator.take_summary(), [JOIN, LEAVE, LEAVE, JOIN]);
        assert!(membership.is_registered());
    });
}

#[test]
fn a_refused_join_leaves_nothing_and_an_abandoned_one_is_undone() {
    across_chips(|rig| {
        let administrator = Administrator::start(rig);
        let sa = &administrator.sa;
        administrator.answer(saying(Status::TOO_FEW_COMPONENTS));
        assert_eq!(
            rig.testbed.block_on(sa.join(GROUP)).err(),
            Some(Error::TooFewComponents)
        );
        let unicast = rig.testbed.block_on(sa.join(Gid::default()));
        assert!(matches!(unicast, Err(Error::InvalidArgument(_))));
        rig.testbed.run_for(Duration::from_secs(60));
        assert_eq!(administrator.take_summary(), [JOIN]);

        administrator.answer(|_| None);
        let impatient = rig
            .near
            .hca()
            .framework()
            .timeout(Duration::from_secs(1), sa.join(GROUP));
        assert!(rig.testbed.block_on(impatient).is_err());
        administrator.answer(saying(Status::SUCCESS));
        rig.testbed.run_for(Duration::from_secs(60));
        assert_eq!(administrator.take_summary(), [JOIN, JOIN, LEAVE]);
    });
}

#[test]
fn the_answer_to_an_abandoned_offer_is_not_given_to_the_next() {
    across_chips(|rig| {
        let administrator = Administrator::start(rig);
        let (sa, framework) = (&administrator.sa, rig.near.hca().framework());
        administrator.answer(|_| None);
        let first = service(99);
        let impatient = framework.timeout(Duration::from_secs(1), sa.offer(&first));
        assert!(rig.testbed.block_on(impatient).is_err());
        administrator.answer(
            |request| match request.attribute::<ServiceRecord>().lease() {
                99 => saying(Status::DENIED)(request),
                _ => saying(Status::SUCCESS)(request),
            },
        );
        assert!(
            rig.testbed
                .block_on(sa.offer(&service(0)))
                .unwrap()
                .is_registered()
        );
    });
}

#[test]
fn a_lease_is_renewed_halfway_and_one_id_has_one_record() {
    across_chips(|rig| {
        let administrator = Administrator::start(rig);
        let offer = |lease| {
            rig.testbed
                .block_on(administrator.sa.offer(&service(lease)))
        };
        let offered = offer(20).unwrap();
        assert!(matches!(offer(30), Err(Error::InvalidArgument(_))));
        rig.testbed.run_for(Duration::from_secs(25));
        assert_eq!(rig.testbed.block_on(offered.withdraw()), Ok(()));
        assert_eq!(
            administrator.take_summary(),
            [OFFER, OFFER, OFFER, WITHDRAW]
        );

        let _for_ever = offer(0).unwrap();
        let record: ServiceRecord = administrator.requests.take()[0].attribute();
        assert_eq!((record.lease(), record.pkey().get()), (0xffff_ffff, 0xffff));
        assert_eq!(Ok(record.gid()), rig.near.gid());
    });
}

#[test]
fn everything_is_registered_again_after_a_restart_or_a_lost_link() {
    across_chips(|rig| {
        let (administrator, events) = (Administrator::start(rig), Log::default());
        let sa = &administrator.sa;
        let membership = rig.testbed.block_on(sa.join(GROUP)).unwrap();
        let offered = rig.testbed.block_on(sa.offer(&service(0))).unwrap();
        let subscription = rig
            .testbed
            .block_on(sa.subscribe(events.recorder()))
            .unwrap();
        let stand = || {
            [
                membership.is_registered(),
                offered.is_registered(),
                subscription.is_registered(),
            ]
        };
        assert_eq!(administrator.take_summary(), [JOIN, OFFER, INFORM]);

        // A new manager is deaf for longer than a request's retries last.
        administrator.answer(|_| None);
        rig.change_port(|info| info.set_client_reregister(true));
        rig.testbed.run_for(Duration::from_secs(30));
        assert_eq!(
            (stand(), events.take()),
            ([false; 3], vec![SubnetEvent::Lapsed])
        );
        administrator.answer(giving_group_lid(0xc009));
        rig.testbed.run_for(Duration::from_secs(10));
        assert_eq!(
            (stand(), events.take()),
            ([true; 3], vec![SubnetEvent::Renewed])
        );
        assert_eq!(membership.record().lid().get(), 0xc009);

        administrator.requests.take();
        for up in [false, true] {
            rig.testbed.node(0).set_link(1, up);
            rig.testbed.run_for(Duration::from_secs(5));
            assert_eq!(stand(), [up; 3]);
        }
        assert_eq!(administrator.take_summary(), [JOIN, OFFER, INFORM]);
        assert_eq!(events.take(), [SubnetEvent::Lapsed, SubnetEvent::Renewed]);
    });
}

#[test]
fn a_removal_that_goes_unanswered_is_tried_again_but_not_for_ever() {
    across_chips(|rig| {
        let administrator = Administrator::start(rig);
        for (silence, later) in [(30, vec![WITHDRAW]), (200, vec![])] {
            let offered = rig.testbed.block_on(administrator.sa.offer(&service(0)));
            administrator.answer(|_| None);
            drop(offered.unwrap());
            rig.testbed.run_for(Duration::from_secs(silence));
            administrator.take_summary();
            administrator.answer(saying(Status::SUCCESS));
            rig.testbed.run_for(Duration::from_secs(60));
            assert_eq!(administrator.take_summary(), later);
        }
    });
}

#[test]
fn a_holder_that_can_create_a_lost_group_does_so_for_all() {
    across_chips(|rig| {
        let administrator = Administrator::start(rig);
        let bare = rig.testbed.block_on(administrator.sa.join(GROUP)).unwrap();
        administrator.answer(|it| match it.components().contains(MulticastMember::QKEY) {
            true => saying(Status::SUCCESS)(it),
            false => saying(Status::TOO_FEW_COMPONENTS)(it),
        });
        let restart = || {
            rig.change_port(|info| info.set_client_reregister(true));
            rig.testbed.run_for(Duration::from_secs(5));
        };
        restart();
        assert!(!bare.is_registered());
        let record = bare.record();
        let creating = administrator.sa.join_with(&record, MulticastMember::QKEY);
        let _creator = rig.testbed.block_on(creating).unwrap();
        assert!(bare.is_registered());
        restart();
        assert!(bare.is_registered());
    });
}

#[test]
fn a_lost_group_is_created_soon_after_a_link_returns_however_long_it_was_down() {
    across_chips(|rig| {
        let administrator = Administrator::start(rig);
        let bare = rig.testbed.block_on(administrator.sa.join(GROUP)).unwrap();
        let record = bare.record();
        let creating = administrator.sa.join_with(&record, MulticastMember::QKEY);
        let _creator = rig.testbed.block_on(creating).unwrap();
        administrator.answer(|it| match it.components().contains(MulticastMember::QKEY) {
            true => saying(Status::SUCCESS)(it),
            false => saying(Status::TOO_FEW_COMPONENTS)(it),
        });
        for seconds in [100, 130, 160, 190] {
            for (up, time) in [(false, seconds), (true, 5)] {
                rig.testbed.node(0).set_link(1, up);
                rig.testbed.run_for(Duration::from_secs(time));
                assert_eq!(bare.is_registered(), up, "{seconds} s");
            }
        }
    });
}

#[test]
fn a_group_lid_that_follows_an_outdated_answer_is_announced() {
    across_chips(|rig| {
        let (administrator, events) = (Administrator::start(rig), Log::default());
        let membership = rig.testbed.block_on(administrator.sa.join(GROUP)).unwrap();
        membership.set_handler(events.recorder());
        administrator.answer(|_| None);
        for _ in 0..2 {
            rig.change_port(|info| info.set_client_reregister(true));
            rig.testbed.run_for(Duration::from_millis(500));
        }
        let mut lids = 0xc005..;
        administrator.answer(move |it| giving_group_lid(lids.next()?)(it));
        rig.testbed.run_for(Duration::from_secs(5));
        assert_eq!(membership.record().lid().get(), 0xc006);
        let renewed = SubnetEvent::Renewed;
        assert_eq!(
            events.take(),
            [SubnetEvent::Lapsed, renewed.clone(), renewed]
        );
    });
}

fn report(trap: u16, fill: impl FnOnce(&mut Notice) -> &mut Notice) -> Mad {
    let mut mad = Mad::new(Class::SUBNET_ADMINISTRATION, Method::REPORT, Notice::ID, 0);
    mad.set_attribute(fill(
        Notice::default()
            .set_generic(true)
            .set_trap_number(TrapNumber::new(trap)),
    ));
    mad
}

#[test]
fn reports_are_answered_and_reach_each_subscriber_once() {
    across_chips(|rig| {
        let (administrator, logs) = (Administrator::start(rig), [Log::default(), Log::default()]);
        let subscribe = |log: &Log<_>| {
            rig.testbed
                .block_on(administrator.sa.subscribe(log.recorder()))
        };
        let subscriptions = logs.each_ref().map(|log| subscribe(log).unwrap());
        let (lid, flags, guid) = (Lid::new(9), PortCapabilities::TRAP, Guid::new(0xabc));
        let to = Address::general(rig.near.info().lid);
        let retry = ibmf::Retry::new(1, Duration::from_secs(1));
        // The first answer is lost, so the first report comes twice.
        let mut index = 0..;
        rig.testbed
            .fabric()
            .set_filter(move |_| index.next() != Some(1));
        for mad in [
            report(64, |it| it.set_subject_gid(GROUP)),
            report(65, |it| it.set_subject_gid(GROUP)),
            report(66, |it| it.set_subject_gid(GROUP)),
            report(67, |it| it.set_subject_gid(GROUP)),
            report(144, |it| it.set_subject_lid(lid).set_capabilities(flags)),
            report(145, |it| {
                it.set_subject_lid(lid).set_system_image_guid(guid)
            }),
        ] {
            let answer = rig
                .testbed
                .block_on(administrator.client.request_with(&to, mad, retry));
            assert_eq!(answer.unwrap().mad().method().get(), 0x86);
        }
        let expected = [
            SubnetEvent::PortUp(GROUP),
            SubnetEvent::PortDown(GROUP),
            SubnetEvent::GroupCreated(GROUP),
            SubnetEvent::GroupDeleted(GROUP),
            SubnetEvent::CapabilitiesChanged(lid, flags),
            SubnetEvent::SystemImageChanged(lid, guid),
        ];
        assert_eq!(logs.each_ref().map(Log::take), [expected.clone(), expected]);
        assert_eq!(administrator.client.counters().retries, 1);

        // Only the port's own manager is believed.
        rig.change_port(|info| info.set_sm_lid(Lid::new(77)));
        let stranger = administrator.client.request(&to, report(64, |it| it));
        assert_eq!(rig.testbed.block_on(stranger), Err(Error::TimedOut));
        assert_eq!(logs[0].take(), [SubnetEvent::Lapsed]);
        drop(subscriptions);
    });
}

#[test]
fn the_last_subscriber_unsubscribes_even_if_it_held_the_last_handle() {
    across_chips(|rig| {
        let Administrator {
            client: _client,
            sa,
            requests,
            ..
        } = Administrator::start(rig);
        let subscription = rig.testbed.block_on(sa.subscribe(drop)).unwrap();
        drop((sa, subscription));
        rig.testbed.run_until_idle();
        let flags = requests
            .take()
            .into_iter()
            .map(|it| it.attribute::<InformInfo>().subscribes());
        assert_eq!(Vec::from_iter(flags), [true, false]);
        let freed = rig
            .near
            .register(Class::SUBNET_ADMINISTRATION, ibmf::Role::Manager);
        assert!(freed.is_ok());
    });
}

#[test]
fn a_detach_ends_joins_and_leaves() {
    across_chips(|rig| {
        let administrator = Administrator::start(rig);
        let membership = rig.testbed.block_on(administrator.sa.join(GROUP)).unwrap();
        administrator.answer(|_| None);
        let mut subscribing = Box::pin(administrator.sa.subscribe(drop));
        let early = rig
            .near
            .hca()
            .framework()
            .timeout(Duration::from_secs(1), &mut subscribing);
        assert!(rig.testbed.block_on(early).is_err());
        rig.near.hca().detach().unwrap();
        let gone = Some(ibtl_core::Error::AdapterGone.into());
        assert_eq!(rig.testbed.block_on(subscribing).err(), gone);
        assert_eq!(
            (membership.is_registered(), membership.record().group()),
            (false, GROUP)
        );
        assert_eq!(rig.testbed.block_on(membership.leave()).err(), gone);
    });
}
