"""The devices that a cache can run on."""
