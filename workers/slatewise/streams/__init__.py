"""The only code that knows Faust or Kafka."""
