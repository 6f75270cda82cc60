"""From one file, or one series of image files, to a clip."""
