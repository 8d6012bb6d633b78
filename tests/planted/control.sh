# shellcheck shell=bash
# Bugs in bring-up, commands, context memory and keys.

bug reset-not-awaited both rc::both_ends
swap mlx-common/src/card/reset.rs 'sleep(host, SETTLE)' 'sleep(host, SETTLE / 10)'

bug config-not-restored both rc::both_ends
omit mlx-common/src/card/reset.rs 'function.write(|at, word| host.write_config(at, word));'

bug go-bit-ignored both rc::both_ends
swap mlx-common/src/firmware/register.rs 'hcr::GO.extract(control)' 'false'

bug key-not-taken-back both protection::a_revoked_key
swap mlx-common/src/memory/key.rs 'self.reclaim(self.key_removal(entry.key))' 'Ok(())'

bug no-local-read both rc::both_ends
precede mlx-common/src/memory/key.rs 'mpt::START.set(&mut image, start);' \
    'mpt::LOCAL_READ.set(&mut image, false);'

bug cq-freed-under-the-card both lifetimes::handles_drop
swap mlx-common/src/queue/cq/mod.rs 'self.number.is_held()' 'false'

# A queue's MTT entries are written anew while the card has them cached.
bug live-mtts-reused hermon rc::both_ends
precede mlx-common/src/device/buffer.rs '(mtt::offset_of(run.start)' 'self.free_mtts(run.clone());'
swap mlx-common/src/device/buffer.rs 'self.device.free_mtts(run)' '()'

bug toggle-not-flipped hermon rc::both_ends
swap mlx-common/src/firmware/register.rs '!toggle' 'true'

bug stale-toggle-trusted hermon rc::both_ends
swap mlx-common/src/firmware/register.rs 'toggle != hcr::TOGGLE.extract(control)' 'false'

bug firmware-not-run hermon rc::both_ends
omit hermon-driver/src/bring_up.rs 'firmware.run(Command::new(Opcode::RunFw))?;'

bug reserved-icm-not-mapped hermon rc::both_ends
swap hermon-driver/src/icm/mod.rs 'table.shape.pinned' '0'

bug icm-not-mapped hermon rings::many_queue_pairs
swap hermon-driver/src/chip.rs 'self.icm.back(table, entries)' \
    'if matches!(table, Table::Qp) { Ok(()) } else { self.icm.back(table, entries) }'
precede hermon-driver/src/chip.rs 'self.icm.unback(table, entries);' \
    'if matches!(table, Table::Qp) { return; }'

bug lent-page-overwritten hermon rc::both_ends
precede hermon-driver/src/icm/mod.rs 'let lent = self.lent.lock(self.host());' \
    'self.lent.lock(self.host()).areas[0].write(0, &[0; 8]);' 'pub fn unmap_all'

bug reserved-event-queue hermon rc::both_ends
swap hermon-driver/src/bring_up.rs 'dev_cap::RESERVED_UARS.get(caps) * eq::doorbell::PER_PAGE' '0'

bug reserved-doorbell-page hermon rc::both_ends
swap hermon-driver/src/bring_up.rs 'FIRST_QUEUE_UAR' '1' 'uar: FIRST_QUEUE_UAR'

bug windows-not-enabled hermon uc::a_window
omit hermon-driver/src/bring_up.rs 'init_hca::ENABLE_WINDOWS.set(&mut input, windows);'

bug tables-misaligned tavor rc::both_ends
swap tavor-driver/src/ddr.rs 'field.set(input, base)' 'field.set(input, base + PAGE_SIZE as u64)'

bug responder-slots-shared tavor rings::many_queue_pairs
swap tavor-driver/src/qp/mod.rs 'transition.qp.number.get()' 'transition.qp.number.get() & !1'

bug event-ring-not-prepared tavor rc::both_ends
omit tavor-driver/src/events.rs '(0..queue.entries()).for_each(|index| queue.set_owner(index));'

bug event-not-handed-back tavor notification::queues_can_be_armed
omit tavor-driver/src/events.rs 'self.queue.set_owner(index);'
