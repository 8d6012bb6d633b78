extern crate std;

use std::vec::Vec;
use std::{iter, vec};

use ibtl_wire::Guid;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A path is the GID that it leads to.
type Cache = Neighbours<Gid>;

const LID: Lid = Lid::new(7);
const ZERO: Duration = Duration::ZERO;

fn host(number: u8) -> Station {
    let gid = Gid::new(Gid::DEFAULT_PREFIX, Guid::new(number.into()));
    Station {
        link: LinkAddress::new(Qpn::new(0x400 + u32::from(number)), gid),
        ip: [10, 0, 0, number].into(),
    }
}

/// That of host 1.
fn cache(neighbours: usize, backlog: usize) -> Cache {
    let mut config = Config::new(host(1).ip, 24);
    (config.neighbours, config.backlog) = (neighbours, backlog);
    Cache::new(&config, host(1).link)
}

fn sent(cache: &mut Cache) -> Vec<Transmit<Gid>> {
    iter::from_fn(|| cache.next_transmit()).collect()
}

fn request_for(number: u8) -> Transmit<Gid> {
    Transmit::Broadcast(Arp::request(host(1), host(number).ip))
}

fn packet_for(number: u8, byte: u8) -> Transmit<Gid> {
    let link = host(number).link;
    Transmit::Packet(link.gid(), link.qpn(), vec![byte])
}

fn find_paths(cache: &mut Cache) {
    for gid in Vec::from_iter(cache.wanted_paths()) {
        cache.on_path(gid, Some(&gid));
    }
}

fn answer(cache: &mut Cache, now: Duration, number: u8) -> Vec<Transmit<Gid>> {
    cache.on_arp(now, LID, &Arp::reply(host(number), host(1)));
    find_paths(cache);
    sent(cache)
}

fn meet(cache: &mut Cache, now: Duration, number: u8) {
    cache.route(now, host(number).ip, &[0]);
    assert_eq!(answer(cache, now, number), [packet_for(number, 0)]);
}

#[test]
fn a_join_is_announced_twice_and_voids_the_paths() {
    let mut cache = cache(4, 4);
    meet(&mut cache, ZERO, 2);
    cache.on_join(ZERO, host(1).link);
    assert_eq!(sent(&mut cache), [request_for(1)]);
    assert_eq!(cache.deadline(), Some(Duration::from_secs(2)));
    cache.on_timeout(Duration::from_secs(2));
    assert_eq!(
        (sent(&mut cache), cache.deadline()),
        (vec![request_for(1)], None)
    );
    assert_eq!(cache.route(ZERO, host(2).ip, &[1]), None);
}

#[test]
fn a_silent_host_is_asked_five_times_a_second_apart() {
    let (mut cache, mut times) = (cache(4, 4), Vec::new());
    let mut now = ZERO;
    cache.route(now, host(2).ip, &[1]);
    while let Some(deadline) = cache.deadline() {
        assert_eq!(sent(&mut cache), [request_for(2)]);
        times.push(now.as_secs());
        now = deadline;
        cache.on_timeout(now);
    }
    assert_eq!(times, [0, 1, 2, 3, 4]);
    assert_eq!((cache.outcome(host(2).ip), cache.dropped), (Some(None), 1));
}

#[test]
fn an_old_address_serves_while_it_is_asked_for_again() {
    let mut cache = cache(4, 4);
    meet(&mut cache, ZERO, 2);
    for (seconds, requests) in [(29, vec![]), (30, vec![request_for(2)])] {
        let now = Duration::from_secs(seconds);
        assert!(cache.route(now, host(2).ip, &[1]).is_some());
        assert_eq!(sent(&mut cache), requests);
    }
    assert_eq!(cache.outcome(host(2).ip), None);
}

#[test]
fn only_a_request_for_our_address_is_answered_or_remembered() {
    let mut cache = cache(4, 4);
    cache.on_arp(ZERO, LID, &Arp::request(host(3), host(4).ip));
    cache.on_arp(ZERO, LID, &Arp::reply(host(4), host(1)));
    cache.on_arp(ZERO, LID, &Arp::request(host(2), host(1).ip));
    find_paths(&mut cache);
    let reply = Transmit::Reply(host(2).link.gid(), Arp::reply(host(1), host(2)));
    assert_eq!((sent(&mut cache), cache.entries.len()), (vec![reply], 1));
}

#[test]
fn a_probe_for_our_address_is_answered_to_everyone() {
    let (mut cache, mut prober) = (cache(4, 4), host(2));
    prober.ip = Ipv4Addr::UNSPECIFIED;
    cache.on_arp(ZERO, LID, &Arp::request(prober, host(1).ip));
    let reply = Transmit::Broadcast(Arp::reply(host(1), prober));
    assert_eq!((sent(&mut cache), cache.entries.len()), (vec![reply], 0));
}

#[test]
fn a_neighbour_with_a_new_lid_needs_a_new_path() {
    let mut cache = cache(4, 4);
    meet(&mut cache, ZERO, 2);
    for (lid, keeps_path) in [(LID, true), (Lid::new(8), false)] {
        cache.on_arp(ZERO, lid, &Arp::request(host(2), host(2).ip));
        assert_eq!(cache.route(ZERO, host(2).ip, &[1]).is_some(), keeps_path);
    }
    assert!(cache.wanted_paths().eq([host(2).link.gid()]));
}

#[test]
fn a_dead_host_does_not_crowd_others_out_of_the_backlog() {
    let mut cache = cache(4, 3);
    cache.route(ZERO, host(2).ip, &[0]);
    (1..=9).for_each(|byte| _ = cache.route(ZERO, host(3).ip, &[byte]));
    sent(&mut cache);
    assert_eq!(answer(&mut cache, ZERO, 2), [packet_for(2, 0)]);
    let latest = [packet_for(3, 8), packet_for(3, 9)];
    assert_eq!(answer(&mut cache, ZERO, 3), latest);
}

