"""Every use of structured-data-models' private names, so that an upgrade is one folder to read."""
