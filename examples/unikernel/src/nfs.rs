//! Reading a file from an NFS server: MOUNT over IPoIB, and NFS over RDMA.

use core::net::Ipv4Addr;

use anyhow::{Context, Result};
use ibmf::Port;
use ibtl_nfs::Client;
use ipoib::{Config, Link};
use log::info;
use rpcib::{AuthSys, Transport};

/// Where a file is, and our own address on the server's link.
pub struct Location<'a> {
    link: Config,
    server: Ipv4Addr,
    export: &'a str,
    path: &'a str,
}

impl<'a> Location<'a> {
    /// From the values of the options `ip`, `nfs` and `file`.
    pub fn parse(ip: &str, nfs: &'a str, path: &'a str) -> Result<Self> {
        let link = ip.split_once('/').and_then(|(address, prefix_len)| {
            Some(Config::new(address.parse().ok()?, prefix_len.parse().ok()?))
        });
        let export = nfs.split_once(':');
        let export = export.and_then(|(server, export)| Some((server.parse().ok()?, export)));
        let (server, export) = export.context("expected nfs=ADDRESS:EXPORT")?;
        Ok(Self {
            link: link.context("expected ip=ADDRESS/PREFIX")?,
            server,
            export,
            path,
        })
    }

    pub async fn join_link(&self, port: &Port) -> Result<Link> {
        Ok(Link::open(port, &self.link).await?)
    }

    pub async fn mount(&self, link: Link, rpc: &Transport) -> Result<Client> {
        let nfs = Client::mount(rpc, &link, self.server, self.export, AuthSys::root()).await?;
        info!("  mounted {}:{}", self.server, self.export.escape_debug());
        Ok(nfs)
    }

    /// Prints the file's length and checksum. The server writes each piece into the one buffer.
    pub async fn read(&self, nfs: Client, rpc: &Transport) -> Result<()> {
        let mut file = nfs.root().clone();
        for name in self.path.split('/').filter(|name| !name.is_empty()) {
            file = nfs.lookup(&file, name).await?;
        }
        let mut piece = rpc.bulk(nfs.max_read())?;
        let (mut len, mut crc, mut is_end) = (0, crc32fast::Hasher::new(), false);
        while !is_end {
            piece.set_len(nfs.max_read())?;
            is_end = nfs.read(&file, len, &mut piece).await?;
            crc.update(&piece);
            len += piece.len() as u64;
        }
        let (path, crc) = (self.path.escape_debug(), crc.finalize());
        info!("  {path}: {len} bytes, CRC-32 {crc:08x}");
        Ok(nfs.unmount().await?)
    }
}
