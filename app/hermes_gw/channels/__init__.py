"""Chat platforms: the contract, Markdown for each dialect, and a folder per platform."""
