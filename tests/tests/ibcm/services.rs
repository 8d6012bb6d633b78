//! IP-style services and datagram services.

use ibcm::{DatagramService, IpHeader, ServiceStatus};
use ibtl_core::{QKey, Qpn};

use crate::rig::*;

fn header() -> IpHeader {
    IpHeader {
        source: ([192, 0, 2, 1], 800).into(),
        destination: [192, 0, 2, 2].into(),
    }
}

#[test]
fn an_ip_style_request_carries_its_addresses_ahead_of_the_private_data() {
    across_chips(|rig| {
        let ([near, far], service, path) =
            (rig.ends(Transport::Rc), ServiceId::tcp(20049), rig.path(1));
        let listener = rig.server.listen(service, 1).unwrap();
        let error = |options: Options| {
            rig.testbed
                .block_on(rig.client.connect_along(&near.qp, &path, service, &options))
                .unwrap_err()
        };
        assert!(matches!(error(Options::new()), Error::InvalidArgument(_)));
        assert_eq!(
            error(Options::new().ip(header()).private_data(&[5; 57])),
            Error::PrivateDataTooLong { len: 57, limit: 56 }
        );

        let serve = async {
            let request = listener.next().await.unwrap();
            assert_eq!(
                (request.ip(), request.private_data()),
                (Some(header()), &[5; 56][..])
            );
            request.accept(&far.qp, &Options::new()).await
        };
        let options = Options::new().ip(header()).private_data(&[5; 56]);
        let (active, passive) = rig.testbed.block_on(zip(
            rig.client.connect_along(&near.qp, &path, service, &options),
            serve,
        ));
        assert!(active.is_ok() && passive.is_ok());
    });
}

#[test]
fn a_datagram_service_is_found_refused_or_unknown_whichever_message_is_lost() {
    across_chips(|rig| {
        let (service, path) = (ServiceId::udp(53), rig.path(1));
        let mut offered = DatagramService::new(Qpn::new(0x123), QKey::new(0x456));
        offered.private_data = vec![3; 136];
        let answer = offered.clone();
        let listener = rig.server.offer_datagram_service(service, move |it| {
            (it.ip() == Some(header()) && it.private_data().starts_with(b"please"))
                .then(|| answer.clone())
        });
        let find = |data: &[u8]| {
            let options = Options::new().ip(header()).private_data(data);
            rig.testbed
                .block_on(rig.client.find_datagram_service(&path, service, &options))
        };
        let mut to_lose = vec![ServiceRequest::ID, ServiceReply::ID];
        let wire = rig.tap(move |mad| {
            to_lose
                .extract_if(.., |kind| *kind == mad.attribute_id())
                .count()
                == 0
        });
        assert_eq!((find(b"please"), wire.all().len()), (Ok(offered), 5));
        assert_eq!(
            find(b"now"),
            Err(Error::ServiceRefused(ServiceStatus::REJECTED))
        );
        drop(listener);
        assert_eq!(
            find(b"please"),
            Err(Error::ServiceRefused(ServiceStatus::UNSUPPORTED))
        );
        rig.tap(|_| false);
        assert_eq!(find(b"please"), Err(Error::TimedOut));
    });
}

#[test]
fn a_datagram_service_learns_who_asks_and_by_which_port() {
    across_chips(|rig| {
        let service = ServiceId::new(7);
        let _listener = rig.server.offer_datagram_service(service, |it| {
            let key = u32::from(it.pkey().get()) << 16 | u32::from(it.peer_lid().get());
            Some(DatagramService::new(
                Qpn::new(it.port().number().into()),
                QKey::new(key),
            ))
        });
        for port in 1..=2 {
            let (path, options) = (rig.path(port), Options::new());
            let finding = rig.client.find_datagram_service(&path, service, &options);
            let found = rig.testbed.block_on(finding).unwrap();
            let key = 0xffff << 16 | u32::from(path.source_lid().get());
            assert_eq!((found.qpn.get(), found.qkey.get()), (port.into(), key));
        }
    });
}
