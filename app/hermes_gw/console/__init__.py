"""The web pages. They read from the services; whatever they change goes through the API."""

WANTS_LINK = "HERMES_GW_PRINT_LINK"
"""`make run` sets this variable to be shown a sign-in link, since a person reads its output wherever that goes."""
