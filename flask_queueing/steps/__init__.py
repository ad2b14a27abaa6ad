"""Durable steps: a job's checkpoints, its sleeps, and its waits for events and other jobs."""
