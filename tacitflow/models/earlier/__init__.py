"""Networks of earlier releases, kept so that their weights still open."""