#[test]
fn a_full_cache_forgets_the_least_recently_used_but_no_busy_neighbour() {
    let mut cache = cache(2, 4);
    meet(&mut cache, ZERO, 2);
    meet(&mut cache, INTERVAL, 3);
    cache.route(2 * INTERVAL, host(2).ip, &[1]);
    assert!(cache.inquire(3 * INTERVAL, host(4).ip));
    assert!(cache.entries.keys().eq(&[host(2).ip, host(4).ip]));
    assert!(cache.inquire(3 * INTERVAL, host(5).ip));
    assert!(!cache.inquire(3 * INTERVAL, host(6).ip));
}

#[derive(Clone, Debug)]
enum Step {
    Send(u8),
    /// The host whose IP address is claimed, the one that claims it, and whether it asks for ours.
    Hear(u8, u8, bool),
    EndLookup(bool),
    Transmit,
    Pass(u64),
    Rejoin,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (2..8u8).prop_map(Step::Send),
        4 => (1..8u8, 2..5u8, any::<bool>()).prop_map(|(ip, by, asks)| Step::Hear(ip, by, asks)),
        4 => prop::bool::weighted(0.8).prop_map(Step::EndLookup),
        6 => Just(Step::Transmit),
        2 => prop_oneof![0..1500u64, 0..40_000u64].prop_map(Step::Pass),
        1 => Just(Step::Rejoin),
    ]
}

/// What the wire has seen.
#[derive(Default)]
struct Witness {
    claims: BTreeMap<Ipv4Addr, LinkAddress>,
    latest: BTreeMap<u8, u8>,
    packets: u64,
}

impl Witness {
    /// A packet is its host and a serial number.
    fn see(&mut self, transmit: Transmit<Gid>) {
        match transmit {
            Transmit::Broadcast(arp) => assert_eq!(arp.sender, host(1)),
            Transmit::Reply(path, Arp { target, .. }) => {
                assert_eq!(target.link, self.claims[&target.ip]);
                assert_eq!(path, target.link.gid());
            }
            Transmit::Packet(path, qpn, packet) => {
                let link = self.claims[&host(packet[0]).ip];
                assert_eq!((path, qpn), (link.gid(), link.qpn()));
                assert!(self.latest.insert(packet[0], packet[1]) < Some(packet[1]));
                self.packets += 1;
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4391),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_packet_reaches_the_latest_claimant_in_order_or_is_counted(
        steps in prop::collection::vec(step(), 0..200),
    ) {
        let (mut cache, mut witness) = (cache(4, 5), Witness::default());
        let (mut now, mut offered) = (ZERO, 0);
        for step in steps {
            match step {
                Step::Send(to) => {
                    offered += 1;
                    if let Some((path, qpn)) = cache.route(now, host(to).ip, &[to, offered]) {
                        witness.see(Transmit::Packet(path, qpn, vec![to, offered]));
                    }
                }
                Step::Hear(ip, by, asks) => {
                    let sender = Station { ip: host(ip).ip, ..host(by) };
                    witness.claims.insert(sender.ip, sender.link);
                    let arp = Arp { is_request: asks, sender, target: host(1) };
                    cache.on_arp(now, LID, &Arp::parse(&arp.to_bytes()).unwrap());
                }
                Step::EndLookup(is_found) => {
                    let wanted = cache.wanted_paths().next();
                    wanted.inspect(|gid| cache.on_path(*gid, is_found.then_some(gid)));
                }
                Step::Transmit => cache.next_transmit().into_iter().for_each(|it| witness.see(it)),
                Step::Pass(time) => {
                    now += Duration::from_millis(time);
                    cache.on_timeout(now);
                }
                Step::Rejoin => cache.on_join(now, host(1).link),
            }
            let waiting: usize = cache.entries.values().map(|it| it.waiting.len()).sum();
            prop_assert!(waiting <= 5 && cache.entries.len() <= 4 && cache.busy.len() <= 4);
            prop_assert!(!cache.entries.contains_key(&host(1).ip));
            prop_assert_eq!(witness.packets + cache.dropped + waiting as u64, u64::from(offered));
        }
        for _ in 0..=REQUESTS {
            find_paths(&mut cache);
            sent(&mut cache).into_iter().for_each(|it| witness.see(it));
            now += INTERVAL;
            cache.on_timeout(now);
        }
        prop_assert!(cache.is_idle() && cache.deadline().is_none());
        prop_assert_eq!(witness.packets + cache.dropped, u64::from(offered));
    }
}

#[test]
fn requests_from_many_addresses_of_one_port_displace_no_neighbour_in_use() {
    let mut cache = cache(16, 4);
    meet(&mut cache, ZERO, 2);
    for number in 10..200 {
        cache.on_arp(
            INTERVAL,
            Lid::new(66),
            &Arp::request(host(number), host(1).ip),
        );
        if number < 100 {
            find_paths(&mut cache);
            assert_eq!(sent(&mut cache).len(), 1);
        }
    }
    let way = (host(2).link.gid(), host(2).link.qpn());
    assert_eq!(cache.route(INTERVAL, host(2).ip, &[0]), Some(way));
    cache.on_arp(INTERVAL, LID, &Arp::request(host(3), host(1).ip));
    let wanted = Vec::from_iter(cache.wanted_paths());
    assert_eq!((wanted.len(), wanted[0]), (9, host(3).link.gid()));
}
