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
        let listener = rig.server.offer_datagram_service(service, move |ip, data| {
            (ip == Some(header()) && data.starts_with(b"please")).then(|| answer.clone())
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
