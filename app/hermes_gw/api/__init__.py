"""Every way in over HTTP. Thin: decode, call, encode."""
