//! Files that a command writes. None replaces what was there until it is whole.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use atomic_write_file::AtomicWriteFile;
use ibtl_sim::{Testbed, TestbedBuilder};

pub const READ_AND_WRITE_BITS: u32 = 0o666;
/// The usual limit, less what the temporary name adds just before the rename.
const LONGEST_NAME: usize = 255 - 8;

/// What a path leads to, whichever links it goes through.
#[derive(PartialEq, Eq)]
pub enum Identity {
    Existing { device: u64, inode: u64 },
    Planned(PathBuf),
}

impl Identity {
    /// `None` for a device such as `/dev/null`, which can safely be named twice.
    pub fn of(metadata: &Metadata) -> Option<Self> {
        (!metadata.file_type().is_char_device()).then(|| Self::Existing {
            device: metadata.dev(),
            inode: metadata.ino(),
        })
    }

    pub fn of_stdout() -> io::Result<Option<Self>> {
        Ok(Self::of(&stdout()?.metadata()?))
    }
}

fn stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// A place to write that has been looked at, but not touched.
pub struct Target {
    /// As the user gave it.
    name: PathBuf,
    /// With no symbolic link in it, so that a rename replaces the file and not the link.
    path: PathBuf,
    existing: Option<Metadata>,
}

impl Target {
    pub fn find(name: &Path) -> anyhow::Result<Self> {
        let (path, existing) = resolve(name).with_context(|| cannot_write(name))?;
        Ok(Self {
            name: name.to_owned(),
            path,
            existing,
        })
    }

    pub fn identity(&self) -> Option<Identity> {
        match &self.existing {
            Some(metadata) => Identity::of(metadata),
            None => Some(Identity::Planned(self.path.clone())),
        }
    }

    /// A new file gets `mode`, less the umask. One that exists keeps its mode and owner.
    pub fn open(self, mode: u32) -> anyhow::Result<Output> {
        let sink = self.sink(mode).with_context(|| cannot_write(&self.name))?;
        Ok(Output { target: self, sink })
    }

    fn sink(&self, mode: u32) -> anyhow::Result<Sink> {
        if let Some(metadata) = &self.existing {
            // Others write to that file too, and the shell may have opened it to append.
            if Identity::of_stdout()?.is_some_and(|it| Some(it) == self.identity()) {
                return Ok(Sink::Stream(stdout()?));
            }
            // A rename would also replace a file that is write-protected.
            let file = OpenOptions::new().write(true).open(&self.path)?;
            if !metadata.is_file() {
                return Ok(Sink::Stream(file));
            }
        }
        let name = self.path.file_name().unwrap_or_default();
        ensure!(
            name.len() <= LONGEST_NAME,
            "its name is longer than {LONGEST_NAME} bytes"
        );
        let staged = AtomicWriteFile::options().mode(mode).open(&self.path);
        Ok(Sink::Staged(
            staged.context("cannot create a file in its directory")?,
        ))
    }
}

fn resolve(name: &Path) -> anyhow::Result<(PathBuf, Option<Metadata>)> {
    match fs::metadata(name) {
        Ok(found) if found.is_dir() => bail!("it is a directory"),
        Ok(found) if found.is_file() => Ok((fs::canonicalize(name)?, Some(found))),
        Ok(found) => Ok((name.to_owned(), Some(found))),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            ensure!(!name.is_symlink(), "it is a link to nothing");
            // `file_name` looks past a final `/` or `/.`, which ask for a directory.
            let spelling = name.as_os_str().as_bytes();
            let file = name
                .file_name()
                .filter(|it| spelling.ends_with(it.as_bytes()));
            let file = file.ok_or(error)?;
            let directory = fs::canonicalize(name.with_file_name("."))?;
            Ok((directory.join(file), None))
        }
        Err(error) => Err(error.into()),
    }
}

pub fn cannot_write(name: &Path) -> String {
    format!("cannot write {}", name.display())
}

enum Sink {
    /// It has no name until it is committed, so not even a kill leaves anything behind.
    Staged(AtomicWriteFile),
    /// A device, a pipe or the standard output, which cannot be replaced.
    Stream(File),
}

/// An open [`Target`]. Dropping it leaves the target as it was.
pub struct Output {
    target: Target,
    sink: Sink,
}

impl Output {
    /// Runs `write` on its file, and names it in the error.
    pub fn write<T>(&self, write: impl FnOnce(&File) -> io::Result<T>) -> anyhow::Result<T> {
        let file = match &self.sink {
            Sink::Staged(staged) => staged.as_file(),
            Sink::Stream(file) => file,
        };
        write(file).with_context(|| cannot_write(&self.target.name))
    }

    fn is_new(&self) -> bool {
        self.target.existing.is_none()
    }

    /// Has the disk take all that was written, which is when some say that they are full.
    pub fn settle(&self) -> anyhow::Result<()> {
        match self.sink {
            Sink::Staged(_) => self.write(File::sync_all),
            Sink::Stream(_) => Ok(()),
        }
    }

    pub fn commit(self) -> anyhow::Result<()> {
        match self.sink {
            Sink::Staged(staged) => staged
                .commit()
                .with_context(|| cannot_write(&self.target.name)),
            Sink::Stream(_) => Ok(()),
        }
    }
}

/// Has a testbed record its packets from the first, if there is a `capture`.
pub fn capturing(
    builder: TestbedBuilder,
    capture: Option<&Output>,
) -> anyhow::Result<TestbedBuilder> {
    Ok(match capture {
        Some(capture) => builder.capture_into(capture.write(File::try_clone)?),
        None => builder,
    })
}

pub fn flush_capture(testbed: &Testbed, capture: Option<&Output>) -> anyhow::Result<()> {
    capture.map_or(Ok(()), |it| it.write(|_| testbed.fabric().flush_capture()))
}

/// Passes on `error`. A capture helps to explain it, but is no reason to lose an older file.
pub fn abandon(capture: Option<Output>, error: anyhow::Error) -> anyhow::Error {
    if let Some(capture) = capture.filter(Output::is_new) {
        let _ = capture.commit();
    }
    error
}
