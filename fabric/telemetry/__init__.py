"""OpenTelemetry set-up and spans."""
