//! A throw-away certificate authority, with one server and one client certificate.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::USERNAME;

/// Paths of PEM files, all valid for `127.0.0.1` and `localhost`.
#[derive(Clone, Debug)]
pub struct Certificates {
    /// The authority that signed the others.
    pub ca: PathBuf,
    /// The client's certificate, issued to [`USERNAME`].
    pub client_cert: PathBuf,
    /// The client's private key.
    pub client_key: PathBuf,
    /// The server's certificate and private key, in one file.
    pub(crate) server: PathBuf,
}

impl Certificates {
    /// Writes a new authority and its certificates into `folder`.
    pub fn generate(folder: &Path) -> Self {
        Self::try_generate(folder).expect("certificates from fixed parameters")
    }

    fn try_generate(folder: &Path) -> Result<Self, rcgen::Error> {
        let write = |file: &str, pem: String| {
            let path = folder.join(file);
            fs::write(&path, pem).expect("a writable folder");
            path
        };
        let mut authority = subject("testbed authority")?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let (server_key, client_key) = (KeyPair::generate()?, KeyPair::generate()?);
        let server = subject("testbed server")?.signed_by(&server_key, &authority)?;
        let client = subject(USERNAME)?.signed_by(&client_key, &authority)?;
        Ok(Self {
            ca: write("ca.pem", authority.pem()),
            client_cert: write("client.pem", client.pem()),
            client_key: write("client-key.pem", client_key.serialize_pem()),
            server: write("server.pem", server.pem() + &server_key.serialize_pem()),
        })
    }
}

fn subject(name: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}
