"""Commands, and the wiring that builds the gateway from its parts."""
