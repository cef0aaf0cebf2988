"""Onto the gateway: an offline Debian package, and a Raspberry Pi OS image that installs it."""
