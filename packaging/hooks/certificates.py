"""The bundled OpenSSL looks for authorities where the build machine kept them, which differs by distribution."""


def _find_authorities() -> None:
    import os
    import ssl
    from pathlib import Path

    bundles = (
        "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora, RHEL
        "/etc/ssl/ca-bundle.pem",  # SUSE
    )
    defaults = ssl.get_default_verify_paths()
    if defaults.cafile or {"SSL_CERT_FILE", "SSL_CERT_DIR"} & os.environ.keys():
        return
    if found := next((bundle for bundle in bundles if Path(bundle).is_file()), None):
        os.environ["SSL_CERT_FILE"] = found


_find_authorities()
