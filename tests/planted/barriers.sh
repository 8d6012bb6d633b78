# shellcheck shell=bash
# Barriers that are missing, too weak or in the wrong place.

bug no-mailbox-barrier both rc::both_ends
omit mlx-common/src/firmware/register.rs 'host.doorbell_barrier();' 'if offset == CONTROL'

bug no-answer-barrier both rc::both_ends
omit mlx-common/src/firmware/mod.rs 'host.dma_read_barrier();'

bug no-event-barrier both rc::both_ends
omit mlx-common/src/firmware/ring.rs 'self.card.host().dma_read_barrier();' 'fn take_if'

bug no-completion-barrier both rc::sends_of_every_size
omit mlx-common/src/queue/cq/cursor.rs 'chip.host().dma_read_barrier();' 'fn written<'

bug no-doorbell-barrier both rc::sends_of_every_size
omit mlx-common/src/device/uar.rs 'host.doorbell_barrier();' 'fn doorbell<'

bug weak-doorbell-barrier both rc::sends_of_every_size
swap mlx-common/src/device/uar.rs 'host.doorbell_barrier()' 'host.dma_write_barrier()' 'fn doorbell<'

bug no-owner-barrier hermon rc::sends_of_every_size
omit hermon-driver/src/qp/send.rs 'chip.host().dma_write_barrier();'

bug owner-bit-before-barrier hermon rc::sends_of_every_size
precede hermon-driver/src/qp/send.rs '// The card may run this slot' \
    'slot.store(control::OWNER.offset(), owner | control::OPCODE.place(entry.opcode));'

bug no-record-barrier hermon rc::sends_of_every_size
omit hermon-driver/src/record.rs 'host.dma_write_barrier();'

bug no-block-barrier hermon scatter::a_write_gathers
omit mlx-common/src/queue/qp/draft.rs 'host.dma_write_barrier();'

bug no-inline-barrier hermon scatter::inline_data
omit mlx-common/src/queue/qp/inline.rs 'host.dma_write_barrier();'

bug no-barrier-before-blueflame hermon scatter::inline_data
omit hermon-driver/src/qp/blueflame.rs 'host.write_combining_barrier();' 'A busy card falls back'

bug no-barrier-after-blueflame hermon scatter::inline_data
omit hermon-driver/src/qp/blueflame.rs 'host.write_combining_barrier();' 'host.write_block('

bug no-purge-barrier hermon flush::a_reset_or_destroyed_pair
omit hermon-driver/src/cq/mod.rs 'self.host().dma_write_barrier();'

bug arming-before-record hermon notification::one_arming
precede hermon-driver/src/cq/mod.rs 'cq.record' \
    'unsafe { self.device().uar().ring64(doorbell::OFFSET, pair(request | cq.number, index)) };
     return;' 'let index = doorbell::CONSUMER_INDEX'

bug no-link-barrier tavor rc::sends_of_every_size
omit tavor-driver/src/qp/send.rs 'chip.host().dma_write_barrier();'

bug no-event-doorbell-barrier tavor rc::both_ends
omit mlx-common/src/card/registers.rs 'self.host.doorbell_barrier();' 'pub fn ring64'
