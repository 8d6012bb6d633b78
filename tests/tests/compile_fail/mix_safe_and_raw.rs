use ibtl_core::raw::{RawQp, ReceiveRequest};
use ibtl_core::{Cq, Pd, QpSizes, Transport};

fn post_raw_without_unsafe(qp: &RawQp) {
    let _ = qp.post_receives(&[ReceiveRequest { id: 1, segments: &[] }]);
}

fn complete_raw_ids_on_a_safe_queue(pd: &Pd, cq: &Cq) {
    let _ = pd.create_raw_qp(Transport::Rc, QpSizes::new(1, 1), cq, cq, None);
}

fn main() {}
