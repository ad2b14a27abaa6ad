"""Running one attempt at a job, and deciding what its ending means."""
