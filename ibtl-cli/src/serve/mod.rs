//! Simulated adapters as PCI devices for QEMU, over the vfio-user protocol.
//!
//! The fabric is the caller's, so guests can share it with nodes that run in this process.
//!
//! ```
//! use ibtl_cli::serve::{Server, qemu_arguments};
//! use ibtl_sim::{Chip, Fabric, SharedFabric};
//!
//! let fabric = SharedFabric::new(Fabric::new(1));
//! let _clock = fabric.follow_wall_clock();
//! let mut server = Server::new(&fabric, &std::env::temp_dir(), |event| eprintln!("{event}"))?;
//! let adapter = server.add_adapter(Chip::Hermon)?;
//!
//! let switch = fabric.lock().add_switch(8);
//! fabric.lock().connect(adapter.card().port(1), switch.port(1));
//! println!("{:?}", qemu_arguments(&[adapter], 512));
//! # Ok::<(), std::io::Error>(())
//! ```

mod function;
mod guest;
mod interrupts;
mod memory;
mod qemu;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{fmt, fs, io, thread};

use ibtl_sim::{CardId, Chip, DmaFault, SharedFabric};
use tempfile::TempDir;

use function::Function;
use guest::Guest;
pub use qemu::{MAX_ADAPTERS_PER_GUEST, qemu_arguments};

/// Keeps a socket that cannot accept, for lack of descriptors say, from spinning.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// A card that waits behind a socket.
#[derive(Clone, Debug)]
pub struct Adapter {
    name: String,
    card: CardId,
    socket: String,
}

impl Adapter {
    /// Its chip and its place among the server's adapters, as in `hermon0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The card, for cabling its ports.
    pub fn card(&self) -> CardId {
        self.card
    }

    /// Where a guest's emulator connects.
    pub fn socket(&self) -> &Path {
        self.socket.as_ref()
    }
}

/// Something that befell an adapter. Broken rules come from [`ibtl_sim::Fabric::take_violations`].
#[derive(Debug)]
pub struct Event {
    adapter: String,
    kind: EventKind,
}

#[derive(Debug)]
enum EventKind {
    Disconnected,
    ConnectionFailed(String),
    WildAddress(DmaFault),
}

impl Event {
    /// Whether it shows a fault, rather than a guest that left.
    pub fn is_fault(&self) -> bool {
        !matches!(self.kind, EventKind::Disconnected)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.adapter)?;
        match &self.kind {
            EventKind::Disconnected => f.write_str("the guest has left"),
            EventKind::ConnectionFailed(why) => {
                write!(f, "the connection failed: {}", why.escape_debug())
            }
            EventKind::WildAddress(fault) => write!(f, "wild address: {fault}"),
        }
    }
}

type Observer = Arc<dyn Fn(Event) + Send + Sync>;

/// Serves adapters, each to one guest at a time and on a thread of its own.
///
/// Dropping it removes the sockets. A guest that is still connected keeps its card until it leaves.
pub struct Server {
    fabric: SharedFabric,
    folder: TempDir,
    observer: Observer,
    adapters: Vec<Adapter>,
    stopped: Arc<AtomicBool>,
}

impl Server {
    /// Makes a folder for the sockets within `parent`, which only its owner can enter.
    ///
    /// `fabric` must follow the wall clock while guests run. `observer` may be called while the
    /// fabric is locked, so it must neither lock it nor wait.
    pub fn new(
        fabric: &SharedFabric,
        parent: &Path,
        observer: impl Fn(Event) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("ibtl-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        Ok(Self {
            fabric: fabric.clone(),
            folder,
            observer: Arc::new(observer),
            adapters: Vec::new(),
            stopped: Arc::default(),
        })
    }

    /// Adds a card to the fabric, with no cables, and listens for its guest.
    pub fn add_adapter(&mut self, chip: Chip) -> io::Result<Adapter> {
        let name = format!("{chip}{}", self.adapters.len());
        let socket = self.folder.path().join(&name).into_os_string();
        let socket = socket.into_string().map_err(|_| {
            io::Error::new(io::ErrorKind::InvalidInput, "QEMU needs a path in UTF-8")
        })?;
        let listener = UnixListener::bind(&socket)?;
        fs::set_permissions(&socket, Permissions::from_mode(0o600))?;

        let guest = Arc::new(Guest::new(name.clone(), self.observer.clone()));
        let card = self.fabric.lock().add_card(chip, guest.clone());
        let function = Function::new(self.fabric.clone(), card, guest);
        let stopped = self.stopped.clone();
        thread::Builder::new()
            .name(name.clone())
            .spawn(move || serve(listener, function, &stopped))?;

        let adapter = Adapter { name, card, socket };
        self.adapters.push(adapter.clone());
        Ok(adapter)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
        for adapter in &self.adapters {
            // Wakes the thread if it waits for a guest. If its socket is gone, nothing can.
            let _ = UnixStream::connect(&adapter.socket);
        }
    }
}

fn serve(listener: UnixListener, mut function: Function, stopped: &AtomicBool) {
    let (irqs, regions) = (function.irqs(), function.regions());
    let server = vfio_user::Server::from_owned_fd(listener.into(), true, irqs, regions);
    loop {
        // The protocol library panics at some malformed messages. That ends only this connection.
        let session = panic::catch_unwind(AssertUnwindSafe(|| server.run(&mut function)));
        function.unplug();
        if stopped.load(SeqCst) {
            return;
        }
        let why = match session {
            Ok(Err(error)) if !is_hang_up(&error) => error.to_string(),
            Ok(_) => {
                function.guest().report(EventKind::Disconnected);
                continue;
            }
            Err(_) => "a message could not be handled".to_owned(),
        };
        function.guest().report(EventKind::ConnectionFailed(why));
        thread::sleep(PAUSE_AFTER_FAILURE);
    }
}

/// Whether the emulator only ended in the middle of an exchange.
fn is_hang_up(error: &vfio_user::Error) -> bool {
    let kind = match error {
        vfio_user::Error::StreamWrite(error) => error.kind(),
        vfio_user::Error::ReceiveWithFd(error) => io::Error::from(*error).kind(),
        _ => return false,
    };
    matches!(
        kind,
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset
    )
}
