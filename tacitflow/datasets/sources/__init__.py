"""Where pairs come from: the public data sets, and a user's footage."""
