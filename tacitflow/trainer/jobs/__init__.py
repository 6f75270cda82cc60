"""From the command line to a checked job, before anything is written."""
