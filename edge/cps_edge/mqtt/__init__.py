"""Connection and delivery. No other package imports paho."""
