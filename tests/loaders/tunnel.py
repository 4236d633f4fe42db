"""An HTTPS proxy on loopback that answers every request itself, from the GCS emulator.

TensorFlow's GCS client has Google's addresses built in, so this is the one way to point it at a stand-in.
"""

import datetime
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.stores import Proxy, Relay

NAMES = ("www.googleapis.com", "storage.googleapis.com")


class Tunnel(Proxy):
    def __init__(self, upstream, folder):
        self.certificate = folder / "tunnel.pem"
        self.certificate.write_bytes(self_signed())
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.certificate)
        super().__init__(upstream)
        self.RequestHandlerClass = Unwrap


class Unwrap(Relay):
    def do_CONNECT(self):
        self.send_response_only(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as inside:
            Relay(inside, self.client_address, self.server)
        self.close_connection = True


def self_signed():
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=stand-in"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, NAMES)), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem) + private
