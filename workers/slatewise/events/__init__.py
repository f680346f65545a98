"""The event types, their encodings, and the readers of logs."""
