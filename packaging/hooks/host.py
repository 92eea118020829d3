"""The bundled OpenSSL and Python look for their files where the build machine kept them.

On the host that place is missing, or somebody else's to fill, so they are pointed at the host's own.
"""


def _use_the_host_s_files() -> None:
    import os

    bundles = (
        "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora, RHEL
        "/etc/ssl/ca-bundle.pem",  # SUSE
    )
    os.environ.setdefault("SSL_CERT_FILE", next(filter(os.path.isfile, bundles), bundles[0]))
    os.environ.setdefault("SSL_CERT_DIR", "/etc/ssl/certs")
    # The host's configuration is for the host's version of OpenSSL.
    os.environ.setdefault("OPENSSL_CONF", os.devnull)
    os.environ.setdefault("PYTHONTZPATH", "/usr/share/zoneinfo")


_use_the_host_s_files()
