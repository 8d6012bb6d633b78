//! A heap that has no large piece left.

use ibtl_core::{QpAttributes, QpSizes, Transport};
use ibtl_sim::{Chip, Testbed};
use ibtl_tests::Heap;

#[test]
fn a_dropped_queue_waits_for_heap_and_neither_fails_its_adapter_nor_leaks() {
    const DEPTH: usize = 4000;
    for (&chip, is_detached) in Chip::ONE_PER_DRIVER
        .iter()
        .flat_map(|chip| [(chip, false), (chip, true)])
    {
        let testbed = Testbed::builder().unmanaged().build([chip]).unwrap();
        let (node, hca) = (testbed.node(0), testbed.node(0).hca());
        let (pd, cq) = (hca.create_pd().unwrap(), hca.create_cq(8).unwrap());
        let srq = pd.create_srq(DEPTH, 1).unwrap();
        let sizes = QpSizes::new(DEPTH, DEPTH);
        let qps = [
            pd.create_qp(Transport::Rc, sizes, &cq, &cq).unwrap(),
            pd.create_qp_with_srq(Transport::Rc, sizes, &cq, &cq, &srq)
                .unwrap(),
        ];
        for qp in &qps {
            qp.initialize(&QpAttributes::new()).unwrap();
        }
        let unused = pd.create_srq(DEPTH, 1).unwrap();
        let behind = pd.buffer(1).unwrap();
        if is_detached {
            node.detach().unwrap();
        }
        let pages = node.host().live_pages();
        // Taking the requests of such a queue back needs a list of more than that.
        Heap::limit(16 * DEPTH, || {
            drop((qps, srq, unused, behind));
            testbed.run_until_idle();
        });
        assert_eq!(hca.query_port(1).is_ok(), !is_detached);
        assert!((pages / 2..pages).contains(&node.host().live_pages()));
        drop((pd, cq));
        testbed.finish().unwrap();
    }
}

#[test]
fn a_reset_needs_heap_for_one_list_of_its_requests() {
    const DEPTH: usize = 1000;
    for &chip in Chip::ONE_PER_DRIVER {
        let testbed = Testbed::builder().unmanaged().build([chip]).unwrap();
        let hca = testbed.node(0).hca();
        let (pd, cq) = (hca.create_pd().unwrap(), hca.create_cq(8).unwrap());
        let qp = (pd.create_qp(Transport::Rc, QpSizes::new(1, DEPTH), &cq, &cq)).unwrap();
        qp.initialize(&QpAttributes::new()).unwrap();
        qp.post_receives(&mut pd.buffers(DEPTH, 8).unwrap())
            .unwrap();
        let mut returned = Vec::new();
        let heap = Heap::measure(|| returned = qp.reset().unwrap());
        assert_eq!(returned.len(), DEPTH);
        assert!(
            heap.peak < size_of_val(&returned[..]) * 3 / 2,
            "{}",
            heap.peak
        );
    }
}
