"""Generated scenes, whose flow is known exactly."""
