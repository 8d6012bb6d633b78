//! Both ends of rdma-core's `rping`, on our stack.
//!
//! In each round the client advertises a buffer, which the server reads; then another, which the
//! server fills with the same bytes. The server confirms each step with a send.

use anyhow::{Result, ensure};
use ibtl_core::{
    Access, Buffer, Cq, Hca, Qp, QpAttributes, QpSizes, RKey, RemoteAddress, RemoteRegion,
    SendRequest, Transport,
};

/// The size that the guest's commands use.
const SIZE: usize = 4000;
/// An address, a key and a length.
const ADVERT: usize = 16;
const RECEIVES: usize = 4;

pub struct Rping {
    pub qp: Qp,
    sends: Cq,
    receives: Cq,
}

impl Rping {
    /// An end in INIT, with its receives posted.
    pub fn new(hca: &Hca) -> Result<Self> {
        let (pd, sends, receives) = (hca.create_pd()?, hca.create_cq(16)?, hca.create_cq(16)?);
        let qp = pd.create_qp(Transport::Rc, QpSizes::new(4, RECEIVES), &sends, &receives)?;
        qp.initialize(&QpAttributes::new())?;
        qp.post_receives(&mut pd.buffers(RECEIVES, ADVERT)?)?;
        Ok(Self {
            qp,
            sends,
            receives,
        })
    }

    pub async fn call(&self, rounds: u8) -> Result<()> {
        let pd = self.qp.pd();
        let mut source = pd.expose(pd.hca().allocate(SIZE)?, Access::REMOTE_READ)?;
        let sink = pd.expose(pd.hca().allocate(SIZE)?, Access::REMOTE_WRITE)?;
        for round in 0..rounds {
            // The server echoes a C string.
            let mut text =
                Vec::from_iter((0..SIZE).map(|at| b'A' + ((at + usize::from(round)) % 57) as u8));
            text[SIZE - 1] = 0;
            source.write(0, &text)?;
            self.advertise(&source).await?;
            self.advertise(&sink).await?;
            let mut echo = vec![0; SIZE];
            sink.read(0, &mut echo)?;
            ensure!(echo == text, "round {round} came back changed");
        }
        Ok(())
    }

    pub async fn serve(&self, rounds: u8) -> Result<()> {
        let mut text = self.qp.pd().buffer(SIZE)?;
        for round in 0..rounds {
            text = self
                .run(SendRequest::read(text, self.advertised().await?))
                .await?;
            let start = format!("rdma-ping-{round}: ");
            ensure!(
                text.starts_with(start.as_bytes()),
                "round {round} has the wrong text"
            );
            self.send(&[0; ADVERT]).await?;
            text = self
                .run(SendRequest::write(text, self.advertised().await?))
                .await?;
            self.send(&[0; ADVERT]).await?;
        }
        Ok(())
    }

    /// Offers a region, and waits until the server is done with it.
    async fn advertise(&self, region: &RemoteRegion) -> Result<()> {
        let RemoteAddress { address, key } = region.remote();
        let advert = u128::from(address) << 64 | u128::from(key.get()) << 32 | SIZE as u128;
        self.send(&advert.to_be_bytes()).await?;
        self.receive().await.map(drop)
    }

    async fn advertised(&self) -> Result<RemoteAddress> {
        let advert = self.receive().await?;
        ensure!(
            advert as u32 == SIZE as u32,
            "the peer offers {} bytes",
            advert as u32
        );
        Ok(RemoteAddress {
            address: (advert >> 64) as u64,
            key: RKey::new((advert >> 32) as u32),
        })
    }

    async fn receive(&self) -> Result<u128> {
        let buffer = self.receives.next().await?.into_result()?;
        let advert = u128::from_be_bytes(buffer[..].try_into()?);
        self.qp.post_receive(buffer)?;
        Ok(advert)
    }

    async fn send(&self, bytes: &[u8; ADVERT]) -> Result<()> {
        let mut buffer = self.qp.pd().buffer(ADVERT)?;
        buffer.copy_from_slice(bytes);
        self.run(SendRequest::send(buffer)).await.map(drop)
    }

    async fn run(&self, request: SendRequest) -> Result<Buffer> {
        self.qp.post_send(request)?;
        Ok(self.sends.next().await?.into_result()?)
    }
}
