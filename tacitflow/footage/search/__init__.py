"""From the inputs and the flags to clips, their pairs and their masks."""
