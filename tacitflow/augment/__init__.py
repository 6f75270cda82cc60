"""Changes to a pair that make it harder, with its flow carried along."""
