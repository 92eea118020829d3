"""Reading the configuration file. Each package defines the struct for its own section."""
