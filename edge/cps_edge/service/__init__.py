"""The running gateway: the steps of the record path, tied to a broker, a clock and the service manager."""
