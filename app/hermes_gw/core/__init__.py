"""The vocabulary that all packages share: messages, ids, errors and Protocols. No I/O."""
