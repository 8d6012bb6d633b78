//! A scripted subnet administrator on the far port.

use std::sync::{Arc, Mutex};

use ibmf::mad::{Class, Mad, Status};
use ibmf::sa::Sa;
use ibmf::{Client, Message, Role};

use crate::rig::{Log, Rig};

type Script = Box<dyn FnMut(&Mad) -> Option<Message> + Send>;

pub struct Administrator {
    pub client: Client,
    /// The near port's client of it.
    pub sa: Sa,
    pub requests: Log<Mad>,
    script: Arc<Mutex<Script>>,
}

impl Administrator {
    /// At first it agrees to everything.
    pub fn start(rig: &Rig) -> Self {
        rig.change_port(|info| info.set_sm_lid(rig.far.info().lid));
        let client = rig.far.register(Class::SUBNET_ADMINISTRATION, Role::Agent);
        let this = Self {
            client: client.unwrap(),
            sa: rig.near.sa().unwrap(),
            requests: Log::default(),
            script: Arc::new(Mutex::new(Box::new(saying(Status::SUCCESS)))),
        };
        let (record, script) = (this.requests.recorder(), this.script.clone());
        this.client.set_handler(move |client, request| {
            record(request.mad().clone());
            if let Some(response) = script.lock().unwrap()(request.mad()) {
                client.respond(&request, response).unwrap();
            }
        });
        this
    }

    pub fn answer(&self, script: impl FnMut(&Mad) -> Option<Message> + Send + 'static) {
        *self.script.lock().unwrap() = Box::new(script);
    }

    /// The method, attribute and component mask of each request since the last call.
    pub fn take_summary(&self) -> Vec<(u8, u16, u64)> {
        let summary = |it: Mad| {
            (
                it.method().get(),
                it.attribute_id().get(),
                it.components().get(),
            )
        };
        self.requests.take().into_iter().map(summary).collect()
    }
}

/// Gives each request's own record back with `status`.
pub fn saying(status: Status) -> impl FnMut(&Mad) -> Option<Message> {
    move |request| Some(request.response(status).into())
}
