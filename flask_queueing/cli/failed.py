"""Commands for failed jobs."""
