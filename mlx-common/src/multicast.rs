//! The multicast table: the firmware hashes a group to its bucket, and the driver chains the groups
//! that collide through the table's upper half.
//!
//! The driver keeps its own copy, so it never follows a link that the card wrote. Each change takes
//! effect with its last write, so a failed one changes nothing.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use ibtl_ci::{Error, Host, Resource};
use ibtl_wire::{Gid, Qpn};

use crate::allocator::NumberPool;
use crate::device::Device;
use crate::firmware::Command;
use crate::hw::command::Opcode;
use crate::hw::multicast::{self, member};
use crate::plan::{Extent, GROUP_ENTRY_SIZE};

/// One entry of the table.
#[derive(Clone, Debug, Default)]
struct Entry {
    index: u32,
    group: Gid,
    members: Vec<Qpn>,
    /// The next entry's index, or 0.
    next: u32,
}

/// The groups that have members.
pub(crate) struct Groups {
    /// Each bucket's entries, in the order of their links.
    chains: BTreeMap<u32, Vec<Entry>>,
    buckets: u32,
    overflow: NumberPool,
    count: usize,
}

impl Groups {
    pub fn new(table: &Extent) -> Result<Self, Error> {
        Ok(Self {
            chains: BTreeMap::new(),
            buckets: table.usable.start,
            overflow: NumberPool::new(table.usable.clone())?,
            count: 0,
        })
    }

    fn bucket<H: Host>(&self, device: &Device<H>, group: Gid) -> Result<u32, Error> {
        let hash = device.run(Command::new(Opcode::MgidHash).input(&group.to_bytes()))?;
        let bucket = u32::from(hash as u16);
        if bucket >= self.buckets {
            return Err(Error::UnusableDevice {
                cause: "its multicast hash lies outside the table",
            });
        }
        Ok(bucket)
    }

    pub fn attach<H: Host>(
        &mut self,
        device: &Device<H>,
        group: Gid,
        qpn: Qpn,
    ) -> Result<(), Error> {
        let bucket = self.bucket(device, group)?;
        let chain = self.chains.entry(bucket).or_default();
        if let Some(entry) = chain.iter_mut().find(|entry| entry.group == group) {
            if entry.members.len() >= device.info().max_multicast_members {
                return Err(Error::Exhausted(Resource::MulticastMembers));
            }
            return change(device, entry, |entry| entry.members.push(qpn));
        }

        let full = Error::Exhausted(Resource::MulticastGroups);
        if self.count >= device.info().max_multicast_groups {
            return Err(full);
        }
        let mut entry = Entry {
            index: bucket,
            group,
            members: Vec::from([qpn]),
            next: 0,
        };
        if let Some(last) = chain.last_mut() {
            entry.index = self.overflow.take().ok_or(full)?;
            write(device, &entry)
                .and_then(|()| change(device, last, |last| last.next = entry.index))
                .inspect_err(|_| self.overflow.give_back(entry.index))?;
        } else {
            write(device, &entry)?;
        }
        chain.push(entry);
        self.count += 1;
        Ok(())
    }

    pub fn detach<H: Host>(
        &mut self,
        device: &Device<H>,
        group: Gid,
        qpn: Qpn,
    ) -> Result<(), Error> {
        let bucket = self.bucket(device, group)?;
        let chain = self.chains.entry(bucket).or_default();
        let place = (chain.iter())
            .position(|entry| entry.group == group && entry.members.contains(&qpn))
            .ok_or(Error::InvalidArgument("the queue pair is not in the group"))?;
        if chain[place].members.len() > 1 {
            let leave = |entry: &mut Entry| entry.members.retain(|&member| member != qpn);
            return change(device, &mut chain[place], leave);
        }

        if let Some(before) = place.checked_sub(1) {
            let next = chain[place].next;
            change(device, &mut chain[before], |entry| entry.next = next)?;
            self.overflow.give_back(chain.remove(place).index);
        } else {
            // A chain starts in its bucket, so the second entry moves there.
            let head = Entry {
                index: bucket,
                ..chain.get(1).cloned().unwrap_or_default()
            };
            write(device, &head)?;
            chain.remove(0);
            if let Some(moved) = chain.first_mut() {
                self.overflow
                    .give_back(core::mem::replace(moved, head).index);
            }
        }
        self.count -= 1;
        Ok(())
    }
}

/// Changes the card's entry, and then ours.
fn change<H: Host>(
    device: &Device<H>,
    entry: &mut Entry,
    edit: impl FnOnce(&mut Entry),
) -> Result<(), Error> {
    let mut changed = entry.clone();
    edit(&mut changed);
    write(device, &changed)?;
    *entry = changed;
    Ok(())
}

fn write<H: Host>(device: &Device<H>, entry: &Entry) -> Result<(), Error> {
    let counted = device.card().family().counts_members;
    let mut image = [0; GROUP_ENTRY_SIZE];
    multicast::NEXT.set(&mut image, entry.next);
    multicast::MGID.set(&mut image, entry.group.to_bytes());
    if counted {
        multicast::MEMBER_COUNT.set(&mut image, entry.members.len() as u32);
    }
    let places = image[multicast::SIZE..].chunks_exact_mut(member::SIZE);
    for (place, qpn) in places.zip(&entry.members) {
        member::QPN.set(place, qpn.get());
        member::VALID.set(place, !counted);
    }
    let command = Command::new(Opcode::WriteMcg).modifier(entry.index);
    device.run(command.input(&image)).map(drop)
}
