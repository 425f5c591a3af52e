"""A checkpoint saves a run as it goes, so that the same call can resume it after a kill."""
